"""Metrics of weighted rows, for many weightings at once.

A bootstrap resample of patients is a weight for each row, so rows are sorted once for all resamples. Weights are
(rows, weightings), each metric returns (weightings,), and where it is undefined it is NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Rows:
    """One fold model's predictions."""

    target: np.ndarray
    prediction: np.ndarray
    patient: np.ndarray  # the row of the weights that each takes
    overlap: np.ndarray | None = None
    threshold: float = np.nan
    classes: tuple[float, float] = (-np.inf, np.inf)  # the first and the last
    probabilities: np.ndarray | None = None  # (rows, classes), of a model that gives them


def _sums(levels: np.ndarray, amounts: np.ndarray, rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns for each level the weighted sum of its rows' amounts."""
    from scipy.sparse import csr_array  # recipes name metrics, and are read by every command

    shape, nonzero = (levels.max() + 1, len(weights)), amounts != 0
    return (
        csr_array((amounts[nonzero].astype(weights.dtype), (levels[nonzero], rows.patient[nonzero])), shape) @ weights
    )


def _mean(values: np.ndarray, rows: Rows, weights: np.ndarray) -> np.ndarray:
    by_patient = np.stack([np.bincount(rows.patient, amounts, len(weights)) for amounts in (values, None)])
    total, count = by_patient.astype(weights.dtype) @ weights
    return total / count


def _running(sums: np.ndarray) -> np.ndarray:
    """Sums cumulatively down the rows. NumPy walks column by column, ten times slower for a wide array."""
    if sums.shape[1] < 64:
        return sums.cumsum(axis=0)
    running = sums.copy()
    for above, row in pairwise(running):
        row += above
    return running


def _by_threshold(rows: Rows, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the weight of the positives and of the negatives at each level, and each row's level.

    A level ends at a positive's score, from the highest down, so negatives add no levels but a last one.
    """
    thresholds = np.unique(-rows.prediction[rows.target == 1])
    level = np.searchsorted(thresholds, -rows.prediction)
    return _sums(level, rows.target, rows, weights), _sums(level, 1 - rows.target, rows, weights), level


def auroc(rows: Rows, weights: np.ndarray) -> np.ndarray:
    positive, negative, level = _by_threshold(rows, weights)
    tied = (rows.target == 0) & np.isin(rows.prediction, rows.prediction[rows.target == 1])
    ahead = _running(negative)
    inversions = np.einsum("ij,ij->j", positive, ahead - _sums(level, tied / 2, rows, weights) if tied.any() else ahead)
    return 1 - inversions / (positive.sum(axis=0) * ahead[-1])


def auprc(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns the average precision."""
    positive, negative, _ = _by_threshold(rows, weights)
    found, called = _running(positive), _running(positive + negative)
    precision = np.einsum("ij,ij->j", positive, found / np.maximum(called, 1e-9)) / found[-1]
    return np.where(called[-1] > found[-1], precision, np.nan)


def f1(rows: Rows, weights: np.ndarray) -> np.ndarray:
    called = rows.prediction >= rows.threshold
    score = 2 * _mean(called * rows.target, rows, weights) / _mean(called + rows.target, rows, weights)
    return np.where(np.isnan(rows.threshold), np.nan, score)


def mae(rows: Rows, weights: np.ndarray) -> np.ndarray:
    return _mean(np.abs(rows.prediction - rows.target), rows, weights)


def dice(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns the mean over images. Target and prediction are areas; two empty masks agree."""
    assert rows.overlap is not None
    both = rows.target + rows.prediction
    return _mean(np.where(both > 0, 2 * rows.overlap / both, 1), rows, weights)


def nearest_class(rows: Rows) -> np.ndarray:
    return np.clip(np.rint(rows.prediction), *rows.classes)


def top1(rows: Rows, weights: np.ndarray) -> np.ndarray:
    return _mean(nearest_class(rows) == rows.target, rows, weights)


def top2(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns how often the target is one of the two likeliest classes, or else of the two nearest the prediction."""
    if rows.probabilities is not None:
        likeliest = rows.probabilities.argsort(axis=1)[:, -2:]
        return _mean((likeliest == rows.target[:, None]).any(axis=1), rows, weights)
    lower = np.clip(np.floor(rows.prediction), rows.classes[0], rows.classes[1] - 1)
    return _mean((lower == rows.target) | (lower + 1 == rows.target), rows, weights)


def qwk(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns Cohen's kappa with quadratic weights: 1 - observed / expected squared disagreement."""
    x, y = rows.target - rows.target.mean(), nearest_class(rows) - rows.target.mean()
    expected = _mean(x**2 + y**2, rows, weights) - 2 * _mean(x, rows, weights) * _mean(y, rows, weights)
    return np.where(expected > 1e-6, 1 - _mean((x - y) ** 2, rows, weights) / expected, np.nan)


def kappa(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns Cohen's kappa, in which every disagreement counts the same."""
    predicted = nearest_class(rows)
    by_chance = sum(
        _mean(rows.target == it, rows, weights) * _mean(predicted == it, rows, weights) for it in np.unique(rows.target)
    )
    return np.where(by_chance < 1 - 1e-6, (top1(rows, weights) - by_chance) / (1 - by_chance), np.nan)


def spearman(rows: Rows, weights: np.ndarray) -> np.ndarray:
    def centred_ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        level = np.unique(values, return_inverse=True)[1]
        counts = _sums(level, np.ones(len(level)), rows, weights)
        running = _running(counts)
        ranks = running - (counts + running[-1]) / 2
        return level, ranks, np.einsum("ij,ij,ij->j", counts, ranks, ranks)

    (x_level, x, x_spread), (y_level, y, y_spread) = centred_ranks(rows.target), centred_ranks(rows.prediction)
    covariance = np.einsum("ij,ij,ij->j", weights[rows.patient], x[x_level], y[y_level])
    return covariance / (np.sqrt(x_spread) * np.sqrt(y_spread))


class Metric(NamedTuple):
    compute: Callable[[Rows, np.ndarray], np.ndarray]
    title: str
    undefined: str = "no samples"
    higher_is_better: bool = True


METRICS = {
    "auroc": Metric(auroc, "AUROC", "one class only"),
    "auprc": Metric(auprc, "AUPRC", "one class only"),
    "f1": Metric(f1, "F1", "no validation pairs to set a threshold"),
    "mae": Metric(mae, "MAE", higher_is_better=False),
    "dice": Metric(dice, "Dice"),
    "top1": Metric(top1, "Top-1 accuracy"),
    "top2": Metric(top2, "Top-2 accuracy"),
    "qwk": Metric(qwk, "Quadratic kappa", "no variance"),
    "kappa": Metric(kappa, "Kappa", "no variance"),
    "spearman": Metric(spearman, "Spearman", "no variance"),
}


def metrics_named(*names: str) -> dict[str, Metric]:
    return {name: METRICS[name] for name in names}
