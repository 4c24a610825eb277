"""The processes of a torchrun job, and spreading a model over them. A single process opens no port."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from timm.models.swin_transformer import SwinTransformerBlock
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from embryoflow.shared.training.devices import device


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world: int = 1
    on_cpu: Any = None  # a gloo group, so that agreeing on a number never waits for the GPU

    def total(self, *values: float) -> list[float]:
        summed = torch.tensor(values, dtype=torch.float64)
        if self.world > 1:
            dist.all_reduce(summed, group=self.on_cpu)
        return summed.tolist()


@contextmanager
def joined() -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks()
        return
    if device().type == "cuda":
        torch.cuda.set_device(device())
    dist.init_process_group("nccl" if device().type == "cuda" else "gloo")
    yield Ranks(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))
    dist.destroy_process_group()


def transformer_blocks(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, Block | SwinTransformerBlock)]


def spread(model: nn.Module, ranks: Ranks, sharding: str) -> nn.Module:
    """The module to call in place of `model`."""
    if ranks.world == 1:
        return model
    if sharding == "ddp":
        return DistributedDataParallel(model, gradient_as_bucket_view=True)
    from torch.distributed.fsdp import fully_shard

    for module in [*transformer_blocks(model), model]:
        fully_shard(module, reshard_after_forward=True)
    return model


def accumulating(model: nn.Module, more_to_come: bool) -> AbstractContextManager[None]:
    """DDP sends gradients once a step. FSDP sends them every time, so that they stay sharded."""
    return model.no_sync() if more_to_come and isinstance(model, DistributedDataParallel) else nullcontext()


def gathered(value: Any) -> Tensor:
    """A whole copy on the CPU. Every rank must ask, in the same order."""
    whole = value.full_tensor() if hasattr(value, "full_tensor") else value
    return whole.detach().to("cpu", copy=True).contiguous()


def placed_like(value: Tensor, parameter: Any) -> Tensor:
    if not hasattr(parameter, "full_tensor") or value.ndim == 0:
        return value
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(value, parameter.device_mesh, parameter.placements, src_data_rank=None)
