"""Results as words. "Better" and "worse" follow the bootstrap, and nothing else."""

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.stats.cohorts import ALL, DAY_THREE, MAIN_CONTRAST, in_cohort, on_day_three
from embryoflow.components.evaluate.stats.results import Result
from embryoflow.shared.evaluation.baselines import of_covariates
from embryoflow.shared.patients.parts import TEST, VALIDATION

LEVEL = 0.05


def format_number(value: float, missing: str = "undefined") -> str:
    if pd.isna(value):
        return missing
    return f"{value:z.3f}" if abs(value) < 100 else f"{value:,.0f}"


def format_p(value: float) -> str:
    if pd.isna(value):
        return "does not apply"
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def with_interval(row: pd.Series, column: str = "value") -> str:
    if pd.isna(row[column]):
        return row["note"] if isinstance(row["note"], str) and column == "value" else "undefined"
    if pd.isna(row["low"]):
        return format_number(row[column])
    return f"{format_number(row[column])} ({format_number(row['low'])} to {format_number(row['high'])})"


def shortfall(row: pd.Series, overall: pd.DataFrame) -> str:
    """Says so where a model scored fewer samples than another, since it may have left out the hard ones."""
    return f", on only {row['n']:,} of {overall['n'].max():,}" if row["n"] < overall["n"].max() else ""


def listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def reported_cohorts(result: Result) -> list[str]:
    return [cohort for cohort in result.metrics["cohort"].unique() if cohort != VALIDATION]


def leading(result: Result, cohort: str) -> tuple[str, str] | None:
    """Returns the model to speak of, and why it is that one."""
    values = result.overall(cohort)["value"].drop(result.baselines, errors="ignore").dropna()
    if values.empty:
        return None
    if (chosen := result.chosen()) in values.index:
        return str(chosen), ", chosen on validation," if len(values) > 1 else ""
    counts = result.overall(cohort)["n"][values.index]
    values = values[counts == counts.max()]  # a figure on fewer samples is not a better one
    return result.best(values), ", whose figure here is the best," if len(values) > 1 else ""


def verdicts(result: Result, cohort: str, model: str, subgroup: str = ALL) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {"better than": [], "worse than": [], "not shown to differ from": []}
    direction = 1 if result.headline_metric.higher_is_better else -1
    for row in result.pairs(cohort, subgroup).itertuples():
        if model in (row.model_a, row.model_b):
            lead = direction * np.sign(row.difference) * (1 if row.model_a == model else -1)
            verdict = "not shown to differ from"
            if row.p_bootstrap < LEVEL:
                verdict = "better than" if lead > 0 else "worse than"
            found[verdict].append(row.model_b if row.model_a == model else row.model_a)
    return {verdict: others for verdict, others in found.items() if others}


def _added_by_the_picture(result: Result, cohort: str, model: str) -> str:
    names, baseline = result.card.covariates, of_covariates(result.card.covariates)
    pair = result.pairs(cohort)
    pair = pair[(pair["model_a"] == model) & (pair["model_b"] == baseline)]
    if not names or pair.empty or model in (*result.card.outside, *result.card.without_picture):
        return ""
    answers = in_cohort(result.predictions, cohort).query("model == @baseline")
    if answers["prediction"].nunique() == 1 and len(answers["probabilities"].dropna().map(tuple).unique()) <= 1:
        return f"These embryos lack {listed(list(names))}, or do not differ in that."
    verdict = (
        "adds to" if baseline in verdicts(result, cohort, model).get("better than", []) else "is not shown to add to"
    )
    change = with_interval(pair.iloc[0], "difference")
    return f"The picture {verdict} {listed(list(names))}: it changes {result.headline_metric.title} by {change}."


def _across_hours(result: Result, cohort: str, model: str) -> str:
    """Says so where the model was compared with scores of another hour, and how it does against those of day 3."""
    scored = result.overall(cohort).index
    other = {
        name: hours for name, hours in result.card.given_at.items() if name in scored and hours != result.test_hour
    }
    if not other or model in result.card.outside:
        return ""
    scores = listed([f"{name} at {hours:g} h" for name, hours in other.items()])
    sentence = f"That sets {model} at {result.test_hour:g} h against {scores}."
    clauses = [
        f"{verdict} {listed(outside)}"
        for verdict, others in verdicts(result, cohort, model, on_day_three(MAIN_CONTRAST)).items()
        if (outside := [name for name in others if name in other])
    ]
    return f"{sentence} At {DAY_THREE} h it is {'; '.join(clauses)}." if clauses else sentence


def finding(result: Result, cohort: str) -> str:
    title, where = result.headline_metric.title, "test patients" if cohort == TEST else f"the external cohort {cohort}"
    if (lead := leading(result, cohort)) is None:
        return f"On {where}, {title} is undefined: {result.headline_metric.undefined}."
    row = result.overall(cohort).loc[lead[0]]
    direction = "" if result.headline_metric.higher_is_better else ", where lower is better"
    sentence = f"{lead[0]}{lead[1]} has {title} {with_interval(row)} on {row['n']:,} samples of {where}{direction}."
    clauses = [f"{verdict} {listed(others)}" for verdict, others in verdicts(result, cohort, lead[0]).items()]
    sentence = f"{sentence} It is {'; '.join(clauses)}." if clauses else sentence
    further = _across_hours(result, cohort, lead[0]), _added_by_the_picture(result, cohort, lead[0])
    return " ".join([sentence, *filter(None, further)])
