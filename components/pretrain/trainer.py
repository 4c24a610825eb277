"""From stored JPEGs to optimizer steps. A global batch is the same on any site; only its pieces differ."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embryoflow.components.pretrain.objectives.objective import CROP_DRAWS, Objective, random_resized_crop
from embryoflow.components.pretrain.parallelize import Ranks, accumulating, gathered, placed_like, spread
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.pretrain.stream import Stream
from embryoflow.components.pretrain.tuning import tune
from embryoflow.shared.frames.crops import READERS
from embryoflow.shared.models.encoders import strip_prefix
from embryoflow.shared.parallel import in_threads
from embryoflow.shared.settings import Resources
from embryoflow.shared.training.devices import autocast, device

VALIDATION_EPOCH = 0  # training epochs count from 1, so validation has an order and masks of its own


class Piece(NamedTuple):
    """What one rank takes through the model at once."""

    images: Tensor
    draws: Tensor
    size: int  # 0 for a stand-in that only keeps the ranks in step


class Trainer:
    def __init__(self, objective: Objective, settings: PretrainSettings, resources: Resources, ranks: Ranks) -> None:
        self.objective, self.settings, self.resources, self.ranks = objective, settings, resources, ranks
        self.on_gpu = device().type == "cuda"
        objective.to(device())
        tune(objective, resources.precision)
        self.model = spread(objective, ranks, resources.sharding)
        self.learned = {name: value for name, value in objective.named_parameters() if value.requires_grad}
        decayed = {name for name, value in self.learned.items() if value.ndim > 1 and name.endswith(".weight")}
        groups: list[dict[str, Any]] = [
            {"params": [value for name, value in self.learned.items() if name in decayed]},
            {"params": [value for name, value in self.learned.items() if name not in decayed], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, settings.rate, settings.betas, weight_decay=settings.weight_decay, fused=True
        )
        self.waited = 0.0

    def _read(self, stream: Stream, epoch: int, batch: int) -> list[Piece]:
        start = batch * self.settings.batch
        count = min(self.settings.batch, len(stream) - start)
        random = np.random.default_rng([self.settings.seed, epoch, 0, batch])
        draws = torch.from_numpy(random.random((count, CROP_DRAWS + self.objective.draws), np.float32))
        each = math.ceil(count / (self.ranks.world * self.resources.device_batch))
        edges = np.linspace(0, count, self.ranks.world * each + 1).astype(int).tolist()
        pieces = []
        for index in range(self.ranks.rank * each, (self.ranks.rank + 1) * each):
            low, high = edges[index], max(edges[index + 1], edges[index] + 1)
            own = draws[low:high].pin_memory() if self.on_gpu else draws[low:high]
            pieces.append(Piece(stream.read(epoch, start + low, start + high), own, edges[index + 1] - low))
        return pieces

    def batches(self, stream: Stream, epoch: int, numbers: Iterable[int]) -> Iterator[list[Piece]]:
        """Read and decoded ahead, in threads. The time spent waiting for them adds up in `waited`."""
        asked = time.perf_counter()
        for pieces in in_threads(lambda batch: self._read(stream, epoch, batch), numbers, READERS):
            self.waited += time.perf_counter() - asked
            yield pieces
            asked = time.perf_counter()

    def inputs(self, piece: Piece, augment: bool) -> tuple[Tensor, Tensor]:
        images, draws = (tensor.to(device(), non_blocking=True) for tensor in (piece.images, piece.draws))
        scale = self.settings.crop_scale if augment else (1.0, 1.0)
        return random_resized_crop(images, draws, scale, self.objective.architecture.size), draws[:, CROP_DRAWS:]

    def _loss(self, piece: Piece, augment: bool) -> Tensor:
        inputs = self.inputs(piece, augment)
        with autocast(self.resources.precision):
            return self.model(*inputs)

    def step(self, pieces: list[Piece], rate: float) -> Tensor:
        """One optimizer step, with no wait for the device. The ranks' results add up to the batch's mean loss."""
        shares = []
        for piece in pieces:
            with accumulating(self.model, more_to_come=piece is not pieces[-1]):
                share = self._loss(piece, augment=True) * (piece.size / self.settings.batch)
                (share * self.ranks.world).backward()  # gradients are averaged over the ranks
            shares.append(share.detach())
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack(shares).sum()

    @torch.no_grad()
    def validate(self, stream: Stream) -> float:
        """The mean loss of every frame, whole, under the same masks each time."""
        total = torch.zeros((), dtype=torch.float64, device=device())
        for pieces in self.batches(stream, VALIDATION_EPOCH, range(math.ceil(len(stream) / self.settings.batch))):
            for piece in pieces:
                total += self._loss(piece, augment=False) * piece.size
        return self.ranks.total(total.item())[0] / len(stream)

    def weights(self) -> dict[str, Tensor]:
        return {name: gathered(value) for name, value in self.objective.state_dict().items()}

    def moments(self) -> dict[str, Tensor]:
        """The optimizer's state, whole, by parameter name."""
        return {
            f"{name}/{kind}": gathered(value)
            for name, parameter in self.learned.items()
            for kind, value in self.optimizer.state[parameter].items()
        }

    def restore_moments(self, moments: dict[str, Tensor]) -> None:
        for name, parameter in self.learned.items():
            self.optimizer.state[parameter] = {
                kind: placed_like(value.to(device(), copy=True), parameter)
                for kind, value in strip_prefix(f"{name}/", moments).items()
            }
