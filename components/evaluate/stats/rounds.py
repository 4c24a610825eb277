"""Erlich et al.'s tables and curves, for the ranking rounds."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from embryoflow.components.evaluate.stats import statistics
from embryoflow.components.evaluate.stats.cohorts import (
    ALL,
    CONTRASTS,
    DAY_THREE,
    MAIN_CONTRAST,
    contrasts,
    in_cohort,
    on_day_three,
)
from embryoflow.components.evaluate.stats.result import Result
from embryoflow.shared.evaluation.metrics import auroc
from embryoflow.shared.evaluation.weighted import Rows

AGE_STEP = 2  # the paper's groups are centred on odd ages
FEWEST_EMBRYOS = 5  # of each class, in an age group that is shown


def has_enough(rows: pd.DataFrame) -> bool:
    """Tells whether there are enough embryos of each class for a curve to show more than noise."""
    return min(rows["embryo"][rows["target"] == it].nunique() for it in (0, 1)) >= FEWEST_EMBRYOS


def auroc_by(rows: pd.DataFrame, by: list[str]) -> pd.Series:
    """Returns the AUROC for each combination of `by`, or NaN with one class only."""

    def of(own: pd.DataFrame) -> float:
        answers = Rows(own["target"].to_numpy(float), own["prediction"].to_numpy(float), np.zeros(len(own), int))
        with np.errstate(invalid="ignore", divide="ignore"):
            return auroc(answers, np.ones((1, 1)))[0]

    return rows.groupby(by, sort=False)[["target", "prediction"]].apply(of)


def subgroup_of(contrast: str) -> str:
    """Names a contrast's subgroup at the test hour."""
    return ALL if contrast == MAIN_CONTRAST else contrast


def by_contrast(result: Result, cohort: str) -> pd.DataFrame:
    """Returns the rows of AUROC for table 3, with a `contrast`, and the `hours` at which each score is given."""
    metrics = result.metrics.query("cohort == @cohort and metric == @result.headline and model in @result.models")
    found = []
    for contrast in CONTRASTS.values():
        early = metrics[(metrics["subgroup"] == on_day_three(contrast)) & ~metrics["model"].isin(result.card.outside)]
        late = metrics[metrics["subgroup"] == subgroup_of(contrast)]
        hours = [result.card.given_at.get(model, result.test_hour) for model in late["model"]]
        found += [early.assign(contrast=contrast, hours=DAY_THREE), late.assign(contrast=contrast, hours=hours)]
    return pd.concat(found, ignore_index=True)


def by_hour(curves: pd.DataFrame, cohort: str) -> dict[str, pd.DataFrame]:
    """Returns for each contrast the AUROC, with models as rows and hours as columns (fig. 4)."""
    rows = in_cohort(curves[["model", "hours", "part", "cohort", "group", "target", "prediction"]], cohort)
    return {
        name: auroc_by(own, ["model", "hours"]).unstack(sort=False).sort_index(axis=1)
        for name, own in contrasts(rows).items()
    }


def in_age_groups(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds `ages`, the middle of a two-year group, and keeps the groups that are large enough."""
    rows = rows.dropna(subset="age").assign(ages=lambda it: (it["age"] // AGE_STEP * AGE_STEP + 1).astype(int))
    return rows.groupby("ages").filter(has_enough)


def by_age(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns one contrast's AUROC, with models as rows and two-year age groups as columns (table 4, fig. 5)."""
    if (rows := in_age_groups(rows)).empty:
        return pd.DataFrame()
    return auroc_by(rows, ["model", "ages"]).unstack(sort=False).sort_index(axis=1).dropna(axis=1, how="all")


def with_mean(by_age: pd.DataFrame) -> pd.DataFrame:
    """Adds the mean over the age groups that every row has, since AUROC rises with age."""
    return by_age.assign(Mean=by_age.dropna(axis=1).mean(axis=1))


class Panel(NamedTuple):
    """The embryologists' AUROCs in each column of table 4, and their test against a model's."""

    mean: pd.Series
    deviation: pd.Series  # over n, as the paper prints it
    p_value: pd.Series


def panel(embryologists: pd.DataFrame, model: pd.Series) -> Panel:
    """Runs table 4's test in each column: a one-sample t-test of the embryologists' AUROCs against the model's."""
    statistic = (embryologists.mean() - model) / embryologists.sem().where(lambda error: error > 1e-12)
    p_value = pd.Series(2 * stats.t.sf(statistic.abs(), embryologists.count() - 1), statistic.index)
    return Panel(embryologists.mean(), embryologists.std(ddof=0), p_value)


def operating_points(tested: pd.DataFrame, validation: pd.DataFrame | None = None) -> pd.DataFrame:
    """Applies eq. 8's threshold to each model.

    The threshold comes from its validation rows. Where those lack a class it is the best for the tested rows
    themselves, as the paper takes its embryologists' working points, and the point is `flattered`.
    """
    validation, points = tested.head(0) if validation is None else validation, {}
    for model, own in tested.groupby("model", sort=False):
        target, score = own[["target", "prediction"]].to_numpy().T
        known = validation[validation["model"] == model]
        threshold = statistics.best_threshold(known["target"].to_numpy(), known["prediction"].to_numpy())
        if flattered := bool(np.isnan(threshold)):
            threshold = statistics.best_threshold(target, score)
        if not np.isnan(threshold):
            points[model] = (*statistics.operating_point(target, score, threshold), flattered)
    return pd.DataFrame(points.values(), list(points), [*statistics.OperatingPoint._fields, "flattered"])
