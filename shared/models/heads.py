"""What follows a backbone: a clip's summary, the oocyte's age, and the output layer."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.shared.models.backbone import Backbone, Standardiser
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.weights import Model

LSTM_WIDTH, AGE_WIDTH, AGE_SCALE = 128, 10, 50


class TemporalPooling(nn.Module):
    """A BiLSTM over the frames' features, then additive attention over its steps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, LSTM_WIDTH, batch_first=True, bidirectional=True)
        both = 2 * LSTM_WIDTH
        self.attention = nn.Sequential(nn.Linear(both, both), nn.Tanh(), nn.Linear(both, 1, bias=False))

    def forward(self, frames: Tensor) -> Tensor:
        steps, _ = self.lstm(frames)
        return (self.attention(steps).softmax(dim=1) * steps).sum(dim=1)


class FeatureModel(nn.Module):
    """A copy of the backbone's top, which turns frozen features into (batch, frames, width) vectors."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.top, self.through, self.pooled = copy.deepcopy(backbone.top), backbone.through, backbone.blocks == 0
        self.standardiser = Standardiser(backbone.width)

    def features(self, frozen: Tensor) -> Tensor:
        if self.pooled:
            return self.standardiser(frozen)
        return self.through(self.top, frozen).mean(dim=(2, 3)).unflatten(0, frozen.shape[:2])


class TunedModel(FeatureModel):
    """Maps frozen features and ages to (batch, outputs)."""

    def __init__(self, backbone: Backbone, outputs: int, clip: bool, age: bool) -> None:
        super().__init__(backbone)
        self.clip = TemporalPooling(backbone.width) if clip and backbone.view == "frames" else None
        self.age = nn.Sequential(nn.Linear(1, AGE_WIDTH), nn.ReLU()) if age else None
        width = 2 * LSTM_WIDTH if self.clip else backbone.width
        self.output = nn.Linear(width + AGE_WIDTH if age else width, outputs)

    def forward(self, frozen: Tensor, ages: Tensor) -> Tensor:
        features = self.features(frozen)
        summary = self.clip(features) if self.clip else features[:, 0]
        if self.age:
            summary = torch.cat([summary, self.age(ages[:, None] / AGE_SCALE)], dim=1)
        return self.output(summary)


class EmbeddingModel(FeatureModel):
    """Maps frozen features to (batch, frames, width) unit vectors."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.output: nn.Module = nn.Identity()
        if self.pooled:  # with no block to train, a projection learns in its place
            self.output = nn.Linear(backbone.width, backbone.width)
            nn.init.eye_(self.output.weight)
            nn.init.zeros_(self.output.bias)

    def forward(self, frozen: Tensor, ages: Tensor) -> Tensor:
        return F.normalize(self.output(self.features(frozen)), dim=-1)


class AgeModel(nn.Module):
    """Logistic regression, or for a number linear regression, on the oocyte's age."""

    def __init__(self) -> None:
        super().__init__()
        self.output = nn.Linear(1, 1)

    def forward(self, frozen: Tensor, ages: Tensor) -> Tensor:
        return self.output(ages[:, None] - 35)


@dataclass(frozen=True)
class Encoder:
    """What each fold's model is built from."""

    model: Model
    architecture: Architecture
    network: Any  # whole, for a task that does not cut it
    backbone: Backbone | None

    def with_linear_head(self, outputs: int, bias: Tensor, clip: bool = False, age: bool = False) -> nn.Module:
        """Returns a model whose output starts as the bias, whatever the input."""
        model = TunedModel(self.backbone, outputs, clip, age) if self.backbone else AgeModel()
        nn.init.zeros_(model.output.weight)
        nn.init.constant_(model.output.bias, float(bias))
        return model
