"""Makes an objective fast, from outside."""

import torch

from embryoflow.components.pretrain.objectives.objective import Objective
from embryoflow.shared.training.devices import device, unfuse_attention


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
