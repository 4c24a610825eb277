"""From one task's predictions to its tables of metrics and comparisons."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats import cycles, statistics
from embryoflow.components.evaluate.stats.bootstrap import Bootstrap, Estimate
from embryoflow.components.evaluate.stats.cohorts import ALL, cohorts, headline_rows, subgroups
from embryoflow.shared.evaluation.baselines import BASELINES, SAMPLE, floors
from embryoflow.shared.evaluation.metrics import METRICS, METRICS_OF
from embryoflow.shared.patients.parts import VALIDATION

METRIC_COLUMNS = ["task", "model", "cohort", "subgroup", "metric", "value", "sem", "low", "high", "n", "note"]
COMPARISON_COLUMNS = [
    *("task", "cohort", "metric", "model_a", "model_b", "difference", "low", "high"),
    *("p_bootstrap", "p_anova", "p_tukey", "p_delong", "n", "note"),
]
IN_COMMON = "compared on the samples that both scored"
Row = dict[str, object]


@dataclass(frozen=True)
class Result:
    task: str
    card: ReportedTask
    predictions: pd.DataFrame  # the floors' too
    metrics: pd.DataFrame
    comparisons: pd.DataFrame

    @property
    def headline(self) -> str:
        return METRICS_OF[self.card.kind][0]

    @property
    def models(self) -> list[str]:
        return [model for model in self.predictions["model"].unique() if model not in BASELINES]

    def overall(self, cohort: str) -> pd.DataFrame:
        """The headline metric by model."""
        rows = self.metrics.query("cohort == @cohort and subgroup == @ALL")
        return rows[rows["metric"] == self.headline].set_index("model")

    def chosen(self) -> str | None:
        """The model that is best on the validation folds. The test set has no say."""
        values = self.overall(VALIDATION)["value"].drop([*BASELINES, *self.card.outside], errors="ignore").dropna()
        return None if values.empty else values.idxmax() if METRICS[self.headline].higher_is_better else values.idxmin()


def _metric_rows(table: pd.DataFrame, estimates: dict[str, dict[str, Estimate]]) -> Iterator[Row]:
    samples = table.drop_duplicates(["model", *SAMPLE]).groupby("model")["patient"].agg(["size", "nunique"])
    for metric, by_model in estimates.items():
        for model, estimate in by_model.items():
            count, patients = samples.loc[model]
            low, high = statistics.interval(estimate.resampled, patients)
            notes = {
                "one fold, so no SEM": len(estimate.folds) == 1 and model not in BASELINES,
                "too few patients for an interval": np.isnan(low) and len(estimate.resampled) > 0,
            }
            note = "; ".join(text for text, applies in notes.items() if applies)
            if np.isnan(estimate.value):
                note = f"undefined: {METRICS[metric].undefined}"
            figures = {"value": estimate.value, "sem": statistics.sem(estimate.folds), "low": low, "high": high}
            yield {"model": model, "metric": metric, "n": count, "note": note} | figures


def _cycle_rows(rows: pd.DataFrame) -> Iterator[Row]:
    """Over all scored embryos, since order needs no label to be stable."""
    for model, own in rows[~rows["model"].isin(BASELINES)].groupby("model", sort=False):
        if own["cycle"].notna().any() and not own.duplicated(["fold", "embryo"]).any():
            share, pairs = cycles.concordance(own)
            note = "" if pairs else "undefined: no cycle has two embryos with different targets"
            yield {"model": model, "metric": "concordance", "value": share, "n": pairs, "note": note}
            stability = cycles.kendall_w(own)
            note = "undefined: it needs two folds, and a cycle of two embryos" if np.isnan(stability) else ""
            yield {
                "model": model,
                "metric": "kendall_w",
                "value": stability,
                "n": own["cycle"].nunique(),
                "note": note,
            }


def _fold_tests(by_model: dict[str, Estimate]) -> dict[tuple[str, str], Row]:
    """FEMI's tests, among the models that have folds."""
    folds = {model: it.folds for model, it in by_model.items() if len(it.folds) > 1 and np.isfinite(it.value)}
    anova, tukey = statistics.anova_and_tukey(list(folds.values()))
    return {(a, b): {"p_anova": anova, "p_tukey": tukey[i, j]} for (i, a), (j, b) in combinations(enumerate(folds), 2)}


