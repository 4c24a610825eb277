"""The metrics by which models are compared, as functions of weighted rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from embryoflow.shared.evaluation import support
from embryoflow.shared.evaluation.support import Support
from embryoflow.shared.evaluation.weighted import Rows, in_order, mean, product_by_chance, running, running_within, sums

SHARE, SIGNED, POSITIVE = (0.0, 1.0), (-1.0, 1.0), (0.0, np.inf)


class Metric(NamedTuple):
    compute: Callable[[Rows, np.ndarray], np.ndarray]
    title: str  # as within a sentence
    undefined: str = "no samples"
    higher_is_better: bool = True
    span: tuple[float, float] = (-np.inf, np.inf)
    support: Callable[[Rows], Support] = support.every_patient
    meaning: str = ""  # for a reader who does not know it


def _by_threshold(rows: Rows, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns each level's weight of positives, of negatives and of those that tie with its positives, and stratum.

    A level ends at a positive's score, from the highest down, so negatives add no levels but each stratum's last.
    """
    key, count = in_order(-rows.prediction, rows), len(rows.target)
    ends = np.union1d(key[rows.target == 1], (np.unique(rows.strata) + 1) * count - 1)
    level = np.searchsorted(ends, key)
    is_tied = (rows.target == 0) & (ends[level] == key)
    positive, negative = (sums(level, it, rows, weights) for it in (rows.target, 1 - rows.target))
    tied = sums(level, is_tied, rows, weights) if is_tied.any() else np.zeros(1, weights.dtype)
    return positive, negative, tied, ends[: len(positive)] // count


def auroc(rows: Rows, weights: np.ndarray) -> np.ndarray:
    positive, negative, tied, strata = _by_threshold(rows, weights)
    ahead, negatives = running_within(negative, strata)
    return 1 - np.einsum("ij,ij->j", positive, ahead - tied / 2) / np.einsum("ij,ij->j", positive, negatives)


