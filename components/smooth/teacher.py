"""What the next round learns from: each embryo's final score, and the threshold theta."""

import numpy as np
import pandas as pd

from embryoflow.shared.data import tables
from embryoflow.shared.evaluation.choice import choose
from embryoflow.shared.linear.smoothing import CHAIN
from embryoflow.shared.patients.parts import fold_of, trains
from embryoflow.shared.tasks.outcomes import KIDN, KIDP

GUIDE_SHARES = (0.75, 0.5, 0.25, 0.0)  # of a teacher, that validation chooses among, the default first


def guided(teacher: pd.DataFrame, guide: pd.DataFrame) -> pd.DataFrame:
    """Mixes the guide's scores into the round's own. A student of those alone has nothing that its teacher lacks."""
    mixed = []
    for fold, rows in teacher.merge(guide[[*CHAIN, "score"]], on=CHAIN, suffixes=("", " of guide")).groupby("fold"):
        both = rows[["score", "score of guide"]]
        training = both[trains(fold, rows["part"])]
        both = ((both - training.mean()) / training.std()).fillna(0).to_numpy()
        known = ((rows["part"] == fold_of(fold)) & rows["target"].notna()).to_numpy()
        mixes = {share: both @ [1 - share, share] for share in GUIDE_SHARES}
        share = choose(rows["target"].to_numpy()[known] == 1, {share: mix[known] for share, mix in mixes.items()})
        mixed.append(rows.assign(score=mixes[share]))
    return pd.concat(mixed)


def theta(positive: np.ndarray, negative: np.ndarray) -> float:
    """Returns the mean difference between matching bins of the two histograms, with bins of equal count.

    Such bins cover the same share of each class, so this is the difference of the two means.
    """
    return float(positive.mean() - negative.mean()) if len(positive) and len(negative) else np.nan


def thetas(teacher: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for fold, scores in teacher.groupby("fold"):
        training = scores[trains(fold, scores["part"])]
        positive, negative = (training["score"][training["group"] == group].to_numpy() for group in (KIDP, KIDN))
        rows.append((fold, theta(positive, negative), len(positive), len(negative)))
    return pd.DataFrame(rows, columns=tables.THETA.names)
