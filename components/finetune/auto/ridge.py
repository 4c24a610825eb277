"""A ridge regression on each encoder's vectors, with the penalty that is best on validation patients."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from embryoflow.shared.linear.calibration import LEAST_SLOPE
from embryoflow.shared.models.backbone import Standardiser
from embryoflow.shared.patients.parts import fold_of, trains

PENALTIES = torch.logspace(-3, 2, 11, dtype=torch.float64)  # for rows of about unit length
WINDOWS = 3  # of a clip, each of which is averaged


def summarise(vectors: Tensor) -> Tensor:
    """Maps (batch, frames, width) to (batch, windows, width)."""
    return torch.stack([it.mean(dim=1) for it in vectors.tensor_split(min(WINDOWS, vectors.shape[1]), dim=1)], dim=1)


class RidgeHead(nn.Module):
    """The encoders' regressions, averaged into one linear map from summaries to (batch, outputs)."""

    centre: Tensor
    weight: Tensor

    def __init__(self, windows: int, width: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(windows, width))
        self.register_buffer("weight", torch.zeros(windows, width, outputs))

    def forward(self, summaries: Tensor) -> Tensor:
        return (summaries - self.centre).flatten(1) @ self.weight.flatten(0, 1)


def ridge_path(rows: Tensor, targets: Tensor) -> Tensor:
    """Returns (penalties, width, outputs) weights for centred data, by way of the smaller of its two Gram matrices."""
    tall = len(rows) > rows.shape[1]
    values, vectors = torch.linalg.eigh((rows.T @ rows if tall else rows @ rows.T).double())
    projected = vectors.T @ (rows.T @ targets if tall else targets).double()
    shrunk = projected / (values.clamp(min=0) + PENALTIES.to(rows.device)[:, None])[..., None]
    solved = (vectors @ shrunk).float()
    return solved if tall else rows.T @ solved


def _scales(summaries: Tensor, widths: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Returns a centre and a spread that standardise each feature within its block, and give rows a length near 1."""
    centres, spreads = [], []
    for block in (block for window in summaries.unbind(1) for block in window.split(list(widths), dim=1)):
        (standardiser := Standardiser(block.shape[1])).fit(block)
        centres.append(standardiser.centre)
        spreads.append(standardiser.spread)
    return torch.cat(centres), torch.cat(spreads) * summaries[0].numel() ** 0.5


class FoldPath(NamedTuple):
    """One fold's regressions, by penalty, and how they do on its validation patients."""

    centre: Tensor
    weights: Tensor
    agreement: Tensor  # the sum of score times target
    power: Tensor  # the sum of squared scores


def _fit_fold(summaries: Tensor, widths: Sequence[int], targets: Tensor, parts: pd.Series, fold: int) -> FoldPath:
    training, validation = (torch.tensor(it.to_numpy()) for it in (trains(fold, parts), parts == fold_of(fold)))
    rows, targets = summaries[training], targets - targets[training].mean(dim=0)
    centre, spread = _scales(rows, widths)
    weights = ridge_path(rows.flatten(1).sub_(centre).div_(spread), targets[training]) / spread[:, None]
    scores = (summaries[validation].flatten(1) - centre) @ weights
    return FoldPath(centre, weights, (scores * targets[validation]).sum(dim=(1, 2)), scores.square().sum(dim=(1, 2)))


def _best_penalty(paths: Sequence[FoldPath]) -> tuple[int, float]:
    """Returns the place of the penalty whose scores correlate best with the targets, and the slope that fits them.

    Error counts a shrinkage that calibration undoes, so its choice is only the weakest that may be taken. Among
    weaker ones, noise alone would find a correlation.
    """
    agreement = torch.stack([path.agreement for path in paths]).sum(dim=0)
    power = torch.stack([path.power for path in paths]).sum(dim=0).clamp(min=1e-20)
    weakest = int((power - 2 * agreement).argmin())
    best = weakest + int((agreement / power.sqrt())[weakest:].argmax())
    return best, max(float(agreement[best] / power[best]), LEAST_SLOPE)


def fit_heads(
    summaries: Tensor, encoders: Sequence[Sequence[int]], targets: Tensor, parts: pd.Series, folds: int
) -> tuple[list[RidgeHead], list[float]]:
    """Returns a head for each fold, and each encoder's penalty. `encoders` has the widths of each one's blocks."""
    _, windows, width = summaries.shape
    heads = [RidgeHead(windows, width, targets.shape[1]).to(summaries.device) for _ in range(folds)]
    penalties = []
    for widths, (start, end) in zip(encoders, pairwise([0, *accumulate(map(sum, encoders))]), strict=True):
        fitted = [_fit_fold(summaries[..., start:end], widths, targets, parts, fold) for fold in range(folds)]
        best, slope = _best_penalty(fitted)
        for head, path in zip(heads, fitted, strict=True):
            head.centre[:, start:end] = path.centre.unflatten(0, (windows, -1))
            head.weight[:, start:end] = path.weights[best].unflatten(0, (windows, -1)) * slope / len(encoders)
        penalties.append(float(PENALTIES[best]))
    return heads, penalties
