"""What became of the embryos of the ranking rounds: Erlich et al.'s tables 1 and 2."""

from collections.abc import Iterator

import pandas as pd

from embryoflow.components.evaluate.report.page import Table
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.tasks.outcomes import ANEUPLOID, DISCARDED, HARD_DISCARDED, KIDN, KIDP, KIDU, NEGATIVES


def _memberships(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Tells for each embryo which of the tables' sets it is in, and leaves out the sets that are empty."""
    group, discarded = outcomes["group"], outcomes["group"].isin(NEGATIVES[DISCARDED])
    aneuploid = outcomes.reindex(columns=["aneuploid"])["aneuploid"]  # a table of an earlier release has only groups
    sets = pd.DataFrame(
        {
            **{name: group == name for name in (KIDP, KIDN, KIDU)},
            "Discarded": discarded,
            "Hard-discarded": group.isin(NEGATIVES[HARD_DISCARDED]),
            "Not-KID": ~group.isin([KIDP, KIDN, KIDU]) & ~discarded,
            "Euploid": aneuploid == 0,
            "Aneuploid": (aneuploid == 1) | group.isin(NEGATIVES[ANEUPLOID]),
        }
    )
    return sets.loc[:, sets.any()]


def outcome_tables(outcomes: pd.DataFrame) -> Iterator[Table]:
    sets = _memberships(outcomes)
    by_clinic = pd.concat([sets.groupby(outcomes["cohort"]).sum(), sets.sum().to_frame("Total").T])
    caption = (
        "Embryos by clinic and outcome. Hard-discarded ones are among the discarded. Not-KID ones have no known "
        "transfer and were not discarded. Ploidy cuts across the other columns."
    )
    yield Table(caption, by_clinic.map("{:,}".format).reset_index(names="Clinic"))
    part = outcomes["part"].mask(may_learn_from(outcomes["part"]), "training and validation")
    by_part = sets.groupby(part).sum().sort_index(ascending=False)
    caption = "Embryos by part and outcome. Only those filmed to the test hour are tested."
    yield Table(caption, by_part.map("{:,}".format).reset_index(names="Part"))
