"""The result files that any predictions give: two tables and a page."""

from collections.abc import Sequence

import pandas as pd

from embryoflow.components.evaluate.report import wording
from embryoflow.components.evaluate.report.page import Section, Table, render
from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.components.evaluate.stats.comparisons import COMPARISON_COLUMNS
from embryoflow.components.evaluate.stats.results import METRIC_COLUMNS, Result
from embryoflow.shared.data.csv_text import as_csv


def headline(results: Sequence[Result]) -> pd.DataFrame:
    rows = []
    for result in results:
        for cohort in wording.reported_cohorts(result):
            overall = result.overall(cohort)
            is_baseline = overall.index.isin(result.baselines)
            baselines = overall["value"][is_baseline].dropna()
            floor = ", ".join(f"{name} {wording.format_number(value)}" for name, value in baselines.items())
            for model, row in overall[~is_baseline].iterrows():
                figure = wording.with_interval(row) + wording.shortfall(row, overall)
                rows.append((result.task, cohort, model, result.headline_metric.title, figure, floor))
    table = pd.DataFrame(rows, columns=["Task", "Cohort", "Model", "Metric", "Result (95% interval)", "Floor"])
    repeated = table.duplicated(["Task", "Cohort"])
    table.loc[repeated, ["Task", "Cohort", "Metric", "Floor"]] = ""
    return table.drop(columns="Cohort") if table["Cohort"].isin(["test", ""]).all() else table


def result_files(settings: EvaluateSettings, results: Sequence[Result], sections: list[Section]) -> dict[str, str]:
    findings = [
        (result.task, wording.finding(result, cohort))
        for result in results
        for cohort in wording.reported_cohorts(result)
    ]
    caption = (
        f"Means over the fold models. Intervals come from {settings.resamples:,} resamples of the patients. "
        '"Better" and "worse" mean p < 0.05 in that paired bootstrap, after Holm\'s correction over a task\'s pairs. '
        "A floor is what can be had without looking at a picture."
    )
    metrics = pd.concat([it.metrics for it in results] or [pd.DataFrame(columns=METRIC_COLUMNS)])
    comparisons = pd.concat([it.comparisons for it in results] or [pd.DataFrame(columns=COMPARISON_COLUMNS)])
    return {
        "report.html": render(
            settings.title, settings.synthetic, findings, Table(caption, headline(results)), sections
        ),
        "metrics.csv": as_csv(metrics),
        "comparisons.csv": as_csv(comparisons),
    }
