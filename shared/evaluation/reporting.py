"""How the predictions of one kind of task are evaluated and shown."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from embryoflow.shared.evaluation.baselines import AGE_ALONE, COVARIATES_ALONE, Baseline, FromNumber
from embryoflow.shared.evaluation.metrics import Metric

Decision = Callable[[np.ndarray], np.ndarray]  # from (samples, classes) probabilities to a class's place


class Chart(NamedTuple):
    caption: str
    image: bytes  # SVG, or JPEG where it shows embryos
    wide: bool = False
    name: str = ""  # of its file, if it is exported


class Averaged(NamedTuple):
    """A cohort's `target` and `prediction`, averaged over the folds as an exported model gives them."""

    by_model: dict[str, pd.DataFrame]  # without scores from the sheet, and of the baselines only the strongest
    lead: str  # the model that the report speaks of
    classes: tuple[str, ...]


def absolute_error(rows: pd.DataFrame) -> ArrayLike:
    return (rows["prediction"] - rows["target"]).abs()


def error_in_rank(rows: pd.DataFrame) -> ArrayLike:
    """For scores of a yes or a no that are no probabilities."""
    return (rows["prediction"].rank(pct=True) - rows["target"]).abs()


@dataclass(frozen=True)
class Reporting:
    metrics: Mapping[str, Metric]  # by which models are compared. The first is the headline
    baselines: Mapping[str, Baseline] = field(default_factory=dict)  # the first is a constant
    from_number: FromNumber | None = None  # with it, each subgroup gets a baseline
    # A number that counts as a subgroup wherever samples have it: its name, its baseline's, and how to read it.
    always_known: tuple[str, str, Callable[[pd.DataFrame], pd.Series]] = ("age", AGE_ALONE, itemgetter("age"))
    within: str | None = None  # one of the metrics, in which knowing the subgroup alone cannot beat guessing
    clinical: Mapping[str, Metric] = field(default_factory=dict)  # further figures of whole cohorts
    threshold: Literal["rates", "f1"] | None = None  # what it is best for, where a target is a yes or a no
    decide: Decision | None = None  # where the folds' probabilities are averaged, and not their answers
    unit: str = "embryos"  # what its samples are
    charts: Callable[[Averaged], Iterable[Chart]] = lambda averaged: ()
    # From a model's name and the file that its training drew.
    illustration: Callable[[str, bytes], Chart] = lambda model, image: Chart(
        f"{model} on test embryos: Score-CAM, bright where the picture raises the prediction.", image, wide=True
    )
    error: Callable[[pd.DataFrame], ArrayLike] = absolute_error  # how wrong each of one model's rows is
    ranks_cycles: bool = False  # whether the order within a cycle means anything
    order: Callable[[pd.DataFrame], ArrayLike] = lambda rows: rows["prediction"]  # of one model's rows, for that
    headline_rows: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows.dropna(subset="target")
    # From a cohort's rows to named sets of them, beside those by clinic, age and band.
    subgroups: Callable[[pd.DataFrame], Iterable[tuple[str, pd.DataFrame]]] = lambda rows: ()
    # For `compare`: whether someone's predictions can be of this kind, and whether they are taken to be.
    accepts: Callable[[pd.DataFrame], bool] = lambda rows: True
    recognises: Callable[[pd.DataFrame], bool] = lambda rows: False

    @property
    def headline(self) -> str:
        return next(iter(self.metrics))

    @property
    def has_events(self) -> bool:
        return self.threshold is not None

    @property
    def baseline_names(self) -> list[str]:
        """Its own baselines, and those of covariates, which come with the predictions."""
        return list(dict.fromkeys([*self.baselines, AGE_ALONE, COVARIATES_ALONE]))
