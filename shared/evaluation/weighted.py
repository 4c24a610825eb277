"""Sums over weighted rows, for many weightings at once.

A bootstrap resample of patients is a weight for each patient, so rows are sorted once for all resamples. Weights are
(patients, weightings), each metric returns (weightings,), and where it is undefined it is NaN.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Rows:
    """One model's predictions."""

    target: np.ndarray
    prediction: np.ndarray
    patient: np.ndarray  # the row of the weights that each takes
    overlap: np.ndarray | None = None
    threshold: float = np.nan
    classes: tuple[float, float] = (-np.inf, np.inf)  # the first and the last
    probabilities: np.ndarray | None = None  # (rows, classes), of a model that gives them
    stratum: np.ndarray | None = None  # from 0. With it, a metric that compares rows does so only within each

    @property
    def strata(self) -> np.ndarray:
        return np.zeros(len(self.target), int) if self.stratum is None else self.stratum

    def by_stratum(self) -> Iterator["Rows"]:
        for stratum in np.unique(self.strata):
            own = self.strata == stratum
            yield Rows(self.target[own], self.prediction[own], self.patient[own])


def sums(levels: np.ndarray, amounts: np.ndarray, rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns for each level the weighted sum of its rows' amounts."""
    from scipy.sparse import csr_array  # recipes name metrics, and are read by every command

    if weights.shape[1] == 1:  # a sparse matrix takes longer to build than this to count
        return np.bincount(levels, amounts * weights[rows.patient, 0])[:, None]
    shape, nonzero = (levels.max() + 1, len(weights)), amounts != 0
    return (
        csr_array((amounts[nonzero].astype(weights.dtype), (levels[nonzero], rows.patient[nonzero])), shape) @ weights
    )


def total(amounts: np.ndarray, rows: Rows, weights: np.ndarray) -> np.ndarray:
    return np.bincount(rows.patient, amounts, len(weights)).astype(weights.dtype) @ weights


def mean(values: np.ndarray, rows: Rows, weights: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    counted = np.ones(len(values)) if among is None else among
    return total(values * counted, rows, weights) / total(counted, rows, weights)


def product_by_chance(x: np.ndarray, y: np.ndarray, rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns what the mean of x times y would be if they were independent within each stratum."""
    x_sums, y_sums, counts = (sums(rows.strata, amounts, rows, weights) for amounts in (x, y, np.ones(len(x))))
    return (x_sums * y_sums / np.maximum(counts, 1)).sum(axis=0) / counts.sum(axis=0)


def running(amounts: np.ndarray) -> np.ndarray:
    """Sums cumulatively down the rows. NumPy walks column by column, ten times slower for a wide array."""
    if amounts.shape[1] < 64:
        return amounts.cumsum(axis=0)
    summed = amounts.copy()
    for above, row in pairwise(summed):
        row += above
    return summed
