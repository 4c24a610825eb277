"""Results as sentences, for a reader who is no statistician."""

import pandas as pd

from embryoflow.components.evaluate.report.wording import (
    capitalized,
    counted,
    format_number,
    listed,
    p_equals,
    with_interval,
)
from embryoflow.components.evaluate.spec import ROUNDS
from embryoflow.components.evaluate.stats.cohorts import ALL, DAY_THREE, MAIN_CONTRAST, SHARED, WITHIN, on_day_three
from embryoflow.components.evaluate.stats.intervals import LEVEL
from embryoflow.components.evaluate.stats.result import Result, Verdict, is_ahead
from embryoflow.shared.evaluation.baselines import COMMONEST, MEDIAN, of_covariates
from embryoflow.shared.patients.parts import TEST

ALWAYS = {name: f"always answering {name}" for name in (MEDIAN, COMMONEST)}
PICKED = "The model was picked for having the best figure here, which flatters that figure."
KID_SPELLED_OUT = "Positives are known to have implanted (KIDp), and negatives known not to have (KIDn)."
BIASED = (
    "The comparison with {} is biased, most likely in the model's favour. Only transferred embryos have a known "
    "outcome, and embryologists chose those by their grades, so the grades have little left to tell apart. "
    "It does not show that the model would choose better."
)


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _figure(result: Result, cohort: str, model: str) -> str:
    row, metric = result.overall(cohort).loc[model], result.headline_metric
    whose = "test patients" if cohort == TEST else f"the external cohort {cohort}"
    figure = with_interval(row).replace("(", "(95% interval ")
    direction = "" if metric.higher_is_better else "; lower is better"
    return (
        f"{capitalized(metric.title)} is {figure} for the model “{model}”, on "
        f"{counted(row, result.unit)} of {whose}{direction}."
    )


def _within(result: Result, cohort: str, model: str) -> str:
    within = result.within(cohort)
    if model not in within.index:
        return ""
    names, row = listed([it.name for it in result.divisions_of(cohort)]), within.loc[model]
    figure = "cannot be told" if pd.isna(row["value"]) else f"is {with_interval(row)}"
    return f"Among those alike in {names}, {result.reporting.metrics[row['metric']].title} {figure}."


def _named(result: Result, pair: pd.Series) -> str:
    flattery = ", fitted to these very samples" if pair.name in result.contenders.flattered else ""
    return f"{ALWAYS.get(pair.name, pair.name)} ({format_number(pair['value_b'])}{flattery})"


def _against_baseline(result: Result, cohort: str, model: str, verdict: Verdict | None) -> str:
    if note := result.overall(cohort)["note"][model]:
        return f"They are too few to judge by: {note}."
    if verdict is None:
        return ""
    baseline = _named(result, verdict.overall)
    baseline = f"the strongest baseline without a picture, {baseline}" if len(result.baselines) > 1 else baseline
    if verdict.is_behind:
        return f"It does not beat {baseline}."
    corrected = f", corrected for {verdict.overall['family']} models" if verdict.overall["family"] > 1 else ""
    if verdict.is_better:
        return f"It is better than {baseline}: {p_equals(verdict.p_value)}{corrected}."
    failed = next(pair for pair in verdict if not is_ahead(pair))
    if pd.isna(failed["p_bootstrap"]):
        where = " within subgroups" if failed["subgroup"] == WITHIN else ""
        return f"It cannot be tested{where} against {baseline}: {failed['note'].removeprefix('undefined: ')}."
    if failed["subgroup"] == WITHIN:
        return f"It is not shown to beat {baseline}, since within subgroups it has no lead beyond luck."
    if failed["metric"] != result.headline:
        title = result.reporting.metrics[failed["metric"]].title
        return f"It is not shown to beat {baseline}, since in {title} it has no lead beyond luck."
    baseline = baseline if failed is verdict.overall else _named(result, failed)
    return f"It is not shown to beat {baseline}: {p_equals(failed['p_bootstrap'])}{corrected}."


def _holds_within(result: Result, cohort: str, model: str) -> bool:
    """Tells whether three quarters of the headline's lead over the constant baseline are left within subgroups."""
    overall, within = (result.against(cohort, model, it)["gain"].get(result.baselines[0], 0) for it in (ALL, WITHIN))
    return within >= 0.75 * overall


def _from_the_mix(result: Result, cohort: str, model: str, verdict: Verdict | None) -> str:
    """Says so where a subgroup alone gives half the lead over the constant baseline, or the lead ends within them."""
    if not verdict or not is_ahead(verdict.constant) or _holds_within(result, cohort, model):
        return ""
    pairs = result.against(cohort, model)
    if telling := result.telling(cohort, model):
        alone = [f"{it.baseline} gives {format_number(pairs['value_b'][it.baseline])}" for it in telling]
        return f"Much of that figure can come from the mix of {listed([it.name for it in telling])}: {listed(alone)}."
    if (divisions := result.divisions_of(cohort)) and is_ahead(verdict.overall) and not verdict.is_better:
        return f"That figure may come from the mix of {listed([it.name for it in divisions])}."
    return ""


