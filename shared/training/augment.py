"""Geometric augmentation of whole batches, on the device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def warp(images: Tensor, matrices: Tensor, size: int) -> Tensor:
    """Samples (batch, channels, size, size) through (batch, 2, 3) maps from output to input, both in [-1, 1]."""
    axis = (torch.arange(size, device=images.device) * 2 + 1) / size - 1
    across, down, shift = matrices[:, None, None].unbind(-1)
    grid = across * axis[:, None] + down * axis[:, None, None] + shift
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def flip_rotate_zoom_shift(images: Tensor, zoom: float = 0.15, shift: float = 0.08) -> Tensor:
    """Returns one random view of each square image. Stack masks on as channels to move them with it."""
    flip, angle, scale, x, y = torch.rand(5, len(images), device=images.device) * 2 - 1
    cosine, sine = (1 + zoom * scale) * (angle * math.pi).cos(), (1 + zoom * scale) * (angle * math.pi).sin()
    flip = torch.where(flip < 0, -1, 1)
    matrices = torch.stack([flip * cosine, -sine, 2 * shift * x, flip * sine, cosine, 2 * shift * y], dim=1)
    return warp(images, matrices.view(-1, 2, 3), images.shape[-1])
