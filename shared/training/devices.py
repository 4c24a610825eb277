"""Where networks run, and in which precision."""

import os
from functools import cache

import torch
from torch import nn
from torch.backends import mkldnn

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import GPUS_GIVEN

SMALL = 256  # pixels a side, up to which a block's attention weights take less memory than the rest of it


@cache
def device() -> torch.device:
    """Returns the GPU if there is one. One that was given or is seen, and does not work, is an error."""
    given = GPUS_GIVEN in os.environ
    if not (given or torch.cuda.is_available()):
        return torch.device("cpu")
    gpu = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    try:
        torch.ones(1, device=gpu).item()  # a driver or a card that is too old may fail only at the first kernel
    except (RuntimeError, AssertionError) as error:
        situation = "This step was given a GPU" if given else "This machine has a GPU"
        remedy = "" if given else " To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."
        raise EmbryoflowError(
            f"{situation}, and torch {torch.__version__} cannot use it: {str(error).strip().splitlines()[0]}",
            f"The driver and the card must support this build's CUDA ({torch.version.cuda}).{remedy}",
        ) from error
    return gpu


def device_name() -> str:
    return torch.cuda.get_device_name(device()) if device().type == "cuda" else "CPU"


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
