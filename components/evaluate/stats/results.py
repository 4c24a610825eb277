"""From one task's predictions to its tables of metrics and comparisons."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.kinds import REPORTINGS
from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats import cycles, statistics
from embryoflow.components.evaluate.stats.bootstrap import Bootstrap, Estimates
from embryoflow.components.evaluate.stats.cohorts import (
    ALL,
    SAMPLE,
    cohorts,
    day_three_rows,
    day_three_subgroups,
    subgroups,
)
from embryoflow.components.evaluate.stats.comparisons import COMPARISON_COLUMNS, Row, compare_models
from embryoflow.shared.evaluation.choice import auroc_of, choose, pooled_over_folds
from embryoflow.shared.evaluation.metrics import Metric
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.patients.parts import VALIDATION

METRIC_COLUMNS = ["task", "model", "cohort", "subgroup", "metric", "value", "sem", "low", "high", "n", "note"]


@dataclass(frozen=True)
class Result:
    task: str
    card: ReportedTask
    predictions: pd.DataFrame  # the baselines' too
    metrics: pd.DataFrame
    comparisons: pd.DataFrame
    curves: pd.DataFrame | None = None  # the rounds' predictions by hour

    @property
    def reporting(self) -> Reporting:
        return REPORTINGS[self.card.kind]

    @property
    def headline(self) -> str:
        return next(iter(self.reporting.metrics))

    @property
    def headline_metric(self) -> Metric:
        return self.reporting.metrics[self.headline]

    @property
    def baselines(self) -> list[str]:
        return self.reporting.baseline_names

    @property
    def models(self) -> list[str]:
        return [model for model in self.predictions["model"].unique() if model not in self.baselines]

    @property
    def test_hour(self) -> float:
        """The hour of the rounds' predictions, or NaN if they do not say."""
        return float(self.predictions["hours"].max())

    def pairs(self, cohort: str, subgroup: str | None = ALL) -> pd.DataFrame:
        """Returns the comparisons in the headline metric, of one subgroup or with None of every one."""
        rows = self.comparisons.query("cohort == @cohort and metric == @self.headline")
        return rows if subgroup is None else rows[rows["subgroup"] == subgroup]

    def best(self, values: pd.Series) -> str:
        return str(values.idxmax() if self.headline_metric.higher_is_better else values.idxmin())

    def overall(self, cohort: str) -> pd.DataFrame:
        """Returns the headline metric by model."""
        rows = self.metrics.query("cohort == @cohort and subgroup == @ALL")
        return rows[rows["metric"] == self.headline].set_index("model")

    def chosen(self) -> str | None:
        """Returns the model that is best on the validation folds. The test set has no say."""
        if self.card.exportable:
            return chosen_round(self.predictions, self.card.exportable)
        values = self.overall(VALIDATION)["value"].drop([*self.baselines, *self.card.outside], errors="ignore").dropna()
        return None if values.empty else self.best(values)


def chosen_round(predictions: pd.DataFrame, preference: dict[str, int]) -> str:
    """Returns the most preferred model among those within a standard error of the best on validation."""
    preference = {model: preference[model] for model in predictions["model"].unique() if model in preference}
    rows = predictions[(predictions["part"] == VALIDATION) & predictions["model"].isin(preference)]
    scores = rows.dropna(subset="target").pivot(
        index=["fold", "embryo", "target"], columns="model", values="prediction"
    )
    positive, ranks = pooled_over_folds(scores.reindex(columns=list(preference)))
    order = sorted(preference, key=lambda model: (-preference[model], -auroc_of(positive, ranks[model])))
    return choose(positive, {model: ranks[model] for model in order}, errors=1)


def with_baselines(predictions: pd.DataFrame, reporting: Reporting) -> pd.DataFrame:
    """Adds the baselines' predictions. They learn from the validation rows, or else from the test rows themselves."""
    samples = predictions.drop_duplicates(SAMPLE).assign(fold=0, probabilities=None)
    known = samples.dropna(subset="target")
    if (known["part"] == VALIDATION).any():
        known = known[known["part"] == VALIDATION]
    present = set(predictions["model"].unique())
    added = [fit(samples, known).assign(model=name) for name, fit in reporting.baselines.items() if name not in present]
    given = predictions["model"].isin(reporting.baseline_names)
    return pd.concat([predictions[~given], predictions[given], *added], ignore_index=True)


