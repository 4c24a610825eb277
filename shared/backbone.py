"""Any network, cut into a frozen trunk and the top blocks that learn."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.shared import encoders
from embryoflow.shared.artifact import Artifact
from embryoflow.shared.devices import autocast, device, unfuse_attention
from embryoflow.shared.encoders import Architecture
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Blocks
from embryoflow.shared.weights import Model, View


def normalised(images: Tensor, architecture: Architecture) -> Tensor:
    """(batch, 1 or 3, height, width) in [0, 1], as the network wants it."""
    if images.shape[-1] != architecture.size:
        images = F.interpolate(images, architecture.size, mode="bilinear", antialias=True)
    mean, std = (images.new_tensor(values)[:, None, None] for values in (architecture.mean, architecture.std))
    return ((images - mean) / std).contiguous(memory_format=torch.channels_last)


class Features(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network.forward_features(inputs)


class Standardiser(nn.Module):
    """Brings pooled features to one scale. An MAE's differ so widely that a head on raw ones learns from a few."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, vectors: Tensor) -> None:
        deviation, self.centre = torch.std_mean(vectors.flatten(0, -2), dim=0, correction=0)
        self.spread = deviation + 0.1 * deviation.mean() + 1e-6  # a nearly constant feature stays small

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) / self.spread


class Backbone(nn.Module):
    """`frozen` gives the same answer in every epoch, so it can be stored. `top` starts from there."""

    def __init__(
        self, architecture: Architecture, network: Any, blocks: Blocks, view: View = "frames", turns: bool = False
    ) -> None:
        super().__init__()
        self.architecture, self.blocks, self.view, self.turns = architecture, blocks, view, turns
        self.width: int = network.num_features
        self.prefix_tokens = getattr(network, "num_prefix_tokens", 0)
        self.channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC"
        self.trunk: nn.Module = Features(network.eval())
        self.top: nn.Module = nn.Identity()
        if blocks == "all":
            self.trunk, self.top = nn.Identity(), self.trunk
        elif blocks:
            probe = torch.rand(1, 16 if view == "clip" else 1, 32, 32, generator=torch.Generator().manual_seed(0))
            self.top = _detach_top(network, blocks, self._arranged(probe), architecture.name)
        self.trunk.requires_grad_(False)
        unfuse_attention(self.top, architecture.size)
        self.to(device())
        if view != "clip":
            self.to(memory_format=torch.channels_last)

    def _arranged(self, images: Tensor) -> Tensor:
        if self.view == "planes":
            return normalised(images, self.architecture)
        frames = normalised(images.flatten(0, 1)[:, None], self.architecture)
        return frames.unflatten(0, images.shape[:2]).transpose(1, 2) if self.view == "clip" else frames

    def _trunk(self, images: Tensor) -> Tensor:
        with autocast():
            return self.trunk(self._arranged(images))

    @torch.no_grad()
    def frozen(self, images: Tensor, pool: bool = True) -> Tensor:
        """(batch, frames, height, width) in [0, 1], to (batch, steps, ...): vectors if no block learns."""
        if self.blocks == 0 and pool:
            turned = (it.rot90(turn, (2, 3)) for it in (images, images.flip(3)) for turn in range(4))
            pooled = [self.maps(self._trunk(it)).mean(dim=(2, 3)) for it in (turned if self.turns else [images])]
            features = torch.stack(pooled).mean(dim=0)
        elif self.blocks == "all":
            features = self._trunk(images)
        else:
            features = self._trunk(images).bfloat16()  # as it is stored, so that stored and fresh features agree
        return features.unflatten(0, (len(images), -1))

    def maps(self, features: Tensor) -> Tensor:
        """The last layer's output as float32 (batch, width, height, width), whatever the network's own layout."""
        if features.ndim == 3:
            tokens = features[:, self.prefix_tokens :]
            features = tokens.unflatten(1, (round(tokens.shape[1] ** 0.5), -1)).permute(0, 3, 1, 2)
        elif self.channels_last:
            features = features.permute(0, 3, 1, 2)
        return features.float().flatten(2, -2)

    def through(self, top: nn.Module, frozen: Tensor) -> Tensor:
        """The maps that a copy of `top` makes of unpooled features, with batch and steps as one dimension."""
        with autocast():
            return self.maps(top(frozen.flatten(0, 1).float()))


def _units(module: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Module]]:
    """Parent, name and module of each block. Lists of blocks, and the stages that hold such lists, are opened."""
    for name, child in module.named_children():
        if isinstance(child, nn.Sequential | nn.ModuleList) or hasattr(child, "blocks"):
            yield from _units(child)
        else:
            yield module, name, child


@torch.no_grad()
def _detach_top(network: Any, blocks: int, probe: Tensor, name: str) -> nn.Sequential:
    """Takes the last blocks, and what follows them, out of the network; then checks that the halves make the whole."""
    units, ran = {unit: (parent, key) for parent, key, unit in _units(network)}, []
    hooks = [unit.register_forward_hook(lambda unit, *_: ran.append(unit)) for unit in units]
    whole = network.forward_features(probe)
    for hook in hooks:
        hook.remove()
    starts = [place for place, unit in enumerate(ran) if any(weight.ndim > 1 for weight in unit.parameters())]
    refusal = EmbryoflowError(f'{name} cannot be cut below its top {blocks} blocks. Use fewer, or blocks = "all".')
    if blocks >= len(starts):
        raise refusal
    top = nn.Sequential(*ran[starts[-blocks] :])
    for unit in top:
        setattr(*units[unit], nn.Identity())
    try:
        agrees = torch.allclose(top(network.forward_features(probe)), whole, rtol=1e-3, atol=1e-5)
    except (TypeError, RuntimeError) as error:
        raise refusal from error
    if not agrees:
        raise refusal
    return top


def start_folder(model: Model, inputs: dict[str, Artifact], scratch: Path) -> Path | None:
    return inputs["encoder"].folder(scratch) if "encoder" in inputs else model.folder()


def load_backbone(model: Model, start: Path | None, blocks: Blocks) -> Backbone:
    torch.manual_seed(0)  # a network that starts from nothing must be the same one in every step
    return Backbone(*encoders.load(model, start), blocks, model.view, model.turns)
