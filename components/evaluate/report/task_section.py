"""One task's part of the report."""

from collections.abc import Iterator

import pandas as pd

from embryoflow.components.evaluate.report import wording
from embryoflow.components.evaluate.report.cells import differences, wide
from embryoflow.components.evaluate.report.page import Section, Table
from embryoflow.components.evaluate.report.rounds_section import add_rounds
from embryoflow.components.evaluate.report.wording import format_number
from embryoflow.components.evaluate.spec import ROUNDS
from embryoflow.components.evaluate.stats.cohorts import ALL, SAMPLE, in_cohort
from embryoflow.components.evaluate.stats.comparisons import IN_COMMON
from embryoflow.components.evaluate.stats.results import Result
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.baselines import AGE_ALONE, COVARIATES_ALONE
from embryoflow.shared.evaluation.reporting import Averaged, Chart

CYCLE_TITLES = {"concordance": "Concordance within cycles", "kendall_w": "Agreement of folds (Kendall's W)"}
ERROR_BARS = "Thick line: SEM over the folds. Thin line: 95% interval over patients."


def _metric_tables(result: Result, cohort: str) -> Iterator[Table]:
    metrics, title = result.metrics[result.metrics["cohort"] == cohort], result.headline_metric.title
    titles = CYCLE_TITLES | {name: metric.title for name, metric in result.reporting.metrics.items()}
    overall, cells = result.overall(cohort), wide(metrics[metrics["subgroup"] == ALL], "model", "metric")
    if overall.empty:
        return
    cells.insert(1, f"SEM of {title}", overall["sem"].map(lambda sem: format_number(sem, "one fold")))
    cells["Samples"] = overall["n"].map("{:,}".format)
    yield Table(
        f"Cohort {cohort}: mean over the fold models, with 95% intervals",
        cells.rename(columns=titles).fillna("").reset_index(),
    )
    for metric, divided in metrics[metrics["subgroup"] != ALL].groupby("metric", sort=False):
        cells = wide(divided, "subgroup", "model")
        cells.insert(0, "Samples", divided.groupby("subgroup")["n"].max(), allow_duplicates=True)
        yield Table(f"{titles[metric]} by subgroup", cells.reset_index(allow_duplicates=True), folded=True)
    caption = f"Differences in {title}. ANOVA and Tukey need two models with folds that vary."
    yield Table(caption, differences(result.pairs(cohort)).drop(columns="Subgroup"), folded=True)
    if lead := wording.leading(result, cohort):
        pairs = result.pairs(cohort, subgroup=None).dropna(subset="difference")
        pairs = pairs[(pairs["subgroup"] != ALL) & (pairs[["model_a", "model_b"]] == lead[0]).any(axis=1)]
        caption = (
            f"Differences in {title} by subgroup, between {lead[0]} and the others. "
            "Holm's correction is within a subgroup. comparisons.csv has the other pairs."
        )
        yield Table(caption, differences(pairs), folded=True)


def _averaged(result: Result, cohort: str, lead: str) -> Averaged:
    rows = result.reporting.headline_rows(in_cohort(result.predictions, cohort))
    shown = [
        model
        for model in (*result.models, AGE_ALONE, COVARIATES_ALONE)
        if model == lead or model not in result.card.outside
    ]
    rows = rows[rows["model"].isin(shown)]
    means = rows.groupby(["model", *SAMPLE], dropna=False, sort=False)[["target", "prediction"]].mean()
    return Averaged(
        dict(iter(means.groupby("model", sort=False))), lead, result.card.stages, rows[rows["model"] == lead]
    )


def _bars(result: Result, cohort: str) -> Chart:
    title = result.headline_metric.title
    return Chart(f"{title}. {ERROR_BARS}", figures.bars(result.overall(cohort), title, result.baselines))


def _by_pretraining_share(result: Result, cohort: str) -> Iterator[Chart]:
    """Draws FEMI's supplementary figure 5."""
    overall, title = result.overall(cohort), result.headline_metric.title
    for shares in result.card.pretraining_shares:
        series = overall.join(pd.Series(shares, name="share"), how="inner").sort_values("share")
        caption = f"{title} by the share of training embryos in pretraining: {wording.listed(list(series.index))}."
        yield Chart(f"{caption} {ERROR_BARS}", figures.by_share(series, "Embryos in pretraining", title))


def task_section(result: Result) -> Section:
    cohorts = wording.reported_cohorts(result)
    section = Section(result.task, [wording.finding(result, cohort) for cohort in cohorts])
    if (result.comparisons["note"] == IN_COMMON).any():
        section.paragraphs.append("Not every model scored the same samples. Each pair is compared on those in common.")
    section.tables += [table for cohort in cohorts for table in _metric_tables(result, cohort)]
    if cohorts and (lead := wording.leading(result, cohorts[0])):
        averaged = _averaged(result, cohorts[0], lead[0])
        section.pictures += [_bars(result, cohorts[0]), *result.reporting.charts(averaged)]
        section.pictures += _by_pretraining_share(result, cohorts[0])
        if result.card.kind == ROUNDS:
            add_rounds(section, result, cohorts[0], averaged)
    return section
