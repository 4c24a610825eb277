"""Classes that have no order, such as the way in which an embryo arrested."""

__lazy_modules__ = ["embryoflow.shared.models.heads", "torch", "torch.nn.functional"]

from collections.abc import Sequence
from typing import Literal

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from embryoflow.shared.evaluation import baselines
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.models.weights import AGE, Model
from embryoflow.shared.settings import Rule, Search
from embryoflow.shared.tasks.classes import ClassTask, are_places, confusion_chart, surprise


def _likeliest(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.argmax(axis=1)


class MulticlassTask(ClassTask):
    kind: Literal["multiclass"]

    family = "unordered"
    reporting = Reporting(
        metrics_named("top1", "kappa"),
        baselines={baselines.COMMONEST: baselines.commonest},
        from_number=baselines.commonest_in_ranges,
        within="kappa",
        decide=_likeliest,
        charts=confusion_chart,
        error=surprise,
        accepts=are_places,
    )

    def suits(self, model: Model) -> bool:
        return model.backbone != AGE and super().suits(model)

    def rules(self, models: Sequence[Model]) -> list[Rule]:
        return [*super().rules(models), ("better", False, "where the classes have an order")]

    @property
    def has_saliency(self) -> bool:
        return False

    def build(self, encoder: Encoder, mean_target: Tensor) -> nn.Module:
        return encoder.with_linear_head(len(self.classes), mean_target * 0, bool(self.clip_length))

    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor:
        return cross_entropy(output, target.long())

    def decode(self, output: Tensor) -> Tensor:
        return output.softmax(dim=1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return _likeliest(probabilities)