def auprc(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns the average precision."""
    positive, negative, *_ = _by_threshold(rows, weights)
    found, called = running(positive), running(positive + negative)
    precision = np.einsum("ij,ij->j", positive, found / np.maximum(called, 1e-9)) / found[-1]
    return np.where(called[-1] > found[-1], precision, np.nan)


def f1(rows: Rows, weights: np.ndarray) -> np.ndarray:
    called = rows.prediction >= rows.threshold
    score = 2 * mean(called * rows.target, rows, weights) / mean(called + rows.target, rows, weights)
    return np.where(np.isnan(rows.threshold), np.nan, score)


def mae(rows: Rows, weights: np.ndarray) -> np.ndarray:
    return mean(np.abs(rows.prediction - rows.target), rows, weights)


def dice_of(true: np.ndarray, found: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Takes each image's areas. Two empty masks agree."""
    return np.where(true + found > 0, 2 * overlap / np.maximum(true + found, 1e-9), 1)


def dice(rows: Rows, weights: np.ndarray) -> np.ndarray:
    assert rows.overlap is not None
    return mean(dice_of(rows.target, rows.prediction, rows.overlap), rows, weights)


def nearest_class(rows: Rows) -> np.ndarray:
    return np.clip(np.rint(rows.prediction), *rows.classes)


def top1(rows: Rows, weights: np.ndarray) -> np.ndarray:
    return mean(nearest_class(rows) == rows.target, rows, weights)


def top2(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns how often the target is one of the two likeliest classes, or else of the two nearest the prediction."""
    if rows.probabilities is not None:
        likeliest = rows.probabilities.argsort(axis=1)[:, -2:]
        return mean((likeliest == rows.target[:, None]).any(axis=1), rows, weights)
    lower = np.clip(np.floor(rows.prediction), rows.classes[0], rows.classes[1] - 1)
    return mean((lower == rows.target) | (lower + 1 == rows.target), rows, weights)


def qwk(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns Cohen's kappa with quadratic weights: 1 - observed / expected squared disagreement."""
    x, y = rows.target - rows.target.mean(), nearest_class(rows) - rows.target.mean()
    expected = mean(x**2 + y**2, rows, weights) - 2 * product_by_chance(x, y, rows, weights)
    return np.where(expected > 1e-5, 1 - mean((x - y) ** 2, rows, weights) / expected, np.nan)


def kappa(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns Cohen's kappa, in which every disagreement counts the same."""
    predicted = nearest_class(rows)
    by_chance = sum(
        product_by_chance(rows.target == it, predicted == it, rows, weights) for it in np.unique(rows.target)
    )
    return np.where(by_chance < 1 - 1e-5, (top1(rows, weights) - by_chance) / (1 - by_chance), np.nan)


def _centred_ranks(values: np.ndarray, rows: Rows, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's rank from the middle, and the sum of their squares."""
    keys, level = np.unique(in_order(values, rows), return_inverse=True)
    counts = sums(level, np.ones(len(level)), rows, weights)
    below, total = running_within(counts, keys // len(values))
    ranks = (below - (counts + total) / 2) / (total + 1)
    return ranks[level], np.einsum("ij,ij,ij->j", counts, ranks, ranks)


def spearman(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Correlates the ranks within strata. A constant prediction has 0."""
    (x, x_spread), (y, y_spread) = (_centred_ranks(it, rows, weights) for it in (rows.target, rows.prediction))
    covariance = np.einsum("ij,ij,ij->j", weights[rows.patient], x, y)
    return covariance / np.sqrt(x_spread * np.maximum(y_spread, 1e-6))


METRICS = {
    "auroc": Metric(
        auroc,
        "AUROC",
        "one class only",
        span=SHARE,
        support=support.pairs_of_classes,
        meaning="How often a positive gets a higher score than a negative. Guessing gives 0.5, and perfection 1.",
    ),
    "auprc": Metric(
        auprc,
        "AUPRC",
        "one class only",
        span=SHARE,
        support=support.positives,
        meaning="The share of positives among the highest scores, on average. Guessing gives the share among all.",
    ),
    "f1": Metric(
        f1,
        "F1",
        "no validation pairs to set a threshold",
        span=SHARE,
        support=support.agreement,
        meaning="It falls from 1 with each true match that is missed, and each false one that is accepted.",
    ),
    "mae": Metric(
        mae,
        "mean absolute error",
        higher_is_better=False,
        span=POSITIVE,
        meaning="How far an answer is from the label, on average, in the label's units. Lower is better.",
    ),
    "dice": Metric(dice, "Dice overlap", span=SHARE, meaning="How far a found outline covers the given one, up to 1."),
    "top1": Metric(top1, "accuracy", span=SHARE, support=support.share_of, meaning="The share of right answers."),
    "top2": Metric(
        top2,
        "top-2 accuracy",
        span=SHARE,
        support=support.share_of,
        meaning="How often the label is the model's first or second choice.",
    ),
    "qwk": Metric(
        qwk,
        "quadratic kappa",
        "no variance",
        span=SIGNED,
        support=support.agreement,
        meaning="Agreement with the labels, where a miss by two grades counts four times a miss by one. "
        "Guessing gives 0, and perfection 1.",
    ),
    "kappa": Metric(
        kappa,
        "kappa",
        "no variance",
        span=SIGNED,
        support=support.agreement,
        meaning="Agreement with the labels beyond chance. Guessing gives 0, and perfection 1.",
    ),
    "spearman": Metric(
        spearman,
        "rank correlation",
        "no variance",
        span=SIGNED,
        support=support.varied,
        meaning="Spearman's: how far answers and labels have the same order. Guessing gives 0, and perfection 1.",
    ),
}


def metrics_named(*names: str) -> dict[str, Metric]:
    return {name: METRICS[name] for name in names}
