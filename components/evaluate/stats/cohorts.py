"""The sets of embryos that results are given for."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from embryoflow.shared.patients.parts import EXTERNAL, TEST
from embryoflow.shared.tasks.outcomes import ANEUPLOID, DISCARDED, HARD_DISCARDED, KIDP
from embryoflow.shared.tasks.task import SAME_DISH

ALL = "all"
SART_AGES = {"<35": 35, "35-37": 38, "38-40": 41, "41-42": 43, ">42": np.inf}
NEGATIVES = {ANEUPLOID: [ANEUPLOID], DISCARDED: [DISCARDED, HARD_DISCARDED], HARD_DISCARDED: [HARD_DISCARDED]}


def cohorts(predictions: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The test patients, and each external cohort by its name."""
    if (predictions["part"] == TEST).any():
        yield TEST, predictions[predictions["part"] == TEST]
    external = predictions[predictions["part"] == EXTERNAL]
    yield from external.groupby(external["cohort"].fillna(EXTERNAL).replace(TEST, f"{TEST} ({EXTERNAL})"))


def headline_rows(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["target"].notna() & (rows["group"] != SAME_DISH)]


def kidp_against(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Erlich et al.'s other contrasts."""
    for name, groups in NEGATIVES.items():
        if rows["group"].isin(groups).any():
            contrast = rows[rows["group"].isin([KIDP, *groups])]
            yield f"KIDp v {name}", contrast.assign(target=(contrast["group"] == KIDP).astype(float))


def subgroups(rows: pd.DataFrame, kind: str) -> Iterator[tuple[str, pd.DataFrame]]:
    main = headline_rows(rows)
    yield ALL, main
    if kind == "rounds":
        for name, contrast in kidp_against(rows):
            yield name, contrast
            if contrast["cohort"].nunique() > 1:  # a group may come from one clinic alone
                yield from ((f"{name}, clinic {clinic}", within) for clinic, within in contrast.groupby("cohort"))
    if (rows["group"] == SAME_DISH).any():
        yield SAME_DISH, rows[rows["group"] == SAME_DISH]
    ages = pd.cut(main["age"], [0, *SART_AGES.values()], right=False, labels=list(SART_AGES))
    divisions = {"clinic": main["cohort"], "age": ages, "band": main["band"]}
    if kind == "components":
        divisions = {"component": main["group"]} | divisions
    for name, values in divisions.items():
        if values.nunique() > 1:
            yield from ((f"{name} {value}", within) for value, within in main.groupby(values, observed=True))
