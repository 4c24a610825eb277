"""Makes an objective fast on a GPU, from outside."""

import torch

from embryoflow.components.pretrain.objective import Objective
from embryoflow.components.pretrain.ranks import transformer_blocks


def tune(objective: Objective) -> None:
    """Blocks of one shape share one compilation, so this takes seconds where the whole model takes minutes."""
    torch._dynamo.config.recompile_limit = 64
    for block in transformer_blocks(objective):
        block.compile(dynamic=False)
    if hasattr(objective, "pixel_loss"):
        objective.pixel_loss = torch.compile(objective.pixel_loss, dynamic=False)  # type: ignore[arg-type, assignment]
