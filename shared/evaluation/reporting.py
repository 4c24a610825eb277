"""How the predictions of one kind of task are evaluated and shown."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd
from numpy.typing import ArrayLike

from embryoflow.shared.evaluation.baselines import AGE_ALONE, COVARIATES_ALONE
from embryoflow.shared.evaluation.metrics import Metric


class Chart(NamedTuple):
    caption: str
    image: bytes
    wide: bool = False


class Averaged(NamedTuple):
    """The first cohort's `target` and `prediction`, averaged over the folds as an exported model gives them."""

    by_model: dict[str, pd.DataFrame]  # without scores from the sheet, and of the baselines only those of covariates
    lead: str  # the model that the report speaks of
    classes: tuple[str, ...]
    lead_folds: pd.DataFrame  # its rows before they were averaged


@dataclass(frozen=True)
class Reporting:
    metrics: Mapping[str, Metric]  # the first is the headline
    # By name: from all samples, and the labelled ones that it may learn from, to samples with a `prediction`.
    baselines: Mapping[str, Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]] = field(default_factory=dict)
    charts: Callable[[Averaged], Iterable[Chart]] = lambda averaged: ()
    # From a model's name and the file that its training drew.
    illustration: Callable[[str, bytes], Chart] = lambda model, image: Chart(
        f"{model} on test embryos: Score-CAM, bright where the picture raises the prediction.", image, wide=True
    )
    ranks_cycles: bool = False  # whether the order within a cycle means anything
    order: Callable[[pd.DataFrame], ArrayLike] = lambda rows: rows["prediction"]  # of one model's rows, for that
    # How wrong each of one model's rows is, for the page of worst errors.
    error: Callable[[pd.DataFrame], ArrayLike] = lambda rows: (rows["prediction"] - rows["target"]).abs()
    headline_rows: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows.dropna(subset="target")
    # From a cohort's rows to named sets of them, beside those by clinic, age and band.
    subgroups: Callable[[pd.DataFrame], Iterable[tuple[str, pd.DataFrame]]] = lambda rows: ()
    # For `compare`: whether someone's predictions can be of this kind, and whether they are taken to be.
    accepts: Callable[[pd.DataFrame], bool] = lambda rows: True
    recognises: Callable[[pd.DataFrame], bool] = lambda rows: False

    @property
    def baseline_names(self) -> list[str]:
        """Its own baselines, and those of covariates, which come with the predictions."""
        return list(dict.fromkeys([*self.baselines, AGE_ALONE, COVARIATES_ALONE]))
