"""The tests between every two models, on one set of embryos."""

from collections import defaultdict
from collections.abc import Container, Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.stats import intervals, statistics
from embryoflow.components.evaluate.stats.bootstrap import Bootstrap, Estimates
from embryoflow.components.evaluate.stats.intervals import Estimate
from embryoflow.shared.evaluation.average import AVERAGE
from embryoflow.shared.evaluation.metrics import Metric

COMPARISON_COLUMNS = [
    *("task", "cohort", "subgroup", "metric", "model_a", "model_b", "difference", "low", "high"),
    *("p_bootstrap", "p_anova", "p_tukey", "p_delong", "n", "note", "events", "family", "value_a", "value_b"),
]
IN_COMMON = "compared on the samples that both scored"
Row = dict[str, object]
Pair = tuple[str, str]


def _fold_tests(by_model: dict[str, Estimate]) -> dict[Pair, Row]:
    """Runs FEMI's tests among the models that have folds."""
    folds = {model: it.folds for model, it in by_model.items() if len(it.folds) > 1 and np.isfinite(it.folds).all()}
    anova, tukey = statistics.anova_and_tukey(list(folds.values()))
    return {(a, b): {"p_anova": anova, "p_tukey": tukey[i, j]} for (i, a), (j, b) in combinations(enumerate(folds), 2)}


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
        wanted = in_common[pairs[0]][table["place"]] & table["model"].isin(set().union(*pairs))
        found |= dict.fromkeys(pairs, bootstrap.estimate(table[wanted], metrics))
    return found


def compare_models(
    table: pd.DataFrame,
    estimates: Estimates,
    bootstrap: Bootstrap,
    metrics: Mapping[str, Metric],
    references: Container[str],
) -> list[Row]:
    """Compares each pair of models on the samples that both scored, with no correction.

    `references` are compared with the other models, and not with each other.
    """
    table = table[table["fold"] == AVERAGE]
    place, keys = pd.factorize(table["key"])
    target, averaged = (
        np.empty(len(keys)),
        {model: np.full(len(keys), np.nan) for model in estimates[next(iter(metrics))]},
    )
    target[place] = table["target"]
    for model, own in table.groupby("model").indices.items():
        averaged[model][place[own]] = table["prediction"].to_numpy()[own]
    scored = {model: ~np.isnan(predictions) for model, predictions in averaged.items()}
    pairs = [(a, b) for a, b in combinations(scored, 2) if a not in references or b not in references]
    in_common = {(a, b): both for a, b in pairs if (both := scored[a] & scored[b]).any()}
    on_fewer = _estimates_in_common(table.assign(place=place), in_common, bootstrap, metrics)
    fold_tests, rows = {metric: _fold_tests(estimates[metric]) for metric in metrics}, []
    for (a, b), both in in_common.items():
        for metric in metrics:
            first, second = (on_fewer.get((a, b), estimates)[metric][model] for model in (a, b))
            row: Row = {"metric": metric, "model_a": a, "model_b": b, "n": both.sum(), "events": target[both].sum()}
            row |= intervals.difference(first, second)._asdict() | {"value_a": first.value, "value_b": second.value}
            row |= fold_tests[metric].get((a, b), {}) if np.array_equal(scored[a], scored[b]) else {"note": IN_COMMON}
            if pd.isna(row["difference"]):
                row["note"] = f"undefined: {metrics[metric].undefined}"
            elif withheld := first.withheld or second.withheld:
                row["note"] = withheld
            elif metric == "auroc" and "stratum" not in table:
                row["p_delong"] = statistics.delong(target[both], averaged[a][both], averaged[b][both])
            rows.append(row)
    return rows


def with_holm(comparisons: pd.DataFrame, baselines: list[str], chosen: str | None) -> pd.DataFrame:
    """Corrects `p_bootstrap` within families, each of which answers one question, and gives their sizes.

    The families are the models against one baseline, and the models against each other. A model that was chosen on
    validation has its own, so its test against a baseline stands alone.
    """
    pair = comparisons[["model_a", "model_b"]]
    question = [pair["model_b"].where(pair["model_b"].isin(baselines), ""), (pair == chosen).any(axis=1)]
    p_values = comparisons["p_bootstrap"].astype(float)
    families = p_values.groupby([comparisons["cohort"], comparisons["subgroup"], comparisons["metric"], *question])
    corrected = p_values.to_numpy(copy=True)
    for family in families.indices.values():
        corrected[family] = statistics.holm(corrected[family])
    return comparisons.assign(p_bootstrap=corrected, family=families.transform("count"))
