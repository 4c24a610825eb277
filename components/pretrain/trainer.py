"""From stored JPEGs to optimizer steps. A global batch is the same on any site; only its micro-batches differ."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from timm.optim import param_groups_weight_decay
from torch import Tensor
from torch.distributed.checkpoint import state_dict as dcp

from embryoflow.components.pretrain.objectives.objective import CROP_DRAWS, Objective, random_resized_crop
from embryoflow.components.pretrain.parallelize import Ranks, accumulating, apply_compile, parallelize
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.pretrain.stream import FrameStream
from embryoflow.shared.data.text import strip_prefix
from embryoflow.shared.frames.crops import READERS
from embryoflow.shared.parallel import in_threads
from embryoflow.shared.settings import Resources
from embryoflow.shared.training.devices import autocast, device

VALIDATION_EPOCH = 0  # training epochs count from 1, so validation has an order and masks of its own
WHOLE = dcp.StateDictOptions(full_state_dict=True)


class MicroBatch(NamedTuple):
    """What one rank takes through the model at once."""

    images: Tensor
    draws: Tensor
    size: int  # 0 for a stand-in that only keeps the ranks in step


class Trainer:
    def __init__(self, objective: Objective, settings: PretrainSettings, resources: Resources, ranks: Ranks) -> None:
        self.objective, self.settings, self.resources, self.ranks = objective, settings, resources, ranks
        self.on_gpu = device().type == "cuda"
        objective.to(device())
        apply_compile(objective, resources.precision)
        self.model = parallelize(objective, ranks, resources.sharding)
        tokens = [name for name, _ in objective.named_parameters() if not name.endswith(".weight")]
        groups = param_groups_weight_decay(objective, settings.weight_decay, no_weight_decay_list=tokens)
        self.optimizer = torch.optim.AdamW(groups, settings.rate, settings.betas, fused=True)
        self.waited = 0.0

    def _read(self, stream: FrameStream, epoch: int, batch: int) -> list[MicroBatch]:
        start = batch * self.settings.batch
        count = min(self.settings.batch, len(stream) - start)
        random = np.random.default_rng([self.settings.seed, epoch, 0, batch])
        draws = torch.from_numpy(random.random((count, CROP_DRAWS + self.objective.draws), np.float32))
        each = math.ceil(count / (self.ranks.world * self.resources.device_batch))
        edges = np.linspace(0, count, self.ranks.world * each + 1).astype(int).tolist()
        micro_batches = []
        for index in range(self.ranks.rank * each, (self.ranks.rank + 1) * each):
            low, high = edges[index], max(edges[index + 1], edges[index] + 1)
            own = draws[low:high].pin_memory() if self.on_gpu else draws[low:high]
            micro_batches.append(MicroBatch(stream.read(epoch, start + low, start + high), own, edges[index + 1] - low))
        return micro_batches

    def batches(self, stream: FrameStream, epoch: int, numbers: Iterable[int]) -> Iterator[list[MicroBatch]]:
        """Yields batches that threads read ahead. The time spent waiting for them adds up in `waited`."""
        asked = time.perf_counter()
        for micro_batches in in_threads(lambda batch: self._read(stream, epoch, batch), numbers, READERS):
            self.waited += time.perf_counter() - asked
            yield micro_batches
            asked = time.perf_counter()

    def inputs(self, micro_batch: MicroBatch, augment: bool) -> tuple[Tensor, Tensor]:
        images, draws = (tensor.to(device(), non_blocking=True) for tensor in (micro_batch.images, micro_batch.draws))
        scale = self.settings.crop_scale if augment else (1.0, 1.0)
        return random_resized_crop(images, draws, scale, self.objective.architecture.size), draws[:, CROP_DRAWS:]

    def _loss(self, micro_batch: MicroBatch, augment: bool) -> Tensor:
        inputs = self.inputs(micro_batch, augment)
        with autocast(self.resources.precision):
            return self.model(*inputs)

    def step(self, micro_batches: list[MicroBatch], rate: float) -> Tensor:
        """Takes one optimizer step, with no wait for the device. The ranks' results add up to the mean loss."""
        shares = []
        for micro_batch in micro_batches:
            with accumulating(self.model, more_to_come=micro_batch is not micro_batches[-1]):
                share = self._loss(micro_batch, augment=True) * (micro_batch.size / self.settings.batch)
                (share * self.ranks.world).backward()  # gradients are averaged over the ranks
            shares.append(share.detach())
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack(shares).sum()

    @torch.no_grad()
    def validate(self, stream: FrameStream) -> float:
        """Returns the mean loss of every frame, whole, under the same masks each time."""
        total = torch.zeros((), dtype=torch.float64, device=device())
        for micro_batches in self.batches(
            stream, VALIDATION_EPOCH, range(math.ceil(len(stream) / self.settings.batch))
        ):
            for micro_batch in micro_batches:
                total += self._loss(micro_batch, augment=False) * micro_batch.size
        return self.ranks.total(total.item())[0] / len(stream)

    def weights(self) -> dict[str, Tensor]:
        """Returns whole copies on the CPU. Every rank must ask, as for the optimizer's state."""
        return _on_cpu(dcp.get_model_state_dict(self.objective, options=WHOLE))

    def optimizer_state(self) -> dict[str, Tensor]:
        state: Any = dcp.get_optimizer_state_dict(self.objective, self.optimizer, options=WHOLE)["state"]
        return _on_cpu({f"{name}/{kind}": value for name, own in state.items() for kind, value in own.items()})

    def restore_optimizer(self, saved: dict[str, Tensor]) -> None:
        whole: Any = dcp.get_optimizer_state_dict(self.objective, self.optimizer, options=WHOLE)
        whole["state"] = {name: own | strip_prefix(f"{name}/", saved) for name, own in whole["state"].items()}
        dcp.set_optimizer_state_dict(self.objective, self.optimizer, whole, options=WHOLE)


def _on_cpu(state: dict[str, Any]) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True).contiguous() for name, value in state.items()}
