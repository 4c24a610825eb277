"""Where networks run, and in which precision."""

import os
from functools import cache

import torch
from torch import nn
from torch.backends import mkldnn

SMALL = 256  # pixels a side, up to which a block's attention weights take less memory than the rest of it


@cache
def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


@cache
def has_bfloat16() -> bool:
    """Tells whether the hardware multiplies in bfloat16. Emulated, it is slower than float32."""
    if device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    abilities = torch.cpu.get_capabilities()
    return mkldnn.is_available() and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))


def in_bfloat16(precision: str) -> bool:
    return has_bfloat16() if precision == "auto" else precision == "bfloat16"


def autocast(precision: str = "auto") -> torch.autocast:
    return torch.autocast(device().type, torch.bfloat16, enabled=in_bfloat16(precision))


def unfuse_attention(learning: nn.Module, size: int, precision: str = "auto") -> None:
    """Turns fused attention off on a CPU in bfloat16, where its backward pass is 3 to 13 times as slow."""
    if device().type == "cpu" and in_bfloat16(precision) and size <= SMALL:
        for module in learning.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False  # type: ignore[assignment]
