"""MoViNet-A0 (Kondratyuk et al., 2021) up to its pooling: the base variant, whose 3D convolutions are not causal."""

from typing import NamedTuple

import torch
from timm.layers import get_same_padding, make_divisible
from torch import Tensor, nn
from torch.nn import functional as F

Kernel = tuple[int, int, int]  # frames, height, width


class Stage(NamedTuple):
    width: int
    stride: int  # in height and width, of its first block
    blocks: list[tuple[int, Kernel]]  # each one's expanded width and kernel


STEM_WIDTH, HEAD_WIDTH = 8, 480
STAGES = [
    Stage(8, 2, [(24, (1, 5, 5))]),
    Stage(32, 2, [(80, (3, 3, 3)), (80, (3, 3, 3)), (80, (3, 3, 3))]),
    Stage(56, 2, [(184, (5, 3, 3)), (112, (3, 3, 3)), (184, (3, 3, 3))]),
    Stage(56, 1, [(184, (5, 3, 3)), (184, (3, 3, 3)), (184, (3, 3, 3)), (184, (3, 3, 3))]),
    Stage(104, 2, [(384, (5, 3, 3)), (280, (1, 5, 5)), (280, (1, 5, 5)), (344, (1, 5, 5))]),
]


class ConvNorm(nn.Module):
    """A convolution with TensorFlow's "same" padding, batch norm, and perhaps swish."""

    def __init__(
        self, inputs: int, width: int, kernel: Kernel = (1, 1, 1), stride: int = 1, groups: int = 1, swish: bool = True
    ) -> None:
        super().__init__()
        self.conv = nn.Conv3d(inputs, width, kernel, (1, stride, stride), groups=groups, bias=False)
        self.norm = nn.BatchNorm3d(width, eps=1e-3)
        self.activation = nn.SiLU() if swish else nn.Identity()
        nn.init.kaiming_normal_(self.conv.weight)

    def forward(self, maps: Tensor) -> Tensor:
        padding: list[int] = []
        for size, kernel, stride in zip(maps.shape[2:], self.conv.kernel_size, self.conv.stride, strict=True):
            total = get_same_padding(size, kernel, stride, 1)
            padding = [total // 2, total - total // 2, *padding]  # torch lists the last dimension first
        padded = F.pad(maps, padding) if any(padding) else maps
        return self.activation(self.norm(self.conv(padded)))


class SqueezeExcitation(nn.Module):
    """Gates each channel by the whole clip's mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = make_divisible(width / 4)
        self.reduce, self.expand = nn.Conv3d(width, hidden, 1), nn.Conv3d(hidden, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        squeezed = maps.mean(dim=(2, 3, 4), keepdim=True)
        return maps * self.expand(F.silu(self.reduce(squeezed))).sigmoid()


def _halved(maps: Tensor) -> Tensor:
    """Pools each frame by 3x3 means as TensorFlow does, which pads an even side only at its end."""
    frames = maps.transpose(1, 2).flatten(0, 1)
    padding = [side % 2 for side in frames.shape[2:]]
    pooled = F.avg_pool2d(frames, 3, 2, padding, ceil_mode=True, count_include_pad=False)
    return pooled.unflatten(0, (len(maps), -1)).transpose(1, 2)


class Block(nn.Module):
    """An inverted bottleneck. Its branch has a learned scale that starts at zero (ReZero)."""

    def __init__(self, inputs: int, expanded: int, width: int, kernel: Kernel, stride: int) -> None:
        super().__init__()
        self.expansion = ConvNorm(inputs, expanded)
        self.depthwise = ConvNorm(expanded, expanded, kernel, stride, groups=expanded)
        self.gate = SqueezeExcitation(expanded)
        self.projection = ConvNorm(expanded, width, swish=False)
        self.scale = nn.Parameter(torch.zeros(()))
        self.skip = ConvNorm(inputs, width, swish=False) if stride > 1 else None  # only these blocks change the width

    def forward(self, maps: Tensor) -> Tensor:
        branch = self.projection(self.gate(self.depthwise(self.expansion(maps))))
        shortcut = self.skip(_halved(maps)) if self.skip else maps
        return shortcut + self.scale * branch


class MoViNet(nn.Module):
    size, mean, std = 172, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)  # it takes pixels in [0, 1]

    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvNorm(3, STEM_WIDTH, (1, 3, 3), stride=2)
        self.stages, inputs = nn.Sequential(), STEM_WIDTH
        for stage in STAGES:
            blocks = nn.Sequential()
            for place, (expanded, kernel) in enumerate(stage.blocks):
                blocks.append(Block(inputs, expanded, stage.width, kernel, stage.stride if place == 0 else 1))
                inputs = stage.width
            self.stages.append(blocks)
        self.head = ConvNorm(inputs, HEAD_WIDTH)

    def forward_features(self, clips: Tensor) -> Tensor:
        return self.head(self.stages(self.stem(clips)))
