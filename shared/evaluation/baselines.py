"""What can be had without looking at a picture, as the predictions of further models.

Each takes all samples and the labelled ones that it may learn from, and returns the samples with a `prediction`.
"""

__lazy_modules__ = ["sklearn.linear_model", "sklearn.metrics", "sklearn.tree"]

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

from embryoflow.shared.linear.covariates import OOCYTE_AGE

MEDIAN, CHANCE, AGE_ALONE, CLOCK_ALONE = "the median", "chance", "age alone", "the clock alone"
COMMONEST, COVARIATES_ALONE = "the commonest class", "covariates alone"
BENDS = 7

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


def _line_and_bends(numbers: pd.Series, known: pd.Series, bends: int) -> np.ndarray:
    """Returns the terms of a broken line. A missing number is the mean of the known ones.

    The first term is ten times the others in scale, so that a penalty straightens the line and leaves its slope.
    """
    standard, knots = (
        (it - known.mean()) / known.std() for it in (numbers, known.quantile(np.linspace(0, 1, bends + 2)))
    )
    column = standard.fillna(0).to_numpy()[:, None]
    return np.hstack([10 * column, np.abs(column - knots.to_numpy()[1:-1])])


def logistic_curve(samples: pd.DataFrame, known: pd.DataFrame, column: str) -> pd.DataFrame:
    """Fits a logistic regression, with as many bends as Schwarz's criterion allows."""
    if known["target"].nunique() != 2:
        return samples.head(0)
    by_cost = {}
    for bends in (0, 2, BENDS):
        asked, given = (_line_and_bends(rows[column], known[column], bends) for rows in (samples, known))
        regression = LogisticRegression(alpha=1 / len(known), solver="newton-cholesky").fit(given, known["target"])
        misfit = 2 * log_loss(known["target"], regression.predict_proba(given), normalize=False)
        by_cost[misfit + bends * np.log(len(known))] = regression.predict_proba(asked)[:, 1]
    return samples.assign(prediction=by_cost[min(by_cost)])


def broken_line(samples: pd.DataFrame, known: pd.DataFrame, column: str) -> pd.DataFrame:
    asked, given = (_line_and_bends(rows[column], known[column], BENDS) for rows in (samples, known))
    return samples.assign(prediction=Ridge().fit(given, known["target"]).predict(asked))


def commonest_in_ranges(samples: pd.DataFrame, known: pd.DataFrame, column: str) -> pd.DataFrame:
    """Cuts the number into the ranges that best tell the classes apart."""
    tree = DecisionTreeClassifier(min_samples_leaf=round(np.sqrt(len(known))), random_state=0)
    return samples.assign(prediction=tree.fit(known[[column]], known["target"]).predict(samples[[column]]))


def clock(rows: pd.DataFrame) -> pd.Series:
    """Returns each frame's hour, or where there are none its place in the film."""
    return rows["hours"] if rows["hours"].notna().any() else pd.to_numeric(rows["sample"], errors="coerce")
