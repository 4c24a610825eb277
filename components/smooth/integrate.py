"""The moving average, and the threshold theta that the next round takes from it."""

import numpy as np
import pandas as pd

INTERVAL_HOURS = 1 / 3  # between frames, for which alpha is stated
CHAIN = ["fold", "embryo"]


def moving_average(scores: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Computes B_t = a A_t + (1 - a) B_(t-1), from the first score on, for all embryos together.

    `a` grows with the time since the frame before, so that another frame rate, or a gap, means the same.
    """
    scores = scores.sort_values([*CHAIN, "hours"], ignore_index=True)
    hours, average = scores["hours"].to_numpy(), scores["score"].to_numpy(float, copy=True)
    continues = np.append(scores.duplicated(CHAIN).to_numpy(), False)
    rows = np.flatnonzero(~continues[:-1])
    rows = rows[continues[rows + 1]] + 1
    while len(rows):
        kept = (1 - alpha) ** ((hours[rows] - hours[rows - 1]) / INTERVAL_HOURS)
        average[rows] = (1 - kept) * average[rows] + kept * average[rows - 1]
        rows = rows[continues[rows + 1]] + 1
    return scores.assign(score=average)


def latest(scores: pd.DataFrame, hour: float) -> pd.DataFrame:
    """Keeps each embryo's latest score up to that hour. `scores` is in order of hours."""
    return scores[scores["hours"] <= hour].drop_duplicates(CHAIN, keep="last")


def theta(positive: np.ndarray, negative: np.ndarray) -> float:
    """Returns the mean difference between matching bins of the two histograms, with bins of equal count.

    Such bins cover the same share of each class, so this is the difference of the two means.
    """
    return float(positive.mean() - negative.mean()) if len(positive) and len(negative) else np.nan
