"""One task's part of the report."""

from collections.abc import Iterator

import pandas as pd

from embryoflow.components.evaluate.report import wording
from embryoflow.components.evaluate.report.page import Figure, Section, Table
from embryoflow.components.evaluate.report.wording import TITLES, format_number, format_p, with_interval
from embryoflow.components.evaluate.stats import rounds
from embryoflow.components.evaluate.stats.cohorts import ALL, headline_rows
from embryoflow.components.evaluate.stats.results import IN_COMMON, Result
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.baselines import AGE_ALONE, SAMPLE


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
    metrics, title = result.metrics[result.metrics["cohort"] == cohort], TITLES[result.headline]
    overall, cells = result.overall(cohort), _wide(metrics[metrics["subgroup"] == ALL], "model", "metric")
    if overall.empty:
        return
    cells.insert(1, f"SEM of {title}", overall["sem"].map(lambda sem: format_number(sem, "one fold")))
    cells["Samples"] = overall["n"].map("{:,}".format)
    yield Table(
        f"Cohort {cohort}: mean over the fold models, with 95% intervals",
        cells.rename(columns=TITLES).fillna("").reset_index(),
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


def _averaged(result: Result) -> dict[str, pd.DataFrame]:
    """By model, the first cohort's answers averaged over the folds, as an exported model gives them."""
    rows = headline_rows(rounds.first_cohort(result.predictions))
    means = rows.groupby(["model", *SAMPLE], dropna=False, sort=False)[["target", "prediction"]].mean()
    return dict(iter(means.groupby("model", sort=False)))


def _charts(result: Result, cohort: str, lead: str) -> Iterator[Figure]:
    kind, title, answers = result.card.kind, TITLES[result.headline], _averaged(result)
    caption = f"{title}. Thick line: SEM over the folds. Thin line: 95% interval over patients."
    yield Figure(caption, figures.bars(result.overall(cohort), title))
    if kind == "regression":
        yield Figure(f"{lead}, averaged over its folds.", figures.predicted_against_true(answers[lead]))
    elif kind == "stage":
        yield Figure(f"{lead}, averaged over its folds.", figures.confusion(answers[lead], result.card.stages))
    elif kind in ("binary", "rounds"):
        shown = [
            model for model in (*result.models, AGE_ALONE) if model in answers and model not in result.card.outside
        ]
        curves = {model: answers[model] for model in shown if answers[model]["target"].nunique() == 2}
        points = rounds.operating_points(result) if result.card.outside else pd.DataFrame()
        points = points[points.index.isin(result.card.outside)]
        caption = "ROC of the fold models' average." + " Diamonds: outside scores at their thresholds." * (
            len(points) > 0
        )
        yield Figure(caption, figures.roc(curves, points))
        probabilities = {model: rows for model, rows in curves.items() if rows["prediction"].between(0, 1).all()}
        if kind == "binary" and probabilities:
            yield Figure("Calibration, in bins of equal count.", figures.calibration(probabilities))


def _add_rounds(section: Section, result: Result, lead: str, curves: pd.DataFrame | None) -> None:
    if curves is not None:
        hourly = rounds.by_hour(curves)
        for contrast in hourly.index.unique("contrast")[:2]:
            chart = figures.lines(
                hourly[contrast].unstack(sort=False).sort_index(axis=1), "Hours post insemination", "AUROC"
            )
            section.pictures.append(Figure(f"{contrast}, by hour.", chart))
        hours = {rounds.DAY_THREE, result.predictions["hours"].max()}
        table = (
            hourly[hourly.index.isin(hours, "hours")].unstack("contrast", sort=False).map(format_number).reset_index()
        )
        table["hours"] = table["hours"].map("{:g}".format)
        section.tables.append(
            Table(
                "AUROC of each round, on day 3 and at the test hour",
                table.rename(columns={"model": "Model", "hours": "Hours"}),
            )
        )
    aged = rounds.by_age(result)
    if not aged.empty and lead in aged.index:
        section.pictures.append(
            Figure(f"{rounds.MAIN_CONTRAST}, in two-year age groups.", figures.lines(aged, "Oocyte age", "AUROC"))
        )
        table = aged.assign(Mean=aged.mean(axis=1)).map(format_number)
        table[f"p, t-test against {lead}"] = rounds.t_tests(aged, lead).reindex(aged.index).map(format_p)
        section.tables.append(
            Table("AUROC by oocyte age, where both classes occur", table.reset_index(names="Model"), folded=True)
        )
    points = rounds.operating_points(result)
    table = points.apply(lambda column: column.map(format_number) if column.dtype == float else column)
    table.columns = [name.upper() if name.endswith("pv") else name.replace("_", " ").capitalize() for name in points]
    section.tables.append(
        Table(
            "At the threshold with the fewest errors on validation patients",
            table.reset_index(names="Model"),
            folded=True,
        )
    )


def task_section(result: Result, curves: pd.DataFrame | None = None) -> Section:
    cohorts = wording.reported_cohorts(result)
    section = Section(result.task, [wording.finding(result, cohort) for cohort in cohorts])
    if (result.comparisons["note"] == IN_COMMON).any():
        section.paragraphs.append("Not every model scored the same samples. Each pair is compared on those in common.")
    section.tables += [table for cohort in cohorts for table in _metric_tables(result, cohort)]
    if cohorts and (lead := wording.leading(result, cohorts[0])):
        section.pictures += _charts(result, cohorts[0], lead[0])
        if result.card.kind == "rounds":
            _add_rounds(section, result, lead[0], curves)
    return section
