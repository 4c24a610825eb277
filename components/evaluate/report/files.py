"""The result files that any predictions give: two tables, a page and its charts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from embryoflow.components.evaluate.report import findings, methods
from embryoflow.components.evaluate.report.page import Section, Summary, Table, render
from embryoflow.components.evaluate.report.wording import capitalized, counted, format_number, with_interval
from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.components.evaluate.stats.cohorts import SHARED
from embryoflow.components.evaluate.stats.comparisons import COMPARISON_COLUMNS
from embryoflow.components.evaluate.stats.result import METRIC_COLUMNS, Result, Verdict
from embryoflow.shared.data.csv_text import as_csv

IN_COMMON = "On the samples in common"
HEADLINE = ["Task", "Cohort", "Model", "Metric", "Result (95% interval)", "Samples", IN_COMMON, "Baseline", "Beats it"]


def _answer(verdict: Verdict) -> str:
    if verdict.is_better:
        return "yes"
    if verdict.is_behind:
        return "no"
    return "not shown" if verdict.is_tested else "too few to test"


def _headline_rows(result: Result, cohort: str) -> Iterator[list[str]]:
    """Yields the leading model first, and then the others from the best on the samples in common."""
    overall, shared, metric = result.overall(cohort), result.overall(cohort, SHARED), result.headline_metric
    ranked = result.ranked(cohort)["value"].sort_values(ascending=not metric.higher_is_better, kind="stable")
    candidates = result.contenders.candidates
    for model in dict.fromkeys(
        [result.leading(cohort), *ranked.index.intersection(candidates), *ranked.index, *overall.index]
    ):
        if model is None or model in result.baselines:
            continue
        row, verdict = overall.loc[model], result.verdict(cohort, model)
        in_common = ""
        if model in shared.index:
            common = row if shared["n"][model] == row["n"] else shared.loc[model]
            in_common = f"{with_interval(common)} on {counted(common)}"
        baseline, answer = "", ""
        if verdict:
            baseline = f"{verdict.overall.name} {format_number(verdict.overall['value_b'])}"
            answer = _answer(verdict)
        figures = [with_interval(row), counted(row), in_common, baseline, answer]
        yield [result.task, cohort, model, capitalized(metric.title), *figures]


def headline(results: Sequence[Result]) -> pd.DataFrame:
    rows = [row for result in results for cohort in result.cohorts for row in _headline_rows(result, cohort)]
    table = pd.DataFrame(rows, columns=HEADLINE, dtype="str")
    is_test = (table["Cohort"] == "test").all()
    table.loc[table.duplicated(["Task", "Cohort"]), ["Task", "Cohort", "Metric"]] = ""
    unused = {"Cohort": is_test, IN_COMMON: (table[IN_COMMON] == "").all()}
    return table.drop(columns=[name for name, is_unused in unused.items() if is_unused])


def _charts(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    """Yields the charts under names that any disk can hold, whatever users called their tasks."""
    taken: Counter[str] = Counter()
    for section in sections:
        for chart in filter(lambda it: it.name, section.pictures):
            name = "-".join(re.findall(r"[a-z0-9_]+", f"{section.title} {chart.name}".lower()))[-120:]
            taken[name] += 1
            yield f"figures/{name}{f'.{taken[name]}' if taken[name] > 1 else ''}.svg", chart.image.decode()


def result_files(
    settings: EvaluateSettings,
    results: Sequence[Result],
    sections: list[Section],
    run: str = "",
    study: Sequence[str] = (),
    appendix: Sequence[Section] = (),
) -> dict[str, str]:
    """`study` holds the sentences on data and training for the methods, which come before the `appendix`."""
    note = (
        "Each result is of the exported model, and a task's first row is the one described above. The baseline is the "
        "strongest that uses no picture. To beat it, a model must do so within clinics and subgroups too."
    )
    summary = Summary(
        [(it.task, it.card.question, findings.finding(it, cohort)) for it in results for cohort in it.cohorts],
        [Table("Every model", headline(results), note=note), methods.glossary(results)],
    )
    sections = [*sections, methods.methods_section(settings, results, study), *appendix]
    metrics = pd.concat([it.metrics for it in results] or [pd.DataFrame(columns=METRIC_COLUMNS)])
    comparisons = pd.concat([it.comparisons for it in results] or [pd.DataFrame(columns=COMPARISON_COLUMNS)])
    return {
        "report.html": render(settings.title, run, settings.synthetic, summary, sections),
        "metrics.csv": as_csv(metrics),
        "comparisons.csv": as_csv(comparisons),
        **dict(_charts(sections)),
    }
