"""What can be had without looking at a picture, as the predictions of further models.

Each takes all samples and the labelled ones that it may learn from, and returns the samples with a `prediction`.
"""

__lazy_modules__ = ["sklearn.linear_model", "sklearn.tree"]

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from embryoflow.shared.linear.covariates import OOCYTE_AGE

MEDIAN, CHANCE, AGE_ALONE, CLOCK_ALONE = "the median", "chance", "age alone", "the clock alone"
COMMONEST, COVARIATES_ALONE = "the commonest class", "covariates alone"

Baseline = Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]
FromNumber = Callable[[pd.DataFrame, pd.DataFrame, str], pd.DataFrame]  # also takes the column of a number


def median(
    samples: pd.DataFrame, known: pd.DataFrame, interpolation: Literal["linear", "lower"] = "linear"
) -> pd.DataFrame:
    return samples.assign(prediction=known["target"].quantile(0.5, interpolation))


def commonest(samples: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    return samples.assign(prediction=known["target"].mode().iloc[0])


def chance(samples: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    return samples.assign(prediction=known["target"].mean())


def of_covariates(names: Sequence[str]) -> str:
    """Names the baseline of a task's covariates."""
    return AGE_ALONE if list(names) == [OOCYTE_AGE] else COVARIATES_ALONE


def in_each_level(constant: Baseline, samples: pd.DataFrame, known: pd.DataFrame, column: str) -> pd.DataFrame:
    """Gives each value of the column a constant of its own. One that was never seen gets that of all."""
    seen = dict(iter(known.groupby(column, observed=True)))
    return pd.concat(constant(own, seen.get(level, known)) for level, own in samples.groupby(column, observed=True))


def _powers(numbers: pd.Series, known: pd.Series, degree: int) -> np.ndarray:
    """Returns (samples, degree). A missing number is the mean of the known ones."""
    standard = ((numbers - known.mean()) / (known.std() or 1)).fillna(0)
    return standard.to_numpy()[:, None] ** np.arange(1, degree + 1)


def logistic_curve(samples: pd.DataFrame, known: pd.DataFrame, column: str, degree: int = 2) -> pd.DataFrame:
    if known["target"].nunique() != 2:
        return samples.head(0)
    asked, given = (_powers(rows[column], known[column], degree) for rows in (samples, known))
    return samples.assign(prediction=LogisticRegression(alpha=0).fit(given, known["target"]).predict_proba(asked)[:, 1])


def parabola(samples: pd.DataFrame, known: pd.DataFrame, column: str) -> pd.DataFrame:
    asked, given = (_powers(rows[column], known[column], 2) for rows in (samples, known))
    return samples.assign(prediction=LinearRegression().fit(given, known["target"]).predict(asked))


def commonest_in_ranges(samples: pd.DataFrame, known: pd.DataFrame, column: str) -> pd.DataFrame:
    """Cuts the number into the ranges that best tell the classes apart."""
    tree = DecisionTreeClassifier(min_samples_leaf=round(np.sqrt(len(known))), random_state=0)
    return samples.assign(prediction=tree.fit(known[[column]], known["target"]).predict(samples[[column]]))


def _can_tell(samples: pd.DataFrame, known: pd.DataFrame, column: str) -> bool:
    return known[column].nunique() > 1 and samples[column].notna().any()


def age_alone(samples: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    return logistic_curve(samples, known, "age", degree=1) if _can_tell(samples, known, "age") else samples.head(0)


def clock_alone(samples: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """Tells a frame's class from its hour, or where there are none from its place in the film."""
    if known["hours"].isna().all():
        samples, known = (it.assign(hours=pd.to_numeric(it["sample"], errors="coerce")) for it in (samples, known))
    return commonest_in_ranges(samples, known, "hours") if _can_tell(samples, known, "hours") else samples.head(0)
