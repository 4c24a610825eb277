"""What the report adds for the ranking rounds: Erlich et al.'s tables and curves."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.report import working_points
from embryoflow.components.evaluate.report.cells import counts, differences, footnote, wide
from embryoflow.components.evaluate.report.findings import BIASED
from embryoflow.components.evaluate.report.page import Section, Table
from embryoflow.components.evaluate.report.wording import format_number, format_p, listed
from embryoflow.components.evaluate.stats import rounds
from embryoflow.components.evaluate.stats.cohorts import (
    CONTRASTS,
    DAY_THREE,
    MAIN_CONTRAST,
    contrasts,
    day_three_rows,
    day_three_scores,
    in_cohort,
    on_day_three,
)
from embryoflow.components.evaluate.stats.result import Result
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.reporting import Averaged, Chart
from embryoflow.shared.tasks.outcomes import ANEUPLOID

EMBRYOLOGISTS_MEAN = "embryologists' mean"
BY_AGE = f"AUROC by oocyte age, in the two-year groups that have {rounds.FEWEST_EMBRYOS} embryos of each class"


def _at(hours: float) -> str:
    return "at the test hour" if np.isnan(hours) else f"at {hours:g} h"


def _lines(result: Result, aurocs: pd.DataFrame, x: str, caption: str) -> Chart:
    """Draws a line for each round, and a dashed one for each outside score. Several embryologists share one."""
    hours = {name: result.card.given_at.get(name, result.test_hour) for name in result.card.outside}
    aurocs, file_name = aurocs.dropna(how="all"), caption
    people = [name for name in result.card.embryologists if name in aurocs.index and hours[name] == result.test_hour]
    if len(people) > 1:
        aurocs = pd.concat([aurocs.drop(people), aurocs.loc[people].mean().to_frame(EMBRYOLOGISTS_MEAN).T])
        hours[EMBRYOLOGISTS_MEAN] = result.test_hour
    if dashed := [name for name in aurocs.index if name in hours]:
        caption += f" Dashed: {listed([f'{name} {_at(hours[name])}' for name in dashed])}."
    return Chart(caption, figures.lines(aurocs, x, "AUROC", dashed), name=file_name)


def _charts_by_hour(result: Result, cohort: str, by_contrast: pd.DataFrame) -> Iterator[Chart]:
    """Draws figure 4, and the supplement's for the other two contrasts."""
    if result.curves is None:
        return
    outside = by_contrast[by_contrast["model"].isin(result.card.outside)]
    for contrast, hourly in rounds.by_hour(result.curves, cohort).items():
        levels = outside[outside["contrast"] == contrast].set_index("model")["value"]
        aurocs = pd.concat([hourly, pd.DataFrame(dict.fromkeys(hourly.columns, levels))])
        yield _lines(result, aurocs, "Hours post insemination", f"{contrast}, by hour.")


def _charts_by_age(result: Result, cohort: str, tested: pd.DataFrame) -> Iterator[Chart]:
    """Draws the four panels of figure 5."""
    day_three = in_cohort(day_three_rows(result.card, result.predictions, result.curves), cohort)
    for hours, rows in ((DAY_THREE, day_three), (result.test_hour, tested)):
        for contrast, own in contrasts(rows).items():
            if contrast in (MAIN_CONTRAST, CONTRASTS[ANEUPLOID]) and (aged := rounds.by_age(own)).shape[1] > 1:
                yield _lines(result, aged, "Oocyte age", f"{contrast} {_at(hours)}, in two-year age groups.")


def _table_by_contrast(result: Result, by_contrast: pd.DataFrame) -> Table:
    """Lays out table 3."""
    by_model = []
    for model in result.models:
        own = by_contrast[by_contrast["model"] == model]
        cells = wide(own.assign(given=own["hours"].map(_at)), "given", "contrast").reset_index()
        cells.insert(0, "Model", model)
        by_model.append(cells)
    caption = "AUROC of each round and outside score, on the embryos that it scored, with 95% intervals"
    note = " ".join(f"{contrast}: {text}." for contrast, text in counts(by_contrast, "contrast").sort_index().items())
    cells = pd.concat(by_model).fillna("").rename(columns={"Given": "Score"})
    return Table(caption, cells, note=f"Embryos in {note} {footnote(by_contrast)}")


