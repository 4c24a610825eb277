"""The ranking rounds at a threshold: Erlich et al.'s table 5, and their supplement's ROC curves."""

from collections.abc import Iterator

import pandas as pd

from embryoflow.components.evaluate.report.page import Table
from embryoflow.components.evaluate.report.wording import format_number, listed
from embryoflow.components.evaluate.stats import rounds
from embryoflow.components.evaluate.stats.cohorts import age_bands
from embryoflow.components.evaluate.stats.result import Result
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.reporting import Averaged, Chart
from embryoflow.shared.patients.parts import VALIDATION

FLATTERED = "the best on the tested embryos themselves, which flatters"


def of_models(result: Result, labelled: pd.DataFrame) -> pd.DataFrame:
    validation = result.predictions[result.predictions["part"] == VALIDATION].dropna(subset="target")
    return rounds.operating_points(labelled, validation)


def table(points: pd.DataFrame) -> Table:
    cells = points.drop(columns="flattered")
    cells = cells.apply(lambda column: column.map(format_number) if column.dtype == float else column)
    cells.columns = [name.upper() if name.endswith("pv") else name.replace("_", " ").capitalize() for name in cells]
    cells.insert(1, "Chosen on", points["flattered"].map({True: "test", False: "validation"}))
    caption = "At the threshold with the least sum of false positive and false negative rates."
    if points["flattered"].any():
        caption += f" Without both classes among validation patients, a score's threshold is {FLATTERED} it."
    return Table(caption, cells.reset_index(names="Model"), folded=True)


def _diamonds(result: Result, points: pd.DataFrame) -> pd.DataFrame:
    """Keeps the outside scores' points. Several embryologists share one name in the legend."""
    outside = points[points.index.isin(result.card.outside)]
    people = result.card.embryologists
    return outside.rename(index=dict.fromkeys(people, "embryologists")) if len(people) > 1 else outside


def roc_chart(result: Result, averaged: Averaged, points: pd.DataFrame) -> Chart:
    caption, diamonds = "ROC. Guessing follows the dotted line.", _diamonds(result, points)
    if len(diamonds):
        caption += " Diamonds: outside scores at their thresholds."
    if flattered := [name for name in points.index[points["flattered"].astype(bool)] if name in result.card.outside]:
        caption += f" For {listed(flattered)} that is {FLATTERED} them."
    return Chart(caption, figures.roc(averaged.by_model, diamonds), name="roc")


def roc_charts_by_age(result: Result, labelled: pd.DataFrame, lead: str) -> Iterator[Chart]:
    """Draws the leading model in each age band, on the embryos that an embryologist graded."""
    for band, rows in labelled.groupby(age_bands(labelled), observed=True):
        graded = rows[rows["model"].isin(result.card.embryologists)]
        if rounds.has_enough(graded) and len(points := rounds.operating_points(graded)):
            own = rows[(rows["model"] == lead) & rows["embryo"].isin(graded["embryo"])]
            curve = {lead: own}
            caption = f"ROC at age {band}. Diamonds: each embryologist's working point, {FLATTERED} them."
            yield Chart(caption, figures.roc(curve, _diamonds(result, points)), name=f"roc-age-{band}")
