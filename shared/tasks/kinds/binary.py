"""An outcome that an embryo has or lacks, such as euploidy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import pandas as pd

from embryoflow.shared.evaluation import baselines
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Averaged, Chart, Reporting
from embryoflow.shared.settings import OneOrMore, Search
from embryoflow.shared.tasks.labelled import LabelledTask
from embryoflow.shared.tasks.labels import is_binary, read_label

if TYPE_CHECKING:
    from torch import Tensor, nn

    from embryoflow.shared.models.heads import Encoder


def _charts(averaged: Averaged) -> Iterator[Chart]:
    from embryoflow.shared.evaluation import figures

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

    loss_keys = ("smoothing",)
    reporting = Reporting(
        metrics_named("auroc", "auprc"),
        baselines={baselines.CHANCE: baselines.chance, baselines.AGE_ALONE: baselines.age_alone},
        charts=_charts,
        ranks_cycles=True,
        accepts=is_binary,
        recognises=is_binary,
    )

    def read_targets(self, labels: pd.DataFrame, where: str) -> pd.Series:
        return read_label(self.label(), labels, where, binary=True)

    def build(self, encoder: Encoder, mean_target: Tensor) -> nn.Module:
        return encoder.with_linear_head(1, mean_target.logit(), bool(self.clip_length), self.uses_age)

    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor:
        from embryoflow.shared.training.losses import smoothed_bce

        return smoothed_bce(output[:, 0], target, search.smoothing)

    def decode(self, output: Tensor) -> Tensor:
        return output[:, 0].sigmoid()
