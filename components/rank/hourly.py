"""Stored vectors as they differ from the usual embryo of the same hour. This needs no label."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from embryoflow.shared.models.backbone import Standardiser

BIN_HOURS = 2.0
MOST_COMPONENTS = 256
FLOOR = 0.01  # added to each component's variance before whitening, where a feature's is 1


def window_count(span: tuple[float, float], window: float) -> int:
    return math.ceil((span[1] - span[0]) / window)


def window_of(hours: np.ndarray, span: tuple[float, float], window: float) -> np.ndarray:
    """Returns each hour's window. The last hour belongs to the last window."""
    return np.minimum((hours - span[0]) // window, window_count(span, window) - 1).astype(int)


class HourlyComponents(nn.Module):
    """Centres vectors by hour, and gives their principal components."""

    centre: Tensor
    projection: Tensor

    def __init__(self, span: tuple[float, float], width: int, components: int) -> None:
        super().__init__()
        self.span = span
        self.register_buffer("centre", torch.zeros(window_count(span, BIN_HOURS), width))
        self.register_buffer("projection", torch.eye(width, components))

    def bins(self, hours: np.ndarray) -> np.ndarray:
        return window_of(hours, self.span, BIN_HOURS)

    def fit(self, vectors: Tensor, hours: np.ndarray, whiten: bool) -> None:
        """Lighting fills the first components, and a student that starts from those unwhitened learns little else."""
        bins = self.bins(hours)
        seen = np.unique(bins)
        means = torch.stack([vectors[bins == own].mean(dim=0) for own in seen])
        self.centre = means[np.abs(np.arange(len(self.centre))[:, None] - seen).argmin(axis=1)]
        centred = vectors - self.centre[bins]
        (standardiser := Standardiser(centred.shape[1])).fit(centred)
        rows = standardiser(centred).double()
        variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
        kept = self.projection.shape[1]
        variances, axes = variances[-kept:].flip(0), axes[:, -kept:].flip(1)
        axes *= axes.gather(0, axes.abs().argmax(dim=0, keepdim=True)).sign()  # the same on every processor
        scale = (variances + FLOOR).rsqrt() if whiten else 1
        self.projection = (axes * scale / standardiser.spread[:, None]).float()

    def forward(self, vectors: Tensor, hours: np.ndarray) -> Tensor:
        return (vectors - self.centre[self.bins(hours)]) @ self.projection
