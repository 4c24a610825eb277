"""What the kinds share whose network learns one number, on a scale of its own."""

__lazy_modules__ = ["embryoflow.shared.models.heads", "embryoflow.shared.training.losses", "torch"]

from typing import ClassVar, Self

from pydantic import PositiveFloat
from torch import Tensor, nn

from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.settings import Search
from embryoflow.shared.tasks.task import Task
from embryoflow.shared.training.losses import log_cosh


class NumericTask(Task):
    offset: float = 0.0
    scale: PositiveFloat | None = None  # the network learns (target - offset) / scale; by default the targets' SD

    target_has_ranges: ClassVar[bool] = True

    def scaled_by(self, deviation: float) -> Self:
        return self.model_copy(update={"scale": self.scale or deviation})

    def normalised(self, target: Tensor) -> Tensor:
        return (target - self.offset) / (self.scale or 1)

    def build(self, encoder: Encoder, mean_target: Tensor) -> nn.Module:
        return encoder.with_linear_head(1, self.normalised(mean_target), bool(self.clip_length))

    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor:
        return log_cosh(output[:, 0], self.normalised(target))

    def decode(self, output: Tensor) -> Tensor:
        return output[:, 0] * (self.scale or 1) + self.offset
