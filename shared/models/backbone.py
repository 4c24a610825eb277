"""Any network, cut into a frozen trunk and the top blocks that learn."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import encoders
from embryoflow.shared.models.encoders import VIDEO_NETWORKS, Architecture, read_tensors
from embryoflow.shared.models.weights import TRUNK, Model, View
from embryoflow.shared.settings import Blocks
from embryoflow.shared.training.devices import autocast, device, unfuse_attention


def normalised(images: Tensor, architecture: Architecture) -> Tensor:
    """Resizes and normalises (batch, 1 or 3, height, width) in [0, 1] as the network wants it."""
    if images.shape[-1] != architecture.size:
        images = F.interpolate(images, architecture.size, mode="bilinear", antialias=True)
    mean, std = (images.new_tensor(values)[:, None, None] for values in (architecture.mean, architecture.std))
    return ((images - mean) / std).contiguous(memory_format=torch.channels_last)


def _is_channels_last(maps: Tensor, network: Any) -> bool:
    """Tells a square feature map's layout from its shape, since not every network declares it."""
    if maps.ndim == 4 and (maps.shape[1] == maps.shape[2]) != (maps.shape[2] == maps.shape[3]):
        return maps.shape[1] == maps.shape[2]
    return getattr(network, "output_fmt", "NCHW") == "NHWC"


def to_channels_last(network: nn.Module) -> None:
    """Puts the weights of 2D convolutions in the faster memory format. `Module.to` fails if there is a 3D one."""
    for tensor in (*network.parameters(), *network.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)


def clear_caches(network: nn.Module) -> None:
    """Leaves the network in eval mode, without the attention biases that LeViT and its kin cache from old weights."""
    network.train().eval()


def saved_state(network: nn.Module) -> dict[str, Tensor]:
    """Returns the state with tied weights copied, since safetensors refuses tensors that share memory."""
    state, seen = network.state_dict(), set()
    for name, value in state.items():
        state[name] = value.clone() if value.data_ptr() in seen else value
        seen.add(value.data_ptr())
    return state


class Features(nn.Module):
    """A network's last feature map or tokens. Where those form no grid, it gives the network's own pooled vector."""

    def __init__(self, network: Any, own_pooling: bool) -> None:
        super().__init__()
        self.network, self.own_pooling = network, own_pooling

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.network.forward_features(inputs)
        return self.network.forward_head(features, pre_logits=True) if self.own_pooling else features


class PartlyFrozen(nn.Module):
    """A whole network of which only some blocks learn. The rest keep their weights and batch statistics."""

    def __init__(self, whole: nn.Module, learning: Sequence[nn.Module]) -> None:
        super().__init__()
        self.whole, self.learning = whole.requires_grad_(False), list(learning)
        for unit in learning:
            unit.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.training = mode
        for unit in self.learning:
            unit.train(mode)
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        return self.whole(inputs)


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
    """`frozen` gives the same answer in every epoch, so it can be stored. `top` starts from there.

    Where the top blocks cannot run apart from the rest, the trunk is empty and `top` is the network, partly frozen.
    """

    def __init__(
        self,
        architecture: Architecture,
        network: Any,
        blocks: Blocks,
        view: View = "frames",
        turns: bool = False,
        split: bool | None = None,
    ) -> None:
        """Cuts the network. `split` says whether the top blocks run apart; by default, if the halves make the whole."""
        super().__init__()
        self.architecture, self.blocks, self.view, self.turns = architecture, blocks, view, turns
        if (view == "clip") != (architecture.name in VIDEO_NETWORKS):
            raise EmbryoflowError(
                f'view = "clip" and a video network ({" or ".join(VIDEO_NETWORKS)}) go only together. '
                f'This model has view = "{view}", and its backbone is {architecture.name}.'
            )
        weight = next(network.eval().parameters())
        seeded = torch.Generator().manual_seed(0)
        noise = torch.rand(1, 16 if view == "clip" else 1, 32, 32, generator=seeded, device="cpu")
        example = self._arranged(noise.to(weight.device))
        with torch.no_grad():
            features, ran = _trace(network, example)
            self.prefix_tokens = getattr(network, "num_prefix_tokens", 0)
            whole = Features(network, own_pooling=not _is_grid(features, self.prefix_tokens))
            features = whole(example) if whole.own_pooling else features
            self.channels_last = _is_channels_last(features, network)
            _, self.width, *self.grid = self.maps(features).shape
            self.trunk: nn.Module = whole
            self.top: nn.Module = nn.Identity()
            if blocks == "all":
                self.trunk, self.top = nn.Identity(), whole
            elif blocks:
                start = _first_of_top(network, ran, blocks, architecture.name)
                top = nn.Sequential(*ran[start:])
                if split is None:
                    split = not whole.own_pooling and _runs_apart(network, top, example, features)
                if split:
                    _take_out(network, top)
                    self.top = top
                else:
                    learning = [unit for _, _, unit in _units(network) if unit not in ran[:start]]
                    self.trunk, self.top = nn.Identity(), PartlyFrozen(whole, learning)
        self.trunk.requires_grad_(False)
        for half in (self.trunk, self.top):
            clear_caches(half)
        unfuse_attention(self.top, architecture.size)
        if not weight.is_meta:
            self.to(device())
        to_channels_last(self)

    @classmethod
    def load(cls, folder: Path, architecture: Architecture, model: Model, blocks: Blocks) -> Self:
        """Loads a finished model's backbone, cut as it was in training."""
        trunk = read_tensors(folder / TRUNK)
        backbone = cls(architecture, architecture.build(blank=True), blocks, model.view, model.turns, bool(trunk))
        backbone.trunk.load_state_dict(trunk)
        return backbone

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
        """Maps (batch, frames, height, width) in [0, 1], to (batch, steps, ...): vectors if no block learns."""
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
        """Returns the last layer's output as float32 (batch, width, height, width), whatever its own layout."""
        if features.ndim == 2:
            features = features[..., None, None]
        elif features.ndim == 3:
            tokens = features[:, self.prefix_tokens :]
            features = tokens.unflatten(1, (round(tokens.shape[1] ** 0.5), -1)).permute(0, 3, 1, 2)
        elif self.channels_last:
            features = features.permute(0, 3, 1, 2)
        return features.float().flatten(2, -2)

    def pooled(self, top: nn.Module, images: Tensor) -> Tensor:
        """Maps (batch, size, size) to (batch, width), through a copy of `top`."""
        frozen = self.frozen(images[:, None])
        return frozen[:, 0] if self.blocks == 0 else self.through(top, frozen).mean(dim=(2, 3))

    def through(self, top: nn.Module, frozen: Tensor) -> Tensor:
        """Returns the maps that a copy of `top` makes of unpooled features, with batch and steps as one dimension."""
        with autocast():
            return self.maps(top(frozen.flatten(0, 1).float()))