def _tables_of_differences(result: Result, cohort: str) -> Iterator[Table]:
    """Tests the paper's claim for day 3, and compares all models in the other three contrasts."""
    scores, others = day_three_scores(result.card), [it for it in CONTRASTS.values() if it != MAIN_CONTRAST]
    pairs = result.pairs(cohort, subgroup=None).dropna(subset="difference")
    with_scores = pairs[pairs[["model_a", "model_b"]].isin(scores).sum(axis=1) == 1]
    caption = f"The rounds at {DAY_THREE} h against the scores of day 3, on the embryos that both scored"
    yield Table(caption, differences(with_scores[with_scores["subgroup"] == on_day_three(MAIN_CONTRAST)]), folded=True)
    in_others = with_scores[with_scores["subgroup"].isin(map(on_day_three, others))]
    yield Table(f"{caption}: the other contrasts", differences(in_others), folded=True)
    for contrast in others:
        cells = differences(pairs[pairs["subgroup"] == contrast]).drop(columns="Subgroup")
        yield Table(f"Differences in AUROC, {contrast} {_at(result.test_hour)}", cells, folded=True)


def _with_counts(cells: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Adds a row of the embryos in each age group."""
    by_age = rounds.in_age_groups(rows).drop_duplicates("embryo").groupby("ages")["target"]
    counted = pd.DataFrame({"Embryos (positive)": by_age.agg(lambda it: f"{len(it):,} ({it.sum():,.0f})")}).T
    return pd.concat([cells, counted.reindex(columns=cells.columns)]).fillna("") if len(cells) else cells


def _table_of_embryologists(result: Result, labelled: pd.DataFrame, lead: str) -> Iterator[Table]:
    """Lays out table 4."""
    graded = labelled[labelled["model"].isin(result.card.embryologists)]
    own = labelled[(labelled["model"] == lead) & labelled["embryo"].isin(graded["embryo"])]
    if lead in result.card.embryologists or (aurocs := rounds.by_age(pd.concat([graded, own]))).empty:
        return
    aurocs = rounds.with_mean(aurocs.dropna(how="all"))
    embryologists, model = aurocs.drop(lead, errors="ignore"), aurocs.reindex([lead]).iloc[0]
    panel = rounds.panel(embryologists, model)
    summary = {"Mean of the embryologists": panel.mean, "SD of the embryologists": panel.deviation, lead: model}
    cells = pd.concat([embryologists, pd.DataFrame(summary).T]).map(format_number)
    if len(embryologists) > 1:
        cells.loc["p, t-test"] = panel.p_value.map(format_p)
    else:
        cells = cells.drop([name for name in summary if name != lead])
    caption = f"{lead} against the embryologists by oocyte age: AUROC of {MAIN_CONTRAST}, where any of them graded"
    note = (
        "A t-test needs two embryologists. It asks whether their mean differs from the model's figure, and ignores "
        f"which patients happened to be tested. {BIASED.format('them')}"
    )
    yield Table(caption, _with_counts(cells, graded).reset_index(names="Model"), folded=True, note=note)


def add_rounds(section: Section, result: Result, cohort: str, averaged: Averaged) -> None:
    tested = in_cohort(result.predictions, cohort).query("model in @result.models")
    labelled, by_contrast = tested.dropna(subset="target"), rounds.by_contrast(result, cohort)
    points = working_points.of_models(result, labelled)
    section.pictures += [
        working_points.roc_chart(result, averaged, points),
        *_charts_by_hour(result, cohort, by_contrast),
        *_charts_by_age(result, cohort, tested),
        *working_points.roc_charts_by_age(result, labelled, averaged.lead),
    ]
    aged = _with_counts(rounds.with_mean(rounds.by_age(labelled)).map(format_number), labelled)
    section.tables += [
        _table_by_contrast(result, by_contrast),
        *_tables_of_differences(result, cohort),
        *_table_of_embryologists(result, labelled, averaged.lead),
        Table(BY_AGE, aged.reset_index(names="Model"), folded=True),
        working_points.table(points),
    ]