def _metric_rows(table: pd.DataFrame, estimates: Estimates, reporting: Reporting) -> Iterator[Row]:
    samples = table.drop_duplicates(["model", *SAMPLE]).groupby("model")["patient"].agg(["size", "nunique"])
    for metric, by_model in estimates.items():
        for model, estimate in by_model.items():
            count, patients = samples.loc[model]
            low, high = statistics.interval(estimate.resampled, patients)
            notes = {
                "one fold, so no SEM": len(estimate.folds) == 1 and model not in reporting.baseline_names,
                "too few patients for an interval": np.isnan(low) and len(estimate.resampled) > 0,
            }
            note = "; ".join(text for text, applies in notes.items() if applies)
            if np.isnan(estimate.value):
                note = f"undefined: {reporting.metrics[metric].undefined}"
            figures = {"value": estimate.value, "sem": statistics.sem(estimate.folds), "low": low, "high": high}
            yield {"model": model, "metric": metric, "n": count, "note": note} | figures


def _cycle_rows(rows: pd.DataFrame, reporting: Reporting) -> Iterator[Row]:
    """Yields the figures within cycles, over all scored embryos, since order needs no label to be stable."""
    for model, own in rows[~rows["model"].isin(reporting.baseline_names)].groupby("model", sort=False):
        if own["cycle"].notna().any() and not own.duplicated(["fold", "embryo"]).any():
            own = own.assign(prediction=reporting.order(own))
            share, pairs = cycles.concordance(own)
            note = "" if pairs else "undefined: no cycle has two embryos with different targets"
            yield {"model": model, "metric": "concordance", "value": share, "n": pairs, "note": note}
            stability = cycles.kendall_w(own)
            note = "undefined: it needs two folds, and a cycle of two embryos" if np.isnan(stability) else ""
            yield {"model": model, "metric": "kendall_w", "value": stability, "n": own["cycle"].nunique(), "note": note}


def evaluate_task(
    task: str, card: ReportedTask, predictions: pd.DataFrame, resamples: int, curves: pd.DataFrame | None = None
) -> Result:
    reporting = REPORTINGS[card.kind]
    predictions = with_baselines(predictions, reporting)
    validation = reporting.headline_rows(predictions[predictions["part"] == VALIDATION])
    headline = dict([next(iter(reporting.metrics.items()))])
    thresholds = {
        key: statistics.best_threshold(rows["target"].to_numpy(), rows["prediction"].to_numpy(), by="f1")
        for key, rows in (validation.groupby(["model", "fold"]) if "f1" in reporting.metrics else ())
    }
    classes = (0, len(card.stages) - 1) if card.stages else (predictions["target"].min(), predictions["target"].max())
    bootstrap = Bootstrap(resamples, thresholds, classes)
    metrics: list[Row] = []
    comparisons = []
    day_three, floors = day_three_rows(card, predictions, curves), reporting.baseline_names
    for cohort, rows in cohorts(predictions):
        for subgroup, table, every_metric in (*subgroups(rows, reporting), *day_three_subgroups(day_three, cohort)):
            if table.empty:
                continue
            estimates = bootstrap.estimate(table, reporting.metrics if every_metric else headline)
            where = {"cohort": cohort, "subgroup": subgroup}
            metrics += [row | where for row in _metric_rows(table, estimates, reporting)]
            if subgroup == ALL:
                pairs = compare_models(table, estimates, bootstrap, reporting.metrics, floors)
            else:
                pairs = compare_models(table, estimates, bootstrap, headline, [*floors, *card.outside])
            comparisons.append(pairs.assign(task=task, **where))
        if reporting.ranks_cycles:
            metrics += [row | {"cohort": cohort, "subgroup": ALL} for row in _cycle_rows(rows, reporting)]
    if len(validation):
        estimates = Bootstrap(0, thresholds, classes).estimate(validation, headline)
        where = {"cohort": VALIDATION, "subgroup": ALL}
        metrics += [row | where for row in _metric_rows(validation, estimates, reporting)]
    table = pd.DataFrame(metrics, columns=METRIC_COLUMNS).assign(task=task)
    compared = pd.concat(comparisons or [pd.DataFrame(columns=COMPARISON_COLUMNS)], ignore_index=True)
    return Result(task, card, predictions, table, compared, curves)
