"""From one task's predictions to its tables of metrics and comparisons."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.kinds import REPORTINGS
from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats import cycles, statistics
from embryoflow.components.evaluate.stats.bootstrap import Bootstrap, Estimates
from embryoflow.components.evaluate.stats.choice import chosen_model, chosen_round
from embryoflow.components.evaluate.stats.cohorts import (
    ALL,
    WITHIN,
    Subgroup,
    cohorts,
    day_three_rows,
    day_three_subgroups,
    subgroups,
)
from embryoflow.components.evaluate.stats.comparisons import COMPARISON_COLUMNS, Row, compare_models, with_holm
from embryoflow.components.evaluate.stats.contenders import Contenders, keyed
from embryoflow.components.evaluate.stats.divisions import varying
from embryoflow.components.evaluate.stats.result import METRIC_COLUMNS, THRESHOLD, Result
from embryoflow.shared.evaluation.average import AVERAGE, fold_average
from embryoflow.shared.evaluation.metrics import Metric
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.patients.parts import VALIDATION

FLATTERED = "with no validation rows, the baseline learned from these samples, which flatters it"


def _classes(predictions: pd.DataFrame, card: ReportedTask) -> tuple[float, float]:
    """Returns the first and the last class. Where none is named, a model's whole-number answers are classes too."""
    if card.stages:
        return 0, len(card.stages) - 1
    is_whole = (predictions["prediction"] % 1 == 0).groupby(predictions["model"].to_numpy()).transform("all")
    known = np.r_[predictions["target"], predictions["prediction"][is_whole.to_numpy()]]
    return np.nanmin(known), np.nanmax(known)


def _thresholds(validation: pd.DataFrame, reporting: Reporting) -> dict[tuple[str, int], float]:
    if reporting.threshold is None:
        return {}
    return {
        key: statistics.best_threshold(
            rows["target"].to_numpy(float), rows["prediction"].to_numpy(float), reporting.threshold
        )
        for key, rows in validation.groupby(["model", "fold"])[["target", "prediction"]]
    }


def _metric_rows(table: pd.DataFrame, estimates: Estimates, metrics: Mapping[str, Metric]) -> Iterator[Row]:
    counts = table[table["fold"] == AVERAGE].groupby("model")["target"].agg(["size", "sum"]).to_dict()
    for metric, by_model in estimates.items():
        for model, estimate in by_model.items():
            low, high = estimate.interval()
            yield {
                "model": model,
                "metric": metric,
                "value": estimate.value,
                "low": low,
                "high": high,
                "fold_mean": estimate.folds.mean(),
                "sem": statistics.sem(estimate.folds),
                "n": counts["size"][model],
                "events": counts["sum"][model],
                "note": f"undefined: {metrics[metric].undefined}" if np.isnan(estimate.value) else estimate.withheld,
            }


def _validation_rows(validation: pd.DataFrame, bootstrap: Bootstrap, reporting: Reporting) -> Iterator[Row]:
    """Yields the folds' mean, since no validation sample was scored by them all, and the exported threshold."""
    headline = {reporting.headline: reporting.metrics[reporting.headline]}
    for row in _metric_rows(validation, bootstrap.estimate(validation, headline), headline):
        row |= {"cohort": VALIDATION, "subgroup": ALL}
        yield row | {"value": row["fold_mean"], "note": "undefined in a fold" if pd.isna(row["fold_mean"]) else ""}
        if np.isfinite(threshold := bootstrap.thresholds.get((str(row["model"]), AVERAGE), np.nan)):
            yield row | {"metric": THRESHOLD, "value": threshold, "note": "", "sem": np.nan, "fold_mean": np.nan}


def _of_subgroup(
    subgroup: Subgroup, bootstrap: Bootstrap, reporting: Reporting, references: list[str]
) -> tuple[list[Row], list[Row]]:
    metrics = {name: reporting.metrics[name] for name in subgroup.metrics}
    estimates = bootstrap.estimate(subgroup.rows, metrics)
    compared = metrics if subgroup.name == ALL else dict(list(metrics.items())[:1])
    pairs = compare_models(subgroup.rows, estimates, bootstrap, compared, references)
    return list(_metric_rows(subgroup.rows, estimates, metrics)), pairs


