"""The sets of embryos that results are given for."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.patients.parts import EXTERNAL, TEST
from embryoflow.shared.tasks.outcomes import ANEUPLOID, DISCARDED, HARD_DISCARDED, KIDP

ALL = "all"
SART_AGES = {"<35": 35, "35-37": 38, "38-40": 41, "41-42": 43, ">42": np.inf}
NEGATIVES = {ANEUPLOID: [ANEUPLOID], DISCARDED: [DISCARDED, HARD_DISCARDED], HARD_DISCARDED: [HARD_DISCARDED]}


def cohorts(predictions: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields the test patients, and each external cohort by its name."""
    if (predictions["part"] == TEST).any():
        yield TEST, predictions[predictions["part"] == TEST]
    external = predictions[predictions["part"] == EXTERNAL]
    yield from external.groupby(external["cohort"].fillna(EXTERNAL).replace(TEST, f"{TEST} ({EXTERNAL})"))


def first_cohort(predictions: pd.DataFrame) -> pd.DataFrame:
    return next(cohorts(predictions))[1]


def kidp_against(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields Erlich et al.'s other contrasts."""
    for name, groups in NEGATIVES.items():
        if rows["group"].isin(groups).any():
            contrast = rows[rows["group"].isin([KIDP, *groups])]
            yield f"KIDp v {name}", contrast.assign(target=(contrast["group"] == KIDP).astype(float))


def subgroups(rows: pd.DataFrame, reporting: Reporting) -> Iterator[tuple[str, pd.DataFrame]]:
    main = reporting.headline_rows(rows)
    yield ALL, main
    yield from reporting.subgroups(rows)
    ages = pd.cut(main["age"], [0, *SART_AGES.values()], right=False, labels=list(SART_AGES))
    divisions = {"clinic": main["cohort"], "age": ages, "band": main["band"]}
    for name, values in divisions.items():
        if values.nunique() > 1:
            yield from ((f"{name} {value}", within) for value, within in main.groupby(values, observed=True))