def _is_grid(features: Tensor | Sequence[Tensor], prefix_tokens: int) -> bool:
    """Tells whether this is one feature map, or tokens that fill one after the declared class tokens."""
    if not isinstance(features, Tensor):
        return False
    patches = features.shape[1] - prefix_tokens
    return features.ndim != 3 or (patches > 0 and patches % round(math.sqrt(patches)) == 0)


def _units(module: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Module]]:
    """Yields each block's parent, name and module. Lists of blocks, and stages that hold them, are opened."""
    for name, child in module.named_children():
        if isinstance(child, nn.Sequential | nn.ModuleList) or hasattr(child, "blocks"):
            yield from _units(child)
        else:
            yield module, name, child


def _trace(network: Any, example: Tensor) -> tuple[Any, list[nn.Module]]:
    """Returns the network's features, and its units in the order in which they ran."""
    ran: list[nn.Module] = []
    units = {unit for _, _, unit in _units(network)}
    hooks = [unit.register_forward_hook(lambda unit, *_: ran.append(unit)) for unit in units]
    features = network.forward_features(example)
    for hook in hooks:
        hook.remove()
    return features, ran


def _first_of_top(network: nn.Module, ran: Sequence[nn.Module], blocks: int, name: str) -> int:
    """Returns the place among the units where the top blocks begin. A block is a unit with a weight matrix."""
    class_only = getattr(network, "blocks_token_only", ())  # CaiT's last blocks change no patch
    counted = {unit for unit in ran if unit not in class_only and any(weight.ndim > 1 for weight in unit.parameters())}
    starts = [place for place, unit in enumerate(ran) if unit in counted]
    if blocks >= len(starts):
        most = max(len(starts) - 1, 0)
        raise EmbryoflowError(f'{name} cannot be cut below its top {blocks} blocks. Use {most} at most, or "all".')
    return starts[-blocks]


def _take_out(network: nn.Module, top: nn.Sequential) -> list[tuple[nn.Module, str, nn.Module]]:
    """Replaces the top's units in the network by identities, and returns where they were."""
    places = [(parent, name, unit) for parent, name, unit in _units(network) if unit in top]
    for parent, name, _ in places:
        setattr(parent, name, nn.Identity())
    return places


def _runs_apart(network: Any, top: nn.Sequential, example: Tensor, whole: Tensor) -> bool:
    """Tells whether the rest of the network, and then its top, give what the whole gave."""
    if whole.is_meta:  # there are no values to compare
        return False
    places = _take_out(network, top)
    try:
        halves = top(below := network.forward_features(example))
        storable = isinstance(below, Tensor) and len(below) == len(example)
        return storable and halves.shape == whole.shape and torch.allclose(halves, whole, rtol=1e-3, atol=1e-5)
    except Exception:  # a block that needs more than the features can fail in any way
        return False
    finally:
        for parent, name, unit in places:
            setattr(parent, name, unit)


def load_backbone(model: Model, start: Path | None, blocks: Blocks) -> Backbone:
    torch.manual_seed(0)  # a network that starts from nothing must be the same one in every step
    return Backbone(*encoders.load(model, start), blocks, model.view, model.turns)
