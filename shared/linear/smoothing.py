"""The moving average of a film's scores."""

import numpy as np
import pandas as pd

INTERVAL_HOURS = 1 / 3  # between frames, for which alpha is stated
ALPHAS = (0.02, 0.05, 0.01, 0.0)  # that validation chooses among, the default first
CHAIN = ["fold", "embryo"]


def moving_average(scores: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Computes B_t = a A_t + (1 - a) B_(t-1), from the first score on, for all embryos together.

    `a` grows with the time since the frame before, so that another frame rate, or a gap, means the same.
    An alpha of 0 stands for the plain mean of the frames so far.
    """
    scores = scores.sort_values([*CHAIN, "hours"], ignore_index=True)
    scores["score"] = scores.groupby([*CHAIN, "hours"])["score"].transform("mean")  # frames of one hour have no order
    if alpha == 0:
        films = scores.groupby(CHAIN)["score"]
        return scores.assign(score=films.cumsum() / (films.cumcount() + 1))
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
