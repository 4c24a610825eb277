"""One task's part of the report."""

from collections.abc import Iterator

import pandas as pd

from embryoflow.components.evaluate.report import wording
from embryoflow.components.evaluate.report.page import Section, Table
from embryoflow.components.evaluate.report.rounds_section import add_rounds
from embryoflow.components.evaluate.report.wording import format_number, format_p, with_interval
from embryoflow.components.evaluate.spec import ROUNDS
from embryoflow.components.evaluate.stats.cohorts import ALL, first_cohort
from embryoflow.components.evaluate.stats.results import IN_COMMON, SAMPLE, Result
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.baselines import AGE_ALONE, COVARIATES_ALONE
from embryoflow.shared.evaluation.reporting import Averaged, Chart

CYCLE_TITLES = {"concordance": "Concordance within cycles", "kendall_w": "Agreement of folds (Kendall's W)"}


def _wide(metrics: pd.DataFrame, rows: str, columns: str) -> pd.DataFrame:
    cells = metrics.assign(text=[with_interval(row) for _, row in metrics.iterrows()]).pivot(
        index=rows, columns=columns, values="text"
    )
    return (
        cells.reindex(index=metrics[rows].unique(), columns=metrics[columns].unique())
        .fillna("")
        .rename_axis(rows.capitalize())
    )


def _metric_tables(result: Result, cohort: str) -> Iterator[Table]:
    metrics, title = result.metrics[result.metrics["cohort"] == cohort], result.headline_metric.title
    titles = CYCLE_TITLES | {name: metric.title for name, metric in result.reporting.metrics.items()}
    overall, cells = result.overall(cohort), _wide(metrics[metrics["subgroup"] == ALL], "model", "metric")
    if overall.empty:
        return
    cells.insert(1, f"SEM of {title}", overall["sem"].map(lambda sem: format_number(sem, "one fold")))
    cells["Samples"] = overall["n"].map("{:,}".format)
    yield Table(
        f"Cohort {cohort}: mean over the fold models, with 95% intervals",
        cells.rename(columns=titles).fillna("").reset_index(),
    )
    divided = metrics[metrics["subgroup"] != ALL]
    if len(divided):
        cells = _wide(divided, "subgroup", "model")
        cells.insert(0, "Samples", divided.groupby("subgroup")["n"].max(), allow_duplicates=True)
        yield Table(f"{title} by subgroup", cells.reset_index(allow_duplicates=True), folded=True)
    pairs = result.comparisons.query("cohort == @cohort and metric == @result.headline")
    tests = {
        "p_bootstrap": "p, bootstrap with Holm",
        "p_anova": "p, ANOVA",
        "p_tukey": "p, Tukey",
        "p_delong": "p, DeLong",
    }
    cells = pd.DataFrame(
        {
            "Pair": pairs["model_a"] + " minus " + pairs["model_b"],
            "Difference": [with_interval(row, "difference") for _, row in pairs.iterrows()],
            **{heading: pairs[test].map(format_p) for test, heading in tests.items() if pairs[test].notna().any()},
            "Samples": pairs["n"],
        }
    )
    yield Table(f"Differences in {title}. ANOVA and Tukey need two models with folds that vary.", cells, folded=True)


def _averaged(result: Result, lead: str) -> Averaged:
    rows = result.reporting.headline_rows(first_cohort(result.predictions))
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
    caption = f"{title}. Thick line: SEM over the folds. Thin line: 95% interval over patients."
    return Chart(caption, figures.bars(result.overall(cohort), title, result.baselines))


def task_section(result: Result, curves: pd.DataFrame | None = None) -> Section:
    cohorts = wording.reported_cohorts(result)
    section = Section(result.task, [wording.finding(result, cohort) for cohort in cohorts])
    if (result.comparisons["note"] == IN_COMMON).any():
        section.paragraphs.append("Not every model scored the same samples. Each pair is compared on those in common.")
    section.tables += [table for cohort in cohorts for table in _metric_tables(result, cohort)]
    if cohorts and (lead := wording.leading(result, cohorts[0])):
        averaged = _averaged(result, lead[0])
        section.pictures += [_bars(result, cohorts[0]), *result.reporting.charts(averaged)]
        if result.card.kind == ROUNDS:
            add_rounds(section, result, averaged, curves)
    return section
