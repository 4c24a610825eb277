"""The two halves of a U-Net. Any encoder's pyramid of feature maps fits the decoder."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval


class Convolution(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> None:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def fold_norms(network: nn.Module) -> None:
    """Merges each batch norm into its convolution, for inference."""
    for layer in [module for module in network.modules() if isinstance(module, Convolution)]:
        convolution, norm, _ = layer
        assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        layer[0], layer[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()


class Encoder(nn.Module):
    """Two convolutions a level. The first level reads the picture in cells of `stride` pixels."""

    def __init__(self, widths: Sequence[int], stride: int) -> None:
        super().__init__()
        entries = [Convolution(1, widths[0], stride, max(stride, 3))]
        entries += [Convolution(above, below, 2) for above, below in pairwise(widths)]
        self.levels = nn.ModuleList(
            nn.Sequential(entry, Convolution(width, width)) for entry, width in zip(entries, widths, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        pyramid = [images]
        for level in self.levels:
            pyramid.append(level(pyramid[-1]))
        return pyramid[1:]


class Decoder(nn.Module):
    """From feature maps, finest first, to one logit a pixel. `widths` has one entry for each but the coarsest."""

    def __init__(self, channels: Sequence[int], widths: Sequence[int], depth: int = 2) -> None:
        super().__init__()
        below = [*widths[1:], channels[-1]]
        self.narrow = nn.ModuleList(nn.Conv2d(*sizes, 1) for sizes in zip(below, widths, strict=True))
        self.levels = nn.ModuleList(
            nn.Sequential(Convolution(skip + width, width), *(Convolution(width, width) for _ in range(depth - 1)))
            for skip, width in zip(channels, widths, strict=False)
        )
        self.logit = nn.Conv2d(widths[0], 1, 1)

    def forward(self, pyramid: Sequence[Tensor], size: int) -> Tensor:
        features = pyramid[-1]
        for skip, narrow, level in reversed(list(zip(pyramid, self.narrow, self.levels, strict=False))):
            raised = F.interpolate(narrow(features), skip.shape[-2:])
            features = level(torch.cat([skip, raised.to(skip.dtype)], dim=1))
        return F.interpolate(self.logit(features).float(), size, mode="bilinear")
