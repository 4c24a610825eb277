"""Choosing among scores of the same validation embryos, whose labels are often too few to tell them apart."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def placements(positive: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each positive and each negative the share of its pairs that are in order. Each mean is the AUROC."""

    def share_below(own: np.ndarray) -> np.ndarray:
        others = np.sort(score[~own])
        return (others.searchsorted(score[own], "left") + others.searchsorted(score[own], "right")) / (2 * len(others))

    return share_below(positive), 1 - share_below(~positive)


def auroc_of(positive: np.ndarray, score: np.ndarray) -> float:
    """With one class only, it is a half."""
    return float(placements(positive, score)[0].mean()) if 0 < positive.sum() < len(positive) else 0.5


def auroc_gap(positive: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Returns the difference of two AUROCs, and DeLong's standard error of it, which needs two of each class."""
    if min(positive.sum(), (~positive).sum()) < 2:
        return 0, np.inf
    gaps = [a - b for a, b in zip(placements(positive, first), placements(positive, second), strict=True)]
    return float(gaps[0].mean()), float(np.sqrt(sum(gap.var(ddof=1) / len(gap) for gap in gaps)))


def pooled_over_folds(scores: pd.DataFrame) -> tuple[np.ndarray, dict[Any, np.ndarray]]:
    """Returns which rows are positive, and each column ranked within its fold, since folds' models differ in scale.

    The index has the levels `fold` and `target`. A missing score takes the middle rank.
    """
    ranks = scores.groupby(level="fold").rank(pct=True).fillna(0.5)
    return ranks.index.get_level_values("target").to_numpy() == 1, {name: ranks[name].to_numpy() for name in ranks}


def choose[Name](positive: np.ndarray, scores: Mapping[Name, np.ndarray], errors: float = 2) -> Name:
    """Returns the first score, in their order, whose AUROC is within so many standard errors of the best one's."""
    best = max(scores.values(), key=lambda score: auroc_of(positive, score))
    gaps = {name: auroc_gap(positive, best, score) for name, score in scores.items()}
    return next(name for name, (gap, error) in gaps.items() if gap <= errors * error)
