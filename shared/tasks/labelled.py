"""What the kinds share whose target is a column of the sheet, with one value for each embryo."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat, PositiveInt, model_validator

from embryoflow.shared.linear.calibration import Family
from embryoflow.shared.linear.covariates import OOCYTE_AGE, Covariates, refuse_labels, sheet_columns
from embryoflow.shared.models.weights import Model
from embryoflow.shared.settings import OneOrMore, Rule
from embryoflow.shared.tasks.frames import Timing, embryo_samples
from embryoflow.shared.tasks.labels import GardnerPart, Label, read_label
from embryoflow.shared.tasks.study import Funnel, Study
from embryoflow.shared.tasks.task import Task

GARDNER_PARTS = {"expansion": "expansion", "icm": "inner cell mass grade", "te": "trophectoderm grade"}


class LabelledTask(Task):
    column: str
    ignore: OneOrMore[str] | None = None
    grade: GardnerPart | None = None
    hours: NonNegativeFloat | None = None
    video: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    length: PositiveInt = 18
    tolerance: NonNegativeFloat = 2.0
    age: bool = False  # the oocyte's age is a covariate, and every embryo must have it
    covariates: Covariates = ()
    better: Literal["higher", "lower"] = "higher"  # which end `score` ranks first

    family: ClassVar[Family] = "number"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.video and (self.hours is not None or self.video[0] >= self.video[1]):
            raise ValueError("`video` is a first and a last hour, and takes the place of `hours`.")
        refuse_labels(self.covariates, self.label_columns)
        self.label()  # has checks of its own
        return self

    def label(self) -> Label:
        return Label.model_validate(self.model_dump(include=set(Label.model_fields)))

    def read_targets(self, labels: pd.DataFrame, where: str) -> pd.Series:
        """Returns a number by embryo, for those that have a label."""
        return read_label(self.label(), labels, where)

    @property
    def sheet_columns(self) -> list[str]:
        return [self.column, *sheet_columns(self.covariates), *super().sheet_columns]

    @property
    def label_columns(self) -> list[str]:
        return [self.column]

    @property
    def predicted(self) -> str:
        return f"the {GARDNER_PARTS[self.grade]} in “{self.column}”" if self.grade else f"“{self.column}”"

    @property
    def question(self) -> str:
        pictures = "one picture" if self.hours is None else f"the frame at {self.hours:g} h"
        if self.video:
            pictures = "{} frames from {:g} to {:g} h".format(self.length, *self.video)
        return f"Predicts {self.predicted} from {pictures}"

    def suits(self, model: Model) -> bool:
        return model.head == "linear" and model.view in ("frames", "clip" if self.video else "planes")

    def rules(self, models: Sequence[Model]) -> list[Rule]:
        return [
            *super().rules(models),
            ("length", bool(self.video), "with `video`"),
            ("tolerance", self.timing is not None, "with `hours` or `video`"),
        ]

    @property
    def timing(self) -> Timing | None:
        if self.video:
            return Timing(np.linspace(*self.video, self.length), self.tolerance)
        return None if self.hours is None else Timing(np.array([float(self.hours)]), self.tolerance)

    @property
    def selection(self) -> str:
        if self.video:
            return "{:.0f}to{:.0f}h".format(*self.video)
        return "stills" if self.hours is None else f"{self.hours:.0f}h"

    @property
    def clip_length(self) -> int | None:
        return self.length if self.video else None

    @property
    def needs_age(self) -> bool:
        return self.age

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.covariates, OOCYTE_AGE] if self.age else self.covariates))

    @property
    def calibrates_networks(self) -> bool:
        return self.family != "number" or bool(self.covariate_names)

    @property
    def lower_is_better(self) -> bool:
        return self.better == "lower"

    def samples(self, name: str, study: Study, funnel: Funnel) -> pd.DataFrame:
        targets = self.read_targets(study.labels, f"tasks.{name}")
        funnel.require(targets.index, "no label")
        if self.age:
            funnel.require(study.subjects["embryo"][study.subjects["age"].notna()], "no age")
        samples = embryo_samples(self.timing, study.central, funnel, name)
        return samples.assign(target=samples["embryo"].map(targets))
