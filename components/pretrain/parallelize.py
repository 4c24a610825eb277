"""Compiling and sharding an objective from outside, over the processes of a torchrun job. One process opens no port."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from embryoflow.components.pretrain.objectives.objective import Objective
from embryoflow.shared.training.devices import device, unfuse_attention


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

    def once_a_node[Result](self, work: Callable[[], Result]) -> Result:
        """Has each node's first rank do the work, and gives its result to the node's other ranks too."""
        if self.world == 1:
            return work()
        local, results = int(os.environ["LOCAL_RANK"]), list[Any]([None] * self.world)
        dist.all_gather_object(results, None if local else work(), self.on_cpu)
        return results[self.rank - local]


@contextmanager
def init_distributed() -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks()
        return
    if device().type == "cuda":
        torch.cuda.set_device(device())
    dist.init_process_group("nccl" if device().type == "cuda" else "gloo")
    yield Ranks(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))
    dist.destroy_process_group()


def apply_compile(objective: Objective, precision: str) -> None:
    """Compiles block by block on a GPU, which takes seconds where the whole model takes minutes."""
    unfuse_attention(objective, objective.architecture.size, precision)
    if device().type != "cuda":
        return
    torch._dynamo.config.recompile_limit = 64
    for block in objective.repeated_blocks():
        block.compile(dynamic=False)
    if hasattr(objective, "pixel_loss"):
        objective.pixel_loss = torch.compile(objective.pixel_loss, dynamic=False)  # type: ignore[arg-type, assignment]


def parallelize(model: Objective, ranks: Ranks, sharding: str) -> nn.Module:
    """Returns the module to call in place of `model`."""
    if ranks.world == 1:
        return model
    if sharding == "ddp":
        return DistributedDataParallel(model, gradient_as_bucket_view=True)
    from torch.distributed.fsdp import fully_shard

    for module in [*model.repeated_blocks(), model]:
        fully_shard(module, reshard_after_forward=True)
    return model


def accumulating(model: nn.Module, more_to_come: bool) -> AbstractContextManager[None]:
    """Holds back DDP's gradients until the step's last. FSDP sends them every time, so that they stay sharded."""
    return model.no_sync() if more_to_come and isinstance(model, DistributedDataParallel) else nullcontext()
