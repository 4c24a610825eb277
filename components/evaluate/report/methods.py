"""The methods, in sentences that a paper can start from, and the meaning of the report's terms."""

from collections.abc import Iterator, Sequence

import pandas as pd

from embryoflow.components.evaluate.report.page import Section, Table
from embryoflow.components.evaluate.report.wording import capitalized, listed
from embryoflow.components.evaluate.spec import ROUNDS, EvaluateSettings
from embryoflow.components.evaluate.stats.result import Result
from embryoflow.shared.evaluation.support import FEWEST
from embryoflow.shared.patients.parts import VALIDATION

TERMS = {
    "Baseline": "What can be had without looking at a picture: from the patient's age or the clinic, say, or by "
    "giving every embryo the same answer.",
    "95% interval": "The range of values that fit these test patients. It says nothing of another clinic.",
    "p": "How often luck alone would give so large a difference. Below 0.05, the difference counts as shown.",
    "Not shown": "The test patients do not settle it. There may still be a difference.",
    "Fold": "Training patients are cut into parts. A fold's model learns from all but one, and is validated on that.",
}
KID = {
    "KIDp, KIDn, KIDu": "Known implantation data. Positive: every embryo of the transfer implanted. Negative: none "
    "did. Unknown: some did, and no one knows which.",
    "Rounds A to F": "A scores single frames, from known outcomes. B averages A's scores over the film. C learns "
    "from B's order of all embryos, labelled or not, and so on. The ridge is a linear model of the whole film.",
}


def _statistics(resamples: int, results: Sequence[Result]) -> Iterator[str]:
    yield "Each figure is that of the average of a model's folds, which is how an exported model answers."
    yield (
        f"Standard errors come from {resamples:,} bootstrap resamples of the patients, the same for every model. "
        "Intervals are Wilson's at the effective sample size for bounded metrics, on the logarithmic scale for errors, "
        "and Zou and Donner's for differences, from which the two-sided p-values follow. With fewer than "
        f"{FEWEST} patients in the rarer class there is neither interval nor test."
    )
    yield (
        "Baselines learn from validation patients. A model counts as better only if it beats the strongest "
        "baseline at p < 0.05, in the whole cohort and among samples alike in clinic, subgroups and age or hour. "
        "The test of a model that was chosen on validation patients stands alone. "
        "Holm's method corrects the other models' tests against each baseline, and the tests between models. "
        "Nothing corrects for the number of tasks, cohorts or subgroups, or covers the luck of the training set."
    )
    if any(it.reporting.clinical and len(it.overall(VALIDATION)) for it in results):
        yield "Thresholds maximise sensitivity plus specificity on validation patients."
    if any("calibration_slope" in it.reporting.clinical for it in results):
        yield (
            "The calibration slope is that of a logistic regression on the predicted log odds, and the intercept that "
            "with the slope held at 1."
        )


def _of_task(result: Result) -> str:
    models = [f"{name} ({network})" for name, network in result.card.networks.items()] or result.models
    sentences = [
        f"{result.task}: {result.card.question}",
        f"The {'models are' if len(models) > 1 else 'model is'} {listed(models)}.",
    ]
    if result.baselines:
        sentences.append(f"Without a picture: {listed(result.baselines)}.")
        if result.overall(VALIDATION).empty:
            sentences.append("No row is for validation, so the baselines learned from the tested samples.")
    return " ".join(sentences)


def methods_section(settings: EvaluateSettings, results: Sequence[Result], study: Sequence[str]) -> Section:
    """`study` holds the sentences on data and training, which only a run can give."""
    paragraphs = [" ".join(study), *map(_of_task, results)]
    paragraphs += [" ".join(_statistics(settings.resamples, results))] if results else []
    return Section("Methods", list(filter(None, paragraphs)))


def glossary(results: Sequence[Result]) -> Table:
    metrics = [metric for it in results for metric in (*it.reporting.metrics.values(), *it.reporting.clinical.values())]
    terms = TERMS | {capitalized(metric.title): metric.meaning for metric in metrics if metric.meaning}
    terms |= KID if any(it.card.kind == ROUNDS for it in results) else {}
    return Table("What the terms mean", pd.DataFrame(terms.items(), columns=["Term", "Meaning"]), folded=True)
