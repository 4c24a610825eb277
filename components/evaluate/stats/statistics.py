"""Tests and thresholds: FEMI's over folds, and Erlich's over embryos."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from embryoflow.shared.evaluation.choice import auroc_gap


def sem(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


def studentized_range_tail(ranges: np.ndarray, groups: int, freedom: int) -> np.ndarray:
    """Returns `scipy.stats.studentized_range.sf`, which takes 10 ms a value, for all values on one grid.

    The integrals are over the largest of the groups' normal means, and the logarithm of the estimated deviation.
    Both integrands are smooth and vanish at the ends, so plain sums converge fast.
    """
    largest = np.linspace(-8, 8, 81)
    least, most = np.sqrt(special.chdtri(freedom, [1 - 1e-12, 1e-12]))
    chi = np.geomspace(least, most, 100)
    widths = np.multiply.outer(ranges, chi / np.sqrt(freedom))
    below = special.ndtr(largest)
    near = below - special.ndtr(largest - widths[..., None])
    wider = (below ** (groups - 1) - near ** (groups - 1)) @ special.softmax(-(largest**2) / 2) * groups
    return np.minimum(wider @ special.softmax(freedom * np.log(chi) - chi**2 / 2), 1)


def anova_and_tukey(folds: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    """Returns the p of a one-way ANOVA over models' fold values, and the matrix of Tukey's. NaN with no variance."""
    if len(folds) < 2 or not any(np.ptp(values) > 1e-12 for values in folds):
        return np.nan, np.full((len(folds), len(folds)), np.nan)
    sizes, means = np.array([len(values) for values in folds]), np.array([values.mean() for values in folds])
    freedom = int(sizes.sum()) - len(folds)
    within = sum(np.square(values - values.mean()).sum() for values in folds) / freedom
    first, second = np.triu_indices(len(folds), 1)
    ranges = np.abs(means[first] - means[second]) / np.sqrt(within / 2 * (1 / sizes[first] + 1 / sizes[second]))
    tukey = np.ones((len(folds), len(folds)))
    tukey[first, second] = tukey[second, first] = studentized_range_tail(ranges, len(folds), freedom)
    with warnings.catch_warnings(action="ignore"):  # of lost precision, where a model's folds are nearly equal
        return float(stats.f_oneway(*folds).pvalue), tukey


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjusts p-values by Holm's method. NaNs stay, and are not counted."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def delong(target: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Returns the p of DeLong's test that two scores of the same embryos have the same AUROC."""
    gap, error = auroc_gap(target == 1, first, second)
    return float(2 * special.ndtr(-abs(gap) / error)) if 0 < error < np.inf else np.nan


def best_threshold(target: np.ndarray, score: np.ndarray, by: str = "rates") -> float:
    """Finds the lowest score to call positive: for the least FPR + FNR (Erlich et al., eq. 8), or the best F1.

    The paper's sentence says rates, and its equation counts. With few positives, counts would call nobody positive.
    """
    if len(np.unique(target)) < 2:
        return np.nan
    candidates, level = np.unique(score, return_inverse=True)
    found, false = (np.bincount(level, amount)[::-1].cumsum()[::-1] for amount in (target, 1 - target))
    positives, negatives = found[0], false[0]
    if by == "f1":
        return float(candidates[np.argmax(found / (found + false + positives))])
    return float(
        candidates[np.argmin(false * positives - found * negatives)]
    )  # in whole numbers, so that ties are exact


class OperatingPoint(NamedTuple):
    threshold: float
    false_positives: int
    false_negatives: int
    accuracy: float
    ppv: float
    npv: float
    sensitivity: float
    specificity: float


def operating_point(target: np.ndarray, score: np.ndarray, threshold: float) -> OperatingPoint:
    called, positive = score >= threshold, target == 1
    right = called == positive
    shares = (right[among].mean() if among.any() else np.nan for among in (called, ~called, positive, ~positive))
    return OperatingPoint(threshold, int((called & ~right).sum()), int((~called & ~right).sum()), right.mean(), *shares)
