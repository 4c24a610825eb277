"""An outcome that an embryo has or lacks, such as euploidy."""

__lazy_modules__ = [
    "embryoflow.shared.evaluation",
    "embryoflow.shared.models.heads",
    "embryoflow.shared.training.losses",
    "torch",
]

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd
from torch import Tensor, nn

from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.baselines import AGE_ALONE, CHANCE, age_alone, chance
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Averaged, Chart, Reporting
from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.settings import OneOrMore, Search
from embryoflow.shared.tasks.labelled import LabelledTask
from embryoflow.shared.tasks.labels import is_binary, read_label
from embryoflow.shared.training.losses import smoothed_bce


def _charts(averaged: Averaged) -> Iterator[Chart]:
    yield Chart("ROC of the fold models' average.", figures.roc(averaged.by_model))
    probabilities = {
        model: rows
        for model, rows in averaged.by_model.items()
        if rows["target"].nunique() == 2 and rows["prediction"].between(0, 1).all()
    }
    if probabilities:
        yield Chart("Calibration, in bins of equal count.", figures.calibration(probabilities))


class BinaryTask(LabelledTask):
    kind: Literal["binary"]
    positive: OneOrMore[str] | None = None
    negative: OneOrMore[str] | None = None

    family = "ordered"
    loss_keys = ("smoothing",)
    reporting = Reporting(
        metrics_named("auroc", "auprc"),
        baselines={CHANCE: chance, AGE_ALONE: age_alone},
        charts=_charts,
        ranks_cycles=True,
        accepts=is_binary,
        recognises=is_binary,
    )

    @property
    def class_names(self) -> tuple[str, ...]:
        return "negative", "positive"

    def read_targets(self, labels: pd.DataFrame, where: str) -> pd.Series:
        return read_label(self.label(), labels, where, binary=True)

    def build(self, encoder: Encoder, mean_target: Tensor) -> nn.Module:
        return encoder.with_linear_head(1, mean_target.logit(), bool(self.clip_length))

    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor:
        return smoothed_bce(output[:, 0], target, search.smoothing)

    def decode(self, output: Tensor) -> Tensor:
        return output[:, 0].sigmoid()

    def calibrated_predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        return samples.assign(prediction=values[:, 1])