def _of_cohort(
    rows: pd.DataFrame, day_three: Iterable[Subgroup], contenders: Contenders, card: ReportedTask, bootstrap: Bootstrap
) -> Iterator[tuple[str, list[Row], list[Row]]]:
    """Yields each subgroup's name, metrics and comparisons."""
    reporting, baselines = REPORTINGS[card.kind], contenders.baselines
    divisions = varying(contenders.divisions, reporting.headline_rows(rows))
    idle = [it.baseline for it in contenders.divisions if it not in divisions and it.baseline in baselines]
    rows = rows[~rows["model"].isin(idle)]
    for subgroup in (*subgroups(rows, reporting, divisions, contenders.candidates), *day_three):
        references = baselines if subgroup.name in (ALL, WITHIN) else [*baselines, *card.outside]
        if len(subgroup.rows):
            yield subgroup.name, *_of_subgroup(subgroup, bootstrap, reporting, references)
    if reporting.clinical and len(own := reporting.headline_rows(rows[~rows["model"].isin(baselines[1:])])):
        yield ALL, list(_metric_rows(own, bootstrap.estimate(own, reporting.clinical), reporting.clinical)), []
    if reporting.ranks_cycles:
        yield ALL, list(cycles.metric_rows(rows[~rows["model"].isin(baselines)], reporting, bootstrap.resamples)), []


def _finished(table: pd.DataFrame, flattered: pd.Series, reporting: Reporting) -> pd.DataFrame:
    """Takes the intervals from the flattered rows, and the events from a task that has none."""
    events = table["events"].astype(float) * (1 if reporting.has_events else np.nan)
    table = table.astype({"low": float, "high": float, "note": object}).assign(events=events.astype("Int64"))
    table.loc[flattered & table["low"].notna(), ["low", "high", "note"]] = np.nan, np.nan, FLATTERED
    return table


def evaluate_task(
    task: str, card: ReportedTask, predictions: pd.DataFrame, resamples: int, curves: pd.DataFrame | None = None
) -> Result:
    reporting = REPORTINGS[card.kind]
    contenders = Contenders.of(predictions, card, reporting)
    table = pd.concat([contenders.averaged, contenders.folds], ignore_index=True)
    validation = reporting.headline_rows(table[table["part"] == VALIDATION])
    bootstrap = Bootstrap(resamples, _thresholds(validation, reporting), _classes(predictions, card))
    once = replace(bootstrap, resamples=0)
    if card.exportable:
        chosen: str | None = chosen_round(predictions, card.exportable)
    else:
        chosen = chosen_model(validation, contenders.candidates, once, reporting.metrics[reporting.headline])

    curves = None if curves is None else fold_average(keyed(curves), by_hour=True)
    day_three = keyed(day_three_rows(card, contenders.averaged, curves))
    metric_rows: list[Row] = []
    pair_rows: list[Row] = []
    for cohort, rows in cohorts(table):
        for name, figures, pairs in _of_cohort(
            rows, day_three_subgroups(day_three, cohort), contenders, card, bootstrap
        ):
            metric_rows += [row | {"cohort": cohort, "subgroup": name} for row in figures]
            pair_rows += [row | {"cohort": cohort, "subgroup": name} for row in pairs]
    metric_rows += _validation_rows(validation, once, reporting) if len(validation) else []

    metrics = pd.DataFrame(metric_rows, columns=METRIC_COLUMNS).assign(task=task)
    metrics = _finished(metrics, metrics["model"].isin(contenders.flattered), reporting)
    compared = with_holm(pd.DataFrame(pair_rows, columns=COMPARISON_COLUMNS), contenders.baselines, chosen)
    compared = _finished(compared.assign(task=task), compared["model_b"].isin(contenders.flattered), reporting)
    return Result(task, card, contenders, metrics, compared, chosen, curves)
