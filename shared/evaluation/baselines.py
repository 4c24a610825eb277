"""What can be had without looking at a picture, as the predictions of further models."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from embryoflow.shared.linear.covariates import OOCYTE_AGE

MEDIAN, CHANCE, AGE_ALONE = "the median", "chance", "age alone"
COMMONEST, COVARIATES_ALONE = "the commonest class", "covariates alone"


def median(
    samples: pd.DataFrame, known: pd.DataFrame, interpolation: Literal["linear", "lower"] = "linear"
) -> pd.DataFrame:
    return samples.assign(prediction=known["target"].quantile(0.5, interpolation))


def commonest(samples: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    return samples.assign(prediction=known["target"].mode().iloc[0])


def of_covariates(names: Sequence[str]) -> str:
    """Names the baseline of a task's covariates."""
    return AGE_ALONE if list(names) == [OOCYTE_AGE] else COVARIATES_ALONE


def chance(samples: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    return samples.assign(prediction=known["target"].mean())


def age_alone(samples: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """Fits a logistic regression on age, if both classes have one."""
    from sklearn.linear_model import LogisticRegression

    aged, known = samples.dropna(subset="age"), known.dropna(subset="age")
    if known["target"].nunique() != 2:
        return samples.head(0)
    regression = LogisticRegression(alpha=0).fit(known[["age"]] - 35, known["target"])
    return aged.assign(prediction=regression.predict_proba(aged[["age"]] - 35)[:, 1])
