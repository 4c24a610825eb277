"""A frame as one vector, for `auto`: frozen encoders at three depths, pooled over the embryo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import encoders
from embryoflow.shared.models.backbone import clear_caches, normalised, to_channels_last
from embryoflow.shared.models.encoders import Architecture, read_tensors
from embryoflow.shared.models.weights import Weights
from embryoflow.shared.storage.artifact import Record
from embryoflow.shared.training.devices import autocast, device

DEPTHS = (0.5, 0.75, 1.0)  # of a network's blocks or stages
RADIUS = 0.75  # in half sides of a crop: inside the zona, and clear of the well and of neighbours
# Whether to flip, and by how many quarters to turn. Any first few differ as much as they can.
VIEWS = ((False, 0), (True, 1), (False, 2), (True, 3), (False, 1), (True, 0), (False, 3), (True, 2))


def trunk_file(place: int) -> str:
    return f"trunk{place}.safetensors"


@cache
def _disc(height: int, width: int, place: torch.device) -> Tensor:
    """Returns each cell's share of the embryo."""
    axis = (torch.arange(224, device=place) * 2 + 1) / 224 - 1
    inside = torch.hypot(axis[:, None], axis) < RADIUS
    shares = F.adaptive_avg_pool2d(inside[None].float(), (height, width)).flatten()
    return shares / shares.sum()


def pooled_depths(network: Any, pixels: Tensor) -> list[Tensor]:
    """Returns (batch, channels) means and SDs by depth. What lies in one place, as the ICM does, shows in the SD."""
    with autocast():
        maps = network.forward_intermediates(pixels, intermediates_only=True)
    pooled = []
    for place in sorted({math.ceil(depth * len(maps)) - 1 for depth in DEPTHS}):
        cells, disc = maps[place].float().flatten(2), _disc(*maps[place].shape[2:], pixels.device)
        mean = cells @ disc
        pooled += [mean, ((cells - mean[..., None]).square() @ disc).sqrt()]
    return pooled


class EncoderPass(Record):
    backbone: str  # as the recipe names it
    architecture: Architecture
    views: int
    widths: list[int]  # of each depth's mean and SD


def load_encoder(weights: Weights, start: Path | None, views: int) -> tuple[EncoderPass, Any]:
    torch.manual_seed(0)  # a network that starts from nothing must be the same one in every step
    architecture, network = encoders.load(weights, start)
    if not hasattr(network, "forward_intermediates"):
        raise EmbryoflowError(f'timm does not give the inner layers of "{weights.backbone}". Use another encoder.')
    with torch.no_grad():
        blank = normalised(torch.zeros(1, 1, 32, 32), architecture)
        widths = [block.shape[1] for block in pooled_depths(network.eval(), blank)]
    return EncoderPass(backbone=weights.backbone, architecture=architecture, views=views, widths=widths), network


def load_trunk(folder: Path, place: int, architecture: Architecture) -> Any:
    network = architecture.build(blank=True)
    network.load_state_dict(read_tensors(folder / trunk_file(place)))
    return network


@dataclass(frozen=True)
class Describer:
    passes: Sequence[EncoderPass]
    networks: Sequence[Any]

    def __post_init__(self) -> None:
        for network in self.networks:
            clear_caches(network.to(device()))
            to_channels_last(network)

    @classmethod
    def load(cls, folder: Path, passes: Sequence[EncoderPass]) -> Self:
        return cls(passes, [load_trunk(folder, place, it.architecture) for place, it in enumerate(passes)])

    def __call__(self, images: Tensor) -> Tensor:
        """Maps (batch, frames, size, size) in [0, 1] to (batch, frames, width)."""
        frames = images.flatten(0, 1)[:, None]
        at_once = len(frames) if frames.is_cuda else 2 * torch.get_num_threads()  # larger maps are paged in afresh
        return torch.cat([self._vectors(it) for it in frames.split(at_once)]).unflatten(0, images.shape[:2])

    @torch.no_grad()
    def _vectors(self, frames: Tensor) -> Tensor:
        vectors = []
        for encoder, network in zip(self.passes, self.networks, strict=True):
            pixels = normalised(frames, encoder.architecture)
            views = ((pixels.flip(3) if flip else pixels).rot90(turn, (2, 3)) for flip, turn in VIEWS[: encoder.views])
            pooled = [torch.cat(pooled_depths(network, view), dim=1) for view in views]
            vectors.append(torch.stack(pooled).mean(dim=0))
        return torch.cat(vectors, dim=1)


class Description(Record):
    """What embed chose, beside the trunks in its output `encoder`."""

    encoders: list[EncoderPass]
    unused: list[str] = []  # that would have taken too long
