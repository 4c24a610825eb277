"""What a clinic does is choose among one cycle's embryos."""

import numpy as np
import pandas as pd


def concordance(rows: pd.DataFrame) -> tuple[float, int]:
    """Returns the share of a cycle's pairs with different targets that are in order, and their number."""
    own = rows.dropna(subset="cycle")[["fold", "patient", "cycle", "target", "prediction"]]
    pairs = own.merge(own, on=["fold", "patient", "cycle"]).query("target_x > target_y")
    right = (np.sign(pairs["prediction_x"] - pairs["prediction_y"]) + 1) / 2
    return right.groupby(pairs["fold"]).mean().mean(), len(pairs) // max(pairs["fold"].nunique(), 1)


def kendall_w(rows: pd.DataFrame) -> float:
    """Measures how far the fold models agree on the order within a cycle, averaged over cycles. Corrected for ties."""
    scores = rows.dropna(subset="cycle").pivot(
        index=["patient", "cycle", "embryo"], columns="fold", values="prediction"
    )
    if scores.shape[1] < 2:
        return np.nan
    cycle = ["patient", "cycle"]
    ranks = scores.dropna().groupby(cycle).rank()
    centred = ranks - ranks.groupby(cycle).transform("mean")
    between, total = centred.sum(axis=1) ** 2, (centred**2).sum(axis=1) * scores.shape[1]
    return (between.groupby(cycle).sum() / total.groupby(cycle).sum()).mean()