def _comparisons(table: pd.DataFrame, estimates: dict[str, dict[str, Estimate]], bootstrap: Bootstrap) -> pd.DataFrame:
    """Each pair of models on the samples that both scored, with Holm's correction over a metric's pairs."""
    table = table.assign(key=table.groupby(SAMPLE, dropna=False).ngroup())
    samples = table.drop_duplicates("key").set_index("key").sort_index()
    averaged = table.groupby(["key", "model"])["prediction"].mean().unstack()
    fold_tests, rows = {metric: _fold_tests(by_model) for metric, by_model in estimates.items()}, []
    on_subset = {np.ones(len(samples), bool).tobytes(): estimates}
    for a, b in combinations(table["model"].unique(), 2):
        both = averaged[[a, b]].notna().all(axis=1).to_numpy()
        if a in BASELINES or not both.any():
            continue
        if both.tobytes() not in on_subset:
            on_subset[both.tobytes()] = bootstrap.estimate(table[both[table["key"]]], list(estimates))
        patients = samples["patient"][both].nunique()
        for metric, by_model in on_subset[both.tobytes()].items():
            difference = by_model[a].value - by_model[b].value
            resampled = by_model[a].resampled - by_model[b].resampled
            row: Row = {"metric": metric, "model_a": a, "model_b": b, "difference": difference, "n": both.sum()}
            row["low"], row["high"] = statistics.interval(resampled, patients)
            row["p_bootstrap"] = statistics.p_value(difference, resampled, patients)
            if metric == "auroc":
                row["p_delong"] = statistics.delong(
                    samples["target"].to_numpy()[both], *averaged[[a, b]].to_numpy()[both].T
                )
            same_samples = (averaged[a].notna() == averaged[b].notna()).all()
            rows.append(row | (fold_tests[metric].get((a, b), {}) if same_samples else {"note": IN_COMMON}))
    comparisons = pd.DataFrame(rows, columns=COMPARISON_COLUMNS).astype({"p_bootstrap": float})
    comparisons["p_bootstrap"] = comparisons.groupby("metric")["p_bootstrap"].transform(
        lambda p: statistics.holm(p.to_numpy())
    )
    return comparisons


def evaluate_task(task: str, card: ReportedTask, predictions: pd.DataFrame, resamples: int) -> Result:
    predictions = pd.concat([predictions, floors(predictions, card.kind)], ignore_index=True)
    validation, names = headline_rows(predictions[predictions["part"] == VALIDATION]), METRICS_OF[card.kind]
    thresholds = {
        key: statistics.best_threshold(rows["target"].to_numpy(), rows["prediction"].to_numpy(), by="f1")
        for key, rows in (validation.groupby(["model", "fold"]) if "f1" in names else ())
    }
    classes = (0, len(card.stages) - 1) if card.stages else (predictions["target"].min(), predictions["target"].max())
    bootstrap = Bootstrap(resamples, thresholds, classes)
    metrics: list[Row] = []
    comparisons = [pd.DataFrame(columns=COMPARISON_COLUMNS)]
    for cohort, rows in cohorts(predictions):
        for subgroup, table in subgroups(rows, card.kind):
            if table.empty:
                continue
            estimates = bootstrap.estimate(table, names if subgroup == ALL else names[:1])
            metrics += [row | {"cohort": cohort, "subgroup": subgroup} for row in _metric_rows(table, estimates)]
            if subgroup == ALL:
                comparisons.append(_comparisons(table, estimates, bootstrap).assign(task=task, cohort=cohort))
        if card.kind in ("binary", "regression", "rounds"):
            metrics += [row | {"cohort": cohort, "subgroup": ALL} for row in _cycle_rows(rows)]
    if len(validation):
        estimates = Bootstrap(0, thresholds, classes).estimate(validation, names[:1])
        metrics += [row | {"cohort": VALIDATION, "subgroup": ALL} for row in _metric_rows(validation, estimates)]
    table = pd.DataFrame(metrics, columns=METRIC_COLUMNS).assign(task=task)
    return Result(task, card, predictions, table, pd.concat(comparisons[len(comparisons) > 1 :], ignore_index=True))
