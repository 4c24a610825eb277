"""The tests between every two models, on one set of embryos."""

from collections import defaultdict
from collections.abc import Container, Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.stats import statistics
from embryoflow.components.evaluate.stats.bootstrap import Bootstrap, Estimate, Estimates
from embryoflow.components.evaluate.stats.cohorts import SAMPLE
from embryoflow.shared.evaluation.metrics import Metric

COMPARISON_COLUMNS = [
    *("task", "cohort", "subgroup", "metric", "model_a", "model_b", "difference", "low", "high"),
    *("p_bootstrap", "p_anova", "p_tukey", "p_delong", "n", "note"),
]
IN_COMMON = "compared on the samples that both scored"
Row = dict[str, object]
Pair = tuple[str, str]


def _fold_tests(by_model: dict[str, Estimate]) -> dict[Pair, Row]:
    """Runs FEMI's tests among the models that have folds."""
    folds = {model: it.folds for model, it in by_model.items() if len(it.folds) > 1 and np.isfinite(it.value)}
    anova, tukey = statistics.anova_and_tukey(list(folds.values()))
    return {(a, b): {"p_anova": anova, "p_tukey": tukey[i, j]} for (i, a), (j, b) in combinations(enumerate(folds), 2)}


def _paired_bootstrap(first: Estimate, second: Estimate, patients: int) -> Row:
    difference, resampled = first.value - second.value, first.resampled - second.resampled
    low, high = statistics.interval(resampled, patients)
    p_value = statistics.p_value(difference, resampled, patients)
    return {"difference": difference, "low": low, "high": high, "p_bootstrap": p_value}


def _estimates_in_common(
    table: pd.DataFrame, in_common: dict[Pair, np.ndarray], bootstrap: Bootstrap, metrics: Mapping[str, Metric]
) -> dict[Pair, Estimates]:
    """Estimates again the pairs that do not share every sample, once for all pairs that share the same ones."""
    alike = defaultdict(list)
    for pair, both in in_common.items():
        if not both.all():
            alike[both.tobytes()].append(pair)
    found: dict[Pair, Estimates] = {}
    for pairs in alike.values():
        wanted = in_common[pairs[0]][table["key"]] & table["model"].isin(set().union(*pairs))
        found |= dict.fromkeys(pairs, bootstrap.estimate(table[wanted], metrics))
    return found


def compare_models(
    table: pd.DataFrame,
    estimates: Estimates,
    bootstrap: Bootstrap,
    metrics: Mapping[str, Metric],
    references: Container[str],
) -> pd.DataFrame:
    """Compares each pair of models on the samples that both scored, with Holm's correction over a metric's pairs.

    `references` are compared with the other models, and not with each other.
    """
    table = table.assign(key=table.groupby(SAMPLE, dropna=False).ngroup())
    samples = table.drop_duplicates("key").set_index("key").sort_index()
    target, patient = samples["target"].to_numpy(), pd.factorize(samples["patient"])[0]
    by_sample = table.groupby(["key", "model"])["prediction"].mean().unstack()
    averaged = {model: by_sample[model].to_numpy() for model in table["model"].unique()}
    scored = {model: ~np.isnan(predictions) for model, predictions in averaged.items()}
    pairs = [(a, b) for a, b in combinations(scored, 2) if a not in references or b not in references]
    in_common = {(a, b): scored[a] & scored[b] for a, b in pairs}
    in_common = {pair: both for pair, both in in_common.items() if both.any()}
    on_fewer = _estimates_in_common(table, in_common, bootstrap, metrics)
    fold_tests, rows = {metric: _fold_tests(estimates[metric]) for metric in metrics}, []
    for (a, b), both in in_common.items():
        patients = len(np.unique(patient[both]))
        for metric in metrics:
            by_model = on_fewer.get((a, b), estimates)[metric]
            row: Row = {"metric": metric, "model_a": a, "model_b": b, "n": both.sum()}
            row |= _paired_bootstrap(by_model[a], by_model[b], patients)
            row |= fold_tests[metric].get((a, b), {}) if np.array_equal(scored[a], scored[b]) else {"note": IN_COMMON}
            if metric == "auroc":
                row["p_delong"] = statistics.delong(target[both], averaged[a][both], averaged[b][both])
            if pd.isna(row["difference"]):
                row["note"] = f"undefined: {metrics[metric].undefined}"
            rows.append(row)
    comparisons = pd.DataFrame(rows, columns=COMPARISON_COLUMNS).astype({"p_bootstrap": float})
    comparisons["p_bootstrap"] = comparisons.groupby("metric")["p_bootstrap"].transform(
        lambda p: statistics.holm(p.to_numpy())
    )
    return comparisons
