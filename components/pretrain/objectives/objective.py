"""What the pretraining loop asks of an objective, and the pieces that the objectives share."""

import math
from pathlib import Path

import torch
from timm.models.swin_transformer import SwinTransformerBlock
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from embryoflow.shared.data.text import strip_prefix
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.training.augment import warp

CROP_DRAWS = 4


class Objective(nn.Module):
    """`forward(images, draws)` is the mean loss of (batch, size, size) images in [0, 1].

    An objective draws no random number itself: each image comes with `draws` uniform ones. That is what makes a
    run the same on any number of ranks, and after any interruption.
    """

    draws: int
    kept = "encoder."  # the part of the state that is the result
    stops_early = True
    scale: Tensor
    shift: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        # A grey level g, centred on 0, is `g * scale + shift` in the three normalised channels.
        mean, std = torch.tensor(architecture.mean), torch.tensor(architecture.std)
        self.register_buffer("scale", 1 / std, persistent=False)
        self.register_buffer("shift", (0.5 - mean) / std, persistent=False)

    def colour(self, images: Tensor) -> Tensor:
        return (images[:, None] - 0.5) * self.scale[:, None, None] + self.shift[:, None, None]

    def repeated_blocks(self) -> list[nn.Module]:
        """Lists the blocks that are compiled and sharded one by one."""
        return [module for module in self.modules() if isinstance(module, Block | SwinTransformerBlock)]

    def after_step(self, done: float) -> None:
        """Runs after each optimizer step, with the share of the schedule that is done."""

    def reconstruct(self, images: Tensor, draws: Tensor) -> tuple[Tensor, Tensor] | None:
        """Returns what the network saw and what it painted, if it paints."""
        return None

    def save(self, folder: Path) -> None:
        self.architecture.save(strip_prefix(self.kept, self.state_dict()), folder / "encoder")


def random_resized_crop(images: Tensor, draws: Tensor, scale: tuple[float, float], size: int) -> Tensor:
    """Crops bytes to floats in [0, 1]: an area within `scale`, an aspect from 3/4 to 4/3, anywhere."""
    area = scale[0] + (scale[1] - scale[0]) * draws[:, 0]
    aspect = torch.exp((2 * draws[:, 1] - 1) * torch.clamp(-area.log(), max=math.log(4 / 3)))
    width, height = (area * aspect).sqrt(), (area / aspect).sqrt()
    x, y = (1 - width) * (2 * draws[:, 2] - 1), (1 - height) * (2 * draws[:, 3] - 1)
    zero = torch.zeros_like(x)
    matrices = torch.stack([width, zero, x, zero, height, y], dim=1).view(-1, 2, 3)
    return warp(images[:, None] / 255, matrices, size)[:, 0]


def require_whole_patches(size: int, patch: int, name: str) -> None:
    """Refuses a size that leaves part of a patch over, or nothing to hide."""
    if size % patch:
        raise EmbryoflowError(f'The size, {size}, must be a multiple of the patch size of "{name}", {patch}.')
    if size == patch:
        raise EmbryoflowError(f'At size {size}, "{name}" has one patch and none to hide. Use {2 * patch} or more.')


def patchify(images: Tensor, patch: int) -> Tensor:
    """Turns (batch, size, size) to (batch, patches, patch * patch)."""
    side = images.shape[-1] // patch
    return images.view(-1, side, patch, side, patch).transpose(2, 3).reshape(len(images), side * side, -1)


def unpatchify(patches: Tensor) -> Tensor:
    side, patch = math.isqrt(patches.shape[1]), math.isqrt(patches.shape[2])
    return patches.view(-1, side, side, patch, patch).transpose(2, 3).reshape(len(patches), side * patch, -1)


def pick(tokens: Tensor, places: Tensor) -> Tensor:
    """Gathers the (batch, count) places of (batch, tokens, width)."""
    return tokens.gather(1, places[..., None].expand(-1, -1, tokens.shape[-1]))
