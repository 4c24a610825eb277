"""Sums over weighted rows, for many weightings at once.

A bootstrap resample of patients is a weight for each patient, so rows are sorted once for all resamples. Weights are
(patients, weightings), each metric returns (weightings,), and where it is undefined it is NaN.
"""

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


def in_order(values: np.ndarray, rows: Rows) -> np.ndarray:
    """Returns keys that sort the rows by stratum and then by value. A key over the count of rows is its stratum."""
    return rows.strata * len(values) + np.unique(values, return_inverse=True)[1]


def running_within(amounts: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes levels that are sorted by stratum. Returns the cumulative sums within strata, and their totals."""
    summed = running(amounts)
    if strata[0] == strata[-1]:
        return summed, np.broadcast_to(summed[-1], summed.shape)
    first, end = (np.searchsorted(strata, strata, side) for side in ("left", "right"))
    summed -= (summed - amounts)[first]
    return summed, summed[end - 1]
