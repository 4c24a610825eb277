"""A task as recipe data: which frames go in, and what is to come out."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from embryoflow.shared.settings import Name, OneOrMore
from embryoflow.shared.tasks.labels import Label

Kind = Literal["regression", "binary", "stage", "components", "witnessing"]

ANY_DISH, SAME_DISH = "any dish", "same dish"
PLANES = (-15.0, 0.0, 15.0)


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
