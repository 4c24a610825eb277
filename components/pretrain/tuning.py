"""Makes an objective fast, from outside."""

import torch

from embryoflow.components.pretrain.objective import Objective
from embryoflow.components.pretrain.ranks import transformer_blocks
from embryoflow.shared.devices import device, in_bfloat16

SHORT = 256  # pixels a side, up to which a block's attention weights take less memory than the rest of it


def tune(objective: Objective, precision: str) -> None:
    if device().type == "cuda":
        _compile(objective)
    elif in_bfloat16(precision) and objective.architecture.size <= SHORT:
        for block in transformer_blocks(objective):
            block.attn.fused_attn = False  # on a CPU, the fused backward pass takes 4 to 10 times as long in bfloat16


def _compile(objective: Objective) -> None:
    """Blocks of one shape share one compilation, so this takes seconds where the whole model takes minutes."""
    torch._dynamo.config.recompile_limit = 64
    for block in transformer_blocks(objective):
        block.compile(dynamic=False)
    if hasattr(objective, "pixel_loss"):
        objective.pixel_loss = torch.compile(objective.pixel_loss, dynamic=False)  # type: ignore[arg-type, assignment]
