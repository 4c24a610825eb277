"""What became of each embryo, as the ranking rounds read it."""

from typing import Self

from pydantic import NonNegativeFloat, model_validator

from embryoflow.shared.linear.covariates import Covariates, refuse_labels, sheet_columns
from embryoflow.shared.settings import Name, Settings
from embryoflow.shared.tasks.labels import Label

KIDP, KIDN, KIDU = "KIDp", "KIDn", "KIDu"

ANEUPLOID, DISCARDED, HARD_DISCARDED = "aneuploid", "discarded", "hard-discarded"
ANEUPLOID_DISCARDED, ANEUPLOID_HARD_DISCARDED = "aneuploid, discarded", "aneuploid, hard-discarded"

# The sets that KIDp is compared with beside KIDn, and the groups in each. An embryo has one group, and several sets.
NEGATIVES = {
    ANEUPLOID: [ANEUPLOID, ANEUPLOID_DISCARDED, ANEUPLOID_HARD_DISCARDED],
    DISCARDED: [DISCARDED, HARD_DISCARDED, ANEUPLOID_DISCARDED, ANEUPLOID_HARD_DISCARDED],
    HARD_DISCARDED: [HARD_DISCARDED, ANEUPLOID_HARD_DISCARDED],
}


class OutsideScore(Label):
    """A score in the sheet, to compare the rounds with. Higher is better."""

    hours: NonNegativeFloat | None = None  # when it is given; by default at the test hour
    embryologist: bool = False  # a person's judgement, as opposed to a rule set such as KIDScore


class Outcomes(Settings):
    """What became of each embryo, for the ranking rounds."""

    transferred: str | None = None  # on a transferred embryo's row: how many went in together
    sacs: str | None = None
    kid: Label | None = None
    discarded: Label | None = None
    blastocyst: Label | None = None
    aneuploid: Label | None = None
    scores: dict[Name, OutsideScore] = {}
    covariates: Covariates = ()
    hours: tuple[NonNegativeFloat, NonNegativeFloat] = (30, 120)
    test_hours: NonNegativeFloat = 114

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        if (self.kid is not None) == bool(self.transferred and self.sacs):
            raise ValueError("Give either the columns `transferred` and `sacs`, or `kid`.")
        if any(label.column is None for label in self.labels):
            raise ValueError("Each of kid, discarded, blastocyst, aneuploid and scores needs a `column`.")
        refuse_labels(self.covariates, self.label_columns)
        return self

    @property
    def labels(self) -> list[Label]:
        given = (self.kid, self.discarded, self.blastocyst, self.aneuploid, *self.scores.values())
        return [label for label in given if label]

    @property
    def label_columns(self) -> list[str]:
        return [column for column in (self.sacs, self.kid.column if self.kid else None) if column]

    @property
    def sheet_columns(self) -> list[str]:
        columns = [self.transferred, self.sacs, *(label.column for label in self.labels)]
        return [*filter(None, columns), *sheet_columns(self.covariates)]
