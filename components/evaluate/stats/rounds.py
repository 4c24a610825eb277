"""Erlich et al.'s tables and curves, for the ranking rounds."""

import numpy as np
import pandas as pd
from scipy import stats

from embryoflow.components.evaluate.stats import statistics
from embryoflow.components.evaluate.stats.cohorts import first_cohort, kidp_against
from embryoflow.components.evaluate.stats.results import Result
from embryoflow.shared.evaluation.metrics import Rows, auroc
from embryoflow.shared.patients.parts import VALIDATION

MAIN_CONTRAST = "KIDp v KIDn"
DAY_THREE = 72
AGE_STEP = 2  # the paper's groups are centred on odd ages


def mean_auroc(rows: pd.DataFrame, by: list[str]) -> pd.Series:
    """Returns the mean over the folds for each combination of `by`, or NaN with one class only."""

    def of(own: pd.DataFrame) -> float:
        answers = Rows(own["target"].to_numpy(float), own["prediction"].to_numpy(float), np.zeros(len(own), int))
        with np.errstate(invalid="ignore", divide="ignore"):
            return auroc(answers, np.ones((1, 1)))[0]

    return rows.groupby([*by, "fold"], sort=False)[["target", "prediction"]].apply(of).groupby(by, sort=False).mean()


def by_hour(curves: pd.DataFrame) -> pd.Series:
    """Returns AUROC by contrast, model and hour (table 3, fig. 4)."""
    rows = first_cohort(curves)
    contrasts = {MAIN_CONTRAST: rows.dropna(subset="target"), **dict(kidp_against(rows))}
    return pd.concat(
        {name: mean_auroc(own, ["model", "hours"]) for name, own in contrasts.items() if len(own)}, names=["contrast"]
    )


def by_age(result: Result) -> pd.DataFrame:
    """Returns KIDp v KIDn AUROC, with models as rows and two-year age groups as columns (table 4, fig. 5)."""
    rows = first_cohort(result.predictions).dropna(subset=["target", "age"])
    rows = rows[rows["model"].isin(result.models)].assign(
        ages=lambda it: (it["age"] // AGE_STEP * AGE_STEP + 1).astype(int)
    )
    if rows.empty:
        return pd.DataFrame()
    return mean_auroc(rows, ["model", "ages"]).unstack(sort=False).sort_index(axis=1).dropna(axis=1, how="all")


def t_tests(aurocs: pd.DataFrame, model: str) -> pd.Series:
    """Runs table 4's unpaired t-test of one model against each other, over the age groups."""

    def against(other: pd.Series) -> float:
        samples = aurocs.loc[model].dropna(), other.dropna()
        if min(map(len, samples)) < 2 or all(values.nunique() == 1 for values in samples):
            return np.nan
        summaries = [figure for values in samples for figure in (values.mean(), values.std(), len(values))]
        return float(stats.ttest_ind_from_stats(*summaries).pvalue)

    return aurocs.drop(model).apply(against, axis=1, result_type="reduce")


def operating_points(result: Result) -> pd.DataFrame:
    """Applies eq. 8's threshold, from each model's first validation fold, to the test patients."""
    rows = result.predictions.dropna(subset="target")
    points = {}
    for model in result.models:
        own = rows[rows["model"] == model]
        own = own[own["fold"] == own["fold"].min()]
        validation = own[own["part"] == VALIDATION]
        threshold = statistics.best_threshold(validation["target"].to_numpy(), validation["prediction"].to_numpy())
        if not np.isnan(threshold) and len(validation) < len(own):
            test = first_cohort(own)
            points[model] = statistics.operating_point(
                test["target"].to_numpy(), test["prediction"].to_numpy(), threshold
            )
    return pd.DataFrame(points.values(), list(points), statistics.OperatingPoint._fields)
