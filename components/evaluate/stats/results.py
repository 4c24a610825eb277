"""From one task's predictions to its tables of metrics and comparisons."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.kinds import REPORTINGS
from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats import cycles, statistics
from embryoflow.components.evaluate.stats.bootstrap import Bootstrap, Estimates
from embryoflow.components.evaluate.stats.cohorts import (
    ALL,
    SAMPLE,
    WITHIN,
    Subgroup,
    cohorts,
    day_three_rows,
    day_three_subgroups,
    scored_by_all,
    subgroups,
)
from embryoflow.components.evaluate.stats.comparisons import COMPARISON_COLUMNS, Row, compare_models, with_holm
from embryoflow.components.evaluate.stats.divisions import Division, divided, varying
from embryoflow.components.evaluate.stats.result import METRIC_COLUMNS, THRESHOLD, Result
from embryoflow.shared.data import tables
from embryoflow.shared.evaluation.average import AVERAGE, fold_average
from embryoflow.shared.evaluation.choice import auroc_of, choose, pooled_over_folds
from embryoflow.shared.evaluation.metrics import Metric
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.patients.parts import VALIDATION

FLATTERED = "with no validation rows, the baseline learned from these samples, which flatters it"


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


def _chosen_model(validation: pd.DataFrame, bootstrap: Bootstrap, reporting: Reporting) -> str | None:
    """Returns the model whose folds are best on the validation samples that all models scored."""
    if (shared := scored_by_all(validation, validation["model"].unique())).empty:
        return None
    metric = reporting.metrics[reporting.headline]
    means = pd.Series({model: it.folds.mean() for model, it in bootstrap.estimate(shared, {"": metric})[""].items()})
    return None if means.isna().all() else str(means.idxmax() if metric.higher_is_better else means.idxmin())


def _baselines(averaged: pd.DataFrame, reporting: Reporting, divisions: list[Division]) -> dict[str, pd.DataFrame]:
    """Returns those that the predictions lack. They learn from the validation rows, or else from the tested ones."""
    samples = averaged.drop_duplicates("key").assign(probabilities=None)
    known = samples.dropna(subset="target")
    if (known["part"] == VALIDATION).any():
        known = known[known["part"] == VALIDATION]
    found = {name: fit(samples, known) for name, fit in reporting.baselines.items()}
    for division in divisions if reporting.from_number else ():
        found[division.baseline] = division.predict(samples, known, reporting)
    given = set(averaged["model"].unique())
    return {name: rows.assign(model=name) for name, rows in found.items() if name not in given and len(rows)}


def _thresholds(validation: pd.DataFrame, reporting: Reporting) -> dict[tuple[str, int], float]:
    if reporting.threshold is None:
        return {}
    return {
        key: statistics.best_threshold(
            rows["target"].to_numpy(float), rows["prediction"].to_numpy(float), reporting.threshold
        )
        for key, rows in validation.groupby(["model", "fold"])[["target", "prediction"]]
    }


def _metric_rows(table: pd.DataFrame, estimates: Estimates, metrics: dict[str, Metric]) -> Iterator[Row]:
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
    known = {**reporting.metrics, **reporting.clinical}
    estimates = bootstrap.estimate(subgroup.rows, {name: known[name] for name in subgroup.metrics})
    compared = reporting.metrics if subgroup.name == ALL else {name: known[name] for name in subgroup.metrics[:1]}
    pairs = compare_models(subgroup.rows, estimates, bootstrap, compared, references)
    return list(_metric_rows(subgroup.rows, estimates, known)), pairs


def _without_intervals(table: pd.DataFrame, flattered: pd.Series) -> pd.DataFrame:
    table = table.astype({"low": float, "high": float, "note": object})
    table.loc[flattered & table["low"].notna(), ["low", "high", "note"]] = np.nan, np.nan, FLATTERED
    return table


def _with_events(table: pd.DataFrame, reporting: Reporting) -> pd.DataFrame:
    return table.assign(events=(table["events"] if reporting.has_events else table["events"] * np.nan).astype("Int64"))


def _prepared(predictions: pd.DataFrame) -> pd.DataFrame:
    """Numbers the samples in `key`, and adds the columns that format 1 lacks."""
    predictions = predictions.reindex(columns=predictions.columns.union(tables.PREDICTIONS.names, sort=False))
    return predictions.assign(key=predictions.groupby(SAMPLE, dropna=False).ngroup())


def evaluate_task(
    task: str, card: ReportedTask, predictions: pd.DataFrame, resamples: int, curves: pd.DataFrame | None = None
) -> Result:
    reporting = REPORTINGS[card.kind]
    predictions, divisions = divided(_prepared(predictions))
    averaged = fold_average(predictions, reporting.decide)
    added = _baselines(averaged, reporting, divisions)
    given = [name for name in averaged["model"].unique() if name in (*reporting.baseline_names, *card.without_picture)]
    given = given if len(given) < averaged["model"].nunique() else []  # with no other model, they are the models
    is_given = averaged["model"].isin(given)
    averaged = pd.concat([averaged[~is_given], *added.values(), averaged[is_given]], ignore_index=True)
    baselines = [*added, *given]
    references = [*baselines, *card.outside]
    own = [model for model in averaged["model"].unique() if model not in references]
    has_folds = predictions.groupby("model")["fold"].transform("nunique") > 1
    table = pd.concat([averaged, predictions[has_folds]], ignore_index=True)

    validation = reporting.headline_rows(table[table["part"] == VALIDATION])
    classes = (0, len(card.stages) - 1) if card.stages else (table["target"].min(), table["target"].max())
    thresholds = _thresholds(validation, reporting)
    bootstrap, once = Bootstrap(resamples, thresholds, classes), Bootstrap(0, thresholds, classes)
    if card.exportable:
        chosen: str | None = chosen_round(predictions, card.exportable)
    else:
        chosen = _chosen_model(validation[validation["model"].isin(own)], once, reporting)

    curves = None if curves is None else fold_average(_prepared(curves), by_hour=True)
    day_three = _prepared(day_three_rows(card, averaged, curves))
    metrics: list[Row] = []
    pairs: list[Row] = []
    for cohort, rows in cohorts(table):
        present = varying(divisions, reporting.headline_rows(rows))
        rows = rows[
            ~rows["model"].isin([it.baseline for it in divisions if it not in present and it.baseline in added])
        ]
        for subgroup in (*subgroups(rows, reporting, present, own), *day_three_subgroups(day_three, cohort)):
            if len(subgroup.rows):
                found = _of_subgroup(
                    subgroup, bootstrap, reporting, baselines if subgroup.name in (ALL, WITHIN) else references
                )
                metrics += [row | {"cohort": cohort, "subgroup": subgroup.name} for row in found[0]]
                pairs += [row | {"cohort": cohort, "subgroup": subgroup.name} for row in found[1]]
        if reporting.ranks_cycles:
            of_cycles = cycles.metric_rows(rows[~rows["model"].isin(baselines)], reporting, resamples)
            metrics += [row | {"cohort": cohort, "subgroup": ALL} for row in of_cycles]
    metrics += _validation_rows(validation, once, reporting) if len(validation) else []

    flattered = [] if len(validation) else [name for name, rows in added.items() if rows["prediction"].nunique() > 1]
    figures = pd.DataFrame(metrics, columns=METRIC_COLUMNS).assign(task=task)
    figures = _without_intervals(figures, figures["model"].isin(flattered))
    compared = with_holm(pd.DataFrame(pairs, columns=COMPARISON_COLUMNS).assign(task=task), baselines, chosen)
    compared = _without_intervals(compared, compared["model_b"].isin(flattered))
    figures, compared = _with_events(figures, reporting), _with_events(compared, reporting)
    return Result(task, card, averaged, figures, compared, baselines, divisions, chosen, curves)
