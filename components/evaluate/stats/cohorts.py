"""The sets of embryos that results are given for."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats.divisions import Division, strata
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.patients.parts import EXTERNAL, TEST, VALIDATION
from embryoflow.shared.tasks.outcomes import KIDN, KIDP, NEGATIVES

ALL, WITHIN, SHARED = "all", "within subgroups", "scored by all models"
SART_AGES = {"<35": 35, "35-37": 38, "38-40": 41, "41-42": 43, ">42": np.inf}
SAMPLE = ["embryo", "sample"]
CONTRASTS = {name: f"{KIDP} v {name}" for name in (KIDN, *NEGATIVES)}
MAIN_CONTRAST = CONTRASTS[KIDN]
DAY_THREE = 72
RESERVED = {name: f"{name} ({EXTERNAL})" for name in (TEST, VALIDATION)}  # as names of external cohorts


class Subgroup(NamedTuple):
    name: str
    rows: pd.DataFrame
    metrics: Sequence[str]  # models are compared in the first, and on the whole cohort in all


def cohorts(predictions: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields the test patients, and each external cohort by its name."""
    if (predictions["part"] == TEST).any():
        yield TEST, predictions[predictions["part"] == TEST]
    external = predictions[predictions["part"] == EXTERNAL]
    yield from external.groupby(external["cohort"].astype("str").fillna(EXTERNAL).replace(RESERVED))


def in_cohort(predictions: pd.DataFrame, cohort: str) -> pd.DataFrame:
    return next((rows for name, rows in cohorts(predictions) if name == cohort), predictions.head(0))


def kidp_against(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields Erlich et al.'s other contrasts."""
    for name, groups in NEGATIVES.items():
        if rows["group"].isin(groups).any():
            contrast = rows[rows["group"].isin([KIDP, *groups])]
            yield CONTRASTS[name], contrast.assign(target=(contrast["group"] == KIDP).astype(float))


def contrasts(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Returns those of Erlich et al.'s four contrasts that have rows."""
    found = {MAIN_CONTRAST: rows.dropna(subset="target"), **dict(kidp_against(rows))}
    return {name: own for name, own in found.items() if len(own)}


def age_bands(rows: pd.DataFrame) -> pd.Series:
    return pd.cut(rows["age"], [0, *SART_AGES.values()], right=False, labels=list(SART_AGES))


def scored_by_all(rows: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """Keeps the samples that each of these models scored."""
    scorers = rows[rows["model"].isin(models)].groupby("key")["model"].nunique()
    return rows[rows["key"].isin(scorers.index[scorers == len(models)])]


def subgroups(
    rows: pd.DataFrame, reporting: Reporting, divisions: Sequence[Division], models: Sequence[str]
) -> Iterator[Subgroup]:
    main, headline = reporting.headline_rows(rows), [reporting.headline]
    yield Subgroup(ALL, main, list(reporting.metrics))
    if len(shared := scored_by_all(main, main["model"][main["model"].isin(models)].unique())) < len(main):
        yield Subgroup(SHARED, shared, headline)
    if divisions and reporting.within:
        yield Subgroup(WITHIN, main.assign(stratum=strata(main, list(divisions))), [reporting.within])
    yield from (Subgroup(name, within, headline) for name, within in reporting.subgroups(rows))
    listed = [division for division in divisions if division.levels]
    for division in listed:
        for level, within in main[main["model"] != division.baseline].groupby(division.levels, observed=True):
            yield Subgroup(f"{division.name} {level}", within, list(reporting.metrics))
    for name, values in {"age": age_bands(main), "band": main["band"]}.items():
        if values.nunique() > 1 and name not in [division.name for division in listed]:
            yield from (
                Subgroup(f"{name} {it}", within, headline) for it, within in main.groupby(values, observed=True)
            )


def day_three_scores(card: ReportedTask) -> list[str]:
    return [name for name, hours in card.given_at.items() if hours <= DAY_THREE]


def day_three_rows(card: ReportedTask, predictions: pd.DataFrame, curves: pd.DataFrame | None) -> pd.DataFrame:
    """Returns what the rounds and the outside scores say by day 3, if the test hour is later."""
    if curves is None or predictions["hours"].max() <= DAY_THREE:
        return predictions.head(0)
    outside = predictions[predictions["model"].isin(day_three_scores(card))]
    return pd.concat([curves[curves["hours"] == DAY_THREE], outside], ignore_index=True)


def on_day_three(contrast: str) -> str:
    """Names a contrast's subgroup on day 3."""
    return f"{contrast} at {DAY_THREE} h"


def day_three_subgroups(day_three: pd.DataFrame, cohort: str) -> Iterator[Subgroup]:
    for name, rows in contrasts(in_cohort(day_three, cohort)).items():
        yield Subgroup(on_day_three(name), rows, ["auroc"])
