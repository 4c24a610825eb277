"""What the report adds for the ranking rounds: Erlich et al.'s tables and curves."""

import pandas as pd

from embryoflow.components.evaluate.report.page import Section, Table
from embryoflow.components.evaluate.report.wording import format_number, format_p
from embryoflow.components.evaluate.stats import rounds
from embryoflow.components.evaluate.stats.results import Result
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.reporting import Averaged, Chart


def add_rounds(section: Section, result: Result, averaged: Averaged, curves: pd.DataFrame | None) -> None:
    lead, points = averaged.lead, rounds.operating_points(result)
    outside = points[points.index.isin(result.card.outside)]
    caption = "ROC of the fold models' average."
    if len(outside):
        caption += " Diamonds: outside scores at their thresholds."
    section.pictures.append(Chart(caption, figures.roc(averaged.by_model, outside)))
    if curves is not None:
        hourly = rounds.by_hour(curves)
        for contrast in hourly.index.unique("contrast")[:2]:
            chart = figures.lines(
                hourly[contrast].unstack(sort=False).sort_index(axis=1), "Hours post insemination", "AUROC"
            )
            section.pictures.append(Chart(f"{contrast}, by hour.", chart))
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
            Chart(f"{rounds.MAIN_CONTRAST}, in two-year age groups.", figures.lines(aged, "Oocyte age", "AUROC"))
        )
        table = aged.assign(Mean=aged.mean(axis=1)).map(format_number)
        table[f"p, t-test against {lead}"] = rounds.t_tests(aged, lead).reindex(aged.index).map(format_p)
        section.tables.append(
            Table("AUROC by oocyte age, where both classes occur", table.reset_index(names="Model"), folded=True)
        )
    table = points.apply(lambda column: column.map(format_number) if column.dtype == float else column)
    table.columns = [name.upper() if name.endswith("pv") else name.replace("_", " ").capitalize() for name in points]
    section.tables.append(
        Table(
            "At the threshold with the fewest errors on validation patients",
            table.reset_index(names="Model"),
            folded=True,
        )
    )
