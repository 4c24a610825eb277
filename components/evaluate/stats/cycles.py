"""What a clinic does is choose among one cycle's embryos."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.stats.bootstrap import draws
from embryoflow.components.evaluate.stats.intervals import Estimate
from embryoflow.shared.evaluation.average import AVERAGE
from embryoflow.shared.evaluation.metrics import SHARE
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.evaluation.support import Support


def concordance(rows: pd.DataFrame, resamples: int) -> Estimate | None:
    """Estimates the share of a cycle's pairs with different targets that are in order. Its trials are those pairs."""
    own = rows[["patient", "cycle", "target", "prediction"]].dropna()
    pairs = own.merge(own, on=["patient", "cycle"])
    if (pairs := pairs[pairs["target_x"] > pairs["target_y"]]).empty:
        return None
    right = (np.sign(pairs["prediction_x"] - pairs["prediction_y"]) + 1) / 2
    by_patient = right.groupby(pairs["patient"]).agg(["sum", "size"]).to_numpy(np.float32)
    resampled = np.divide(*(draws(len(by_patient), resamples) @ by_patient).T)
    support = Support(len(by_patient), "patients with such a pair", len(pairs), 1 / len(pairs))
    return Estimate(right.mean(), resampled, np.array([]), len(by_patient), support, SHARE)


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


def metric_rows(rows: pd.DataFrame, reporting: Reporting, resamples: int) -> Iterator[dict[str, object]]:
    """Yields the figures within cycles, over all scored embryos, since order needs no label to be stable."""
    for model, own in rows.groupby("model", sort=False):
        if own["cycle"].notna().any() and not own.duplicated(["fold", "embryo"]).any():
            own = own.assign(prediction=reporting.order(own))
            row = {"n": 0, "note": "undefined: no cycle has two embryos with different labels"}
            if share := concordance(own[own["fold"] == AVERAGE], resamples):
                low, high = share.interval()
                row = {
                    "value": share.value,
                    "low": low,
                    "high": high,
                    "n": share.support.trials,
                    "note": share.withheld,
                }
            yield {"model": model, "metric": "concordance"} | row
            stability = kendall_w(own[own["fold"] != AVERAGE])
            note = "undefined: it needs two folds, and a cycle of two embryos" if np.isnan(stability) else ""
            yield {"model": model, "metric": "kendall_w", "value": stability, "n": own["cycle"].nunique(), "note": note}
