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
from embryoflow.shared.evaluation.baselines import CHANCE, chance, logistic_curve
from embryoflow.shared.evaluation.clinical import AT_THRESHOLD, CALIBRATION, are_probabilities, net_benefit
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Averaged, Chart, Reporting
from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.settings import OneOrMore, Search
from embryoflow.shared.tasks.labelled import LabelledTask
from embryoflow.shared.tasks.labels import is_binary, read_label
from embryoflow.shared.training.losses import smoothed_bce

THRESHOLDS = np.arange(1, 100) / 100


def _decision_curve(by_model: dict[str, pd.DataFrame], lead: str) -> Chart:
    def benefit(rows: pd.DataFrame) -> pd.Series:
        return pd.Series(net_benefit(rows["target"].to_numpy(), rows["prediction"].to_numpy(), THRESHOLDS), THRESHOLDS)

    own = by_model[lead]
    alike = {model: benefit(rows) for model, rows in by_model.items() if len(rows) == len(own)}
    shown = THRESHOLDS[: max(np.searchsorted(THRESHOLDS, own["prediction"].max() + 0.05), 10)]
    caption = (
        "Decision curve. A threshold is the least probability at which you would act. "
        "Acting on a model pays where its line is above all others."
    )
    image = figures.decision_curve(pd.DataFrame(alike).loc[shown], benefit(own.assign(prediction=1)).loc[shown])
    return Chart(caption, image, name="decision-curve")


def probability_charts(averaged: Averaged) -> Iterator[Chart]:
    probabilities = {
        model: rows
        for model, rows in averaged.by_model.items()
        if rows["target"].nunique() == 2 and are_probabilities(rows["prediction"].to_numpy())
    }
    if averaged.lead in probabilities:
        caption = "Calibration, in bins of equal count. Right probabilities lie on the dotted line."
        yield Chart(caption, figures.calibration(probabilities), name="calibration")
        yield _decision_curve(probabilities, averaged.lead)


def _charts(averaged: Averaged) -> Iterator[Chart]:
    yield Chart("ROC. Guessing follows the dotted line.", figures.roc(averaged.by_model), name="roc")
    yield from probability_charts(averaged)


class BinaryTask(LabelledTask):
    kind: Literal["binary"]
    positive: OneOrMore[str] | None = None
    negative: OneOrMore[str] | None = None

    family = "ordered"
    loss_keys = ("smoothing",)
    reporting = Reporting(
        metrics_named("auroc", "auprc"),
        baselines={CHANCE: chance},
        from_number=logistic_curve,
        within="auroc",
        clinical=AT_THRESHOLD | CALIBRATION,
        threshold="rates",
        charts=_charts,
        ranks_cycles=True,
        accepts=is_binary,
        recognises=is_binary,
    )

    @property
    def class_names(self) -> tuple[str, ...]:
        return "negative", "positive"

    @property
    def predicted(self) -> str:
        positive, negative = " or ".join(self.positive or ["1"]), " or ".join(self.negative or ["0"])
        return f"whether {super().predicted} is {positive} (positive) or else {negative},"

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