def finding(result: Result, cohort: str) -> str:
    """Returns the first paragraph: the figure, whether the picture helps, and where else it may come from."""
    if (model := result.leading(cohort)) is None:
        where = "test patients" if cohort == TEST else f"the external cohort {cohort}"
        why = result.headline_metric.undefined if len(result.tested(cohort)) else "no sample has a label"
        return f"On {where}, {result.headline_metric.title} is undefined: {why}."
    verdict = result.verdict(cohort, model)
    return _joined(
        _figure(result, cohort, model),
        _against_baseline(result, cohort, model, verdict),
        _from_the_mix(result, cohort, model, verdict),
        _within(result, cohort, model),
        PICKED if model != result.chosen and len(result.contenders.candidates) > 1 else "",
        KID_SPELLED_OUT if result.card.kind == ROUNDS else "",
    )


def _standing(result: Result, cohort: str, model: str, others: list[str], subgroup: str = ALL) -> str:
    pairs = result.against(cohort, model, subgroup)
    pairs = pairs[pairs.index.isin(others)]
    differs = pairs["p_bootstrap"] < LEVEL
    groups = {
        "ahead of": differs & (pairs["gain"] > 0),
        "behind": differs & (pairs["gain"] < 0),
        "not shown to differ from": ~differs,
    }
    return "; ".join(f"{words} {listed(list(pairs.index[own]))}" for words, own in groups.items() if own.any())


def _among_models(result: Result, cohort: str, model: str) -> str:
    if not (standing := _standing(result, cohort, model, result.models)):
        return ""
    if model == result.chosen:
        return f"“{model}” was chosen on validation patients. Here it is {standing}."
    return f"“{model}” is {standing}."


def _in_common(result: Result, cohort: str) -> str:
    shared = result.overall(cohort, SHARED)
    if result.overall(cohort)["n"][lambda it: it.index.isin(result.models)].nunique() == 1 and shared.empty:
        return ""
    ranked = "" if shared.empty else f" The chart ranks them on the {shared['n'].max():,} that all scored."
    return f"Not every model scored the same samples. Each pair is compared on those in common.{ranked}"


def _added_by_the_picture(result: Result, cohort: str, model: str) -> str:
    names, baseline = list(result.card.covariates), of_covariates(result.card.covariates)
    pairs, verdict = result.against(cohort, model), result.verdict(cohort, model)
    answers = result.tested(cohort).query("model == @baseline")
    if not names or answers.empty or model in result.card.outside:
        return ""
    if answers["prediction"].nunique() == 1 and len(answers["probabilities"].dropna().map(tuple).unique()) <= 1:
        return f"These embryos lack {listed(names)}, or do not differ in that."
    if baseline not in pairs.index:
        return ""
    change = f"changes {result.headline_metric.title} by {with_interval(pairs.loc[baseline], 'difference')}"
    if verdict and verdict.is_better and is_ahead(pairs.loc[baseline]):
        return f"The picture adds to {listed(names)}: it {change}."
    return f"Beside {listed(names)}, the picture {change}."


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
    standing = _standing(result, cohort, model, list(other), on_day_three(MAIN_CONTRAST))
    return f"{sentence} At {DAY_THREE} h it is {standing}." if standing else sentence


def _bias(result: Result, cohort: str) -> str:
    scores = [name for name in result.card.outside if name in result.overall(cohort).index]
    if people := [name for name in scores if name in result.card.embryologists]:
        return BIASED.format(listed(people))
    return f"If {listed(scores)} helped to choose the embryos for transfer, that biases its figure." if scores else ""


def _exactly_right(result: Result, cohort: str, model: str) -> str:
    """Gives a grade's accuracy, which a reader knows better than the headline."""
    accuracy = result.overall(cohort, metric="top1")["value"]
    if result.headline == "top1" or model not in accuracy.index:
        return ""
    baseline = accuracy[accuracy.index.isin(result.baselines)].max()
    return f"The model's grade is exactly right for {accuracy[model]:.0%}, and the best baseline's for {baseline:.0%}."


def _uncalibrated(result: Result, cohort: str, model: str) -> str:
    brier = result.overall(cohort, metric="brier")["value"]
    if model in brier.index and pd.isna(brier[model]):
        return f"The answers of “{model}” are not probabilities, so they have no calibration or decision curve."
    return ""


def particulars(result: Result, cohort: str) -> str:
    """Returns the second paragraph: how the leading model stands among the others."""
    if (model := result.leading(cohort)) is None:
        return ""
    return _joined(
        _among_models(result, cohort, model),
        _exactly_right(result, cohort, model),
        _in_common(result, cohort),
        _across_hours(result, cohort, model),
        _added_by_the_picture(result, cohort, model),
        _bias(result, cohort),
        _uncalibrated(result, cohort, model),
    )
