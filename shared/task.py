"""A task as recipe data: which frames go in, and what is to come out."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from embryoflow.shared.settings import Name, OneOrMore, Settings
from embryoflow.shared.text import plain

Kind = Literal["regression", "binary", "stage", "components", "witnessing"]

KIDP, KIDN, KIDU = "KIDp", "KIDn", "KIDu"
ANEUPLOID, DISCARDED, HARD_DISCARDED = "aneuploid", "discarded", "hard-discarded"
ANY_DISH, SAME_DISH = "any dish", "same dish"
PLANES = (-15.0, 0.0, 15.0)


class Label(Settings):
    """A column of the sheet, read as a number for each embryo."""

    column: str | None = None
    positive: OneOrMore[str] | None = None
    negative: OneOrMore[str] | None = None
    ignore: OneOrMore[str] | None = None
    values: dict[str, float] = {}
    grade: Literal["expansion", "icm", "te"] | None = None  # take this part of a Gardner grade

    @model_validator(mode="after")
    def _lists_are_distinct(self) -> Self:
        lists = (self.positive, self.negative, self.ignore, self.values)
        listed = [value for values in lists for value in {plain(value) for value in values or ()}]
        if repeated := [value for value in listed if listed.count(value) > 1]:
            raise ValueError(f'"{repeated[0]}" is in more than one of positive, negative, ignore and values.')
        if (self.positive is None) != (self.negative is None):
            raise ValueError("Give both `positive` and `negative`.")
        return self


class Task(Label):
    kind: Kind
    hours: NonNegativeFloat | None = None
    video: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    length: PositiveInt = 18
    pair: tuple[NonNegativeFloat, NonNegativeFloat] = (96, 112)
    tolerance: NonNegativeFloat = 2.0
    age: bool = False
    better: Literal["higher", "lower"] = "higher"  # which end `score` ranks first
    offset: float = 0.0
    scale: PositiveFloat | None = None  # the network learns (target - offset) / scale; by default the targets' SD
    stages: tuple[OneOrMore[str], ...] = ()
    stage_times: bool = False  # stages come from sheet columns of their names, in hours
    per_stage: PositiveInt | None = None
    masks: tuple[Name, ...] = ("ICM", "TE", "ZP")
    bands: dict[str, tuple[float, float]] = {}
    band_column: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        labelled = self.kind in ("regression", "binary")
        if labelled != (self.column is not None):
            raise ValueError(f"A {self.kind} task {'needs a' if labelled else 'takes no'} `column`.")
        if self.kind == "stage" and len(self.stages) < 2:
            raise ValueError("A stage task needs `stages`: two or more, in order.")
        if not labelled and (self.video or self.age):
            raise ValueError("`video` and `age` are for regression and binary tasks.")
        if self.video and (self.hours is not None or self.video[0] >= self.video[1]):
            raise ValueError("`video` is a first and a last hour, and takes the place of `hours`.")
        return self

    @property
    def sheet_columns(self) -> list[str]:
        times = [name for names in self.stages for name in names] if self.stage_times else []
        return [column for column in (self.column, self.band_column, *times) if column]

    @property
    def selection(self) -> str:
        """Tasks with the same selection share one pass of a frozen trunk."""
        if self.kind == "stage":
            return "stages"
        if self.kind == "witnessing":
            return "{:.0f}and{:.0f}h".format(*self.pair)
        if self.video:
            return "{:.0f}to{:.0f}h".format(*self.video)
        return "stills" if self.hours is None else f"{self.hours:.0f}h"


class Outcomes(Settings):
    """What became of each embryo, for the ranking rounds."""

    transferred: str | None = None  # on a transferred embryo's row: how many went in together
    sacs: str | None = None
    kid: Label | None = None
    discarded: Label | None = None
    blastocyst: Label | None = None
    aneuploid: Label | None = None
    scores: dict[Name, Label] = {}  # outside scores to compare with; higher is better
    hours: tuple[NonNegativeFloat, NonNegativeFloat] = (30, 120)
    test_hours: NonNegativeFloat = 114

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        if (self.kid is not None) == bool(self.transferred and self.sacs):
            raise ValueError("Give either the columns `transferred` and `sacs`, or `kid`.")
        if any(label.column is None for label in self.labels):
            raise ValueError("Each of kid, discarded, blastocyst, aneuploid and scores needs a `column`.")
        return self

    @property
    def labels(self) -> list[Label]:
        given = (self.kid, self.discarded, self.blastocyst, self.aneuploid, *self.scores.values())
        return [label for label in given if label]

    @property
    def sheet_columns(self) -> list[str]:
        return [column for column in (self.transferred, self.sacs, *(label.column for label in self.labels)) if column]
