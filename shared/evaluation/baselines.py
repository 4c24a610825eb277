"""What can be had without looking at a picture, as the predictions of further models."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from embryoflow.shared.patients.parts import VALIDATION

MEDIAN, CHANCE, AGE_ALONE, ALWAYS_MATCH = "the median", "chance", "age alone", "matching every pair"
BASELINES = (MEDIAN, CHANCE, AGE_ALONE, ALWAYS_MATCH)
SAMPLE = ["embryo", "sample"]


def floors(predictions: pd.DataFrame, kind: str) -> pd.DataFrame:
    """They learn from the validation rows. Where there are none they see the test rows, which only flatters them."""
    samples = predictions.drop_duplicates(SAMPLE).assign(fold=0)
    labelled = samples.dropna(subset="target")
    known = labelled[labelled["part"] == VALIDATION] if (labelled["part"] == VALIDATION).any() else labelled
    found = [samples.head(0)]
    if kind in ("regression", "stage"):
        median = known["target"].quantile(0.5, "lower" if kind == "stage" else "linear")
        found.append(samples.assign(model=MEDIAN, prediction=median))
    elif kind == "witnessing":
        found.append(samples.assign(model=ALWAYS_MATCH, prediction=1.0))
    elif kind != "components":
        found.append(samples.assign(model=CHANCE, prediction=known["target"].mean()))
        aged, known = samples.dropna(subset="age"), known.dropna(subset="age")
        if known["target"].nunique() == 2:
            regression = LogisticRegression(C=np.inf).fit(known[["age"]] - 35, known["target"])
            found.append(aged.assign(model=AGE_ALONE, prediction=regression.predict_proba(aged[["age"]] - 35)[:, 1]))
    added = pd.concat(found)
    return added[~added["model"].isin(predictions["model"].unique())]
