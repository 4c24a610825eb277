"""What follows a backbone: a clip's summary, the covariates, and the output layer."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.shared.models.backbone import Backbone, Standardiser
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.weights import Model

LSTM_WIDTH, COVARIATE_WIDTH = 128, 10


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
    """Maps frozen features and standardised covariates to (batch, outputs)."""

    def __init__(self, backbone: Backbone, outputs: int, clip: bool, covariates: int) -> None:
        super().__init__(backbone)
        self.clip = TemporalPooling(backbone.width) if clip and backbone.view == "frames" else None
        # FEMI's dense layer on age, which takes all covariates. Stored models use this name.
        self.age = nn.Sequential(nn.Linear(covariates, COVARIATE_WIDTH), nn.ReLU()) if covariates else None
        width = 2 * LSTM_WIDTH if self.clip else backbone.width
        self.output = nn.Linear(width + COVARIATE_WIDTH if covariates else width, outputs)

    def forward(self, frozen: Tensor, covariates: Tensor) -> Tensor:
        features = self.features(frozen)
        summary = self.clip(features) if self.clip else features[:, 0]
        if self.age:
            summary = torch.cat([summary, self.age(covariates)], dim=1)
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

    def forward(self, frozen: Tensor, covariates: Tensor) -> Tensor:
        return F.normalize(self.output(self.features(frozen)), dim=-1)


class AgeModel(nn.Module):
    """Logistic regression, or for a number linear regression, on the oocyte's age."""

    def __init__(self) -> None:
        super().__init__()
        self.output = nn.Linear(1, 1)

    def forward(self, frozen: Tensor, covariates: Tensor) -> Tensor:
        return self.output(covariates)


@dataclass(frozen=True)
class Encoder:
    """What each fold's model is built from."""

    model: Model
    architecture: Architecture
    network: Any  # whole, for a task that does not cut it
    backbone: Backbone | None
    covariates: int = 0  # their width

    def with_linear_head(self, outputs: int, bias: Tensor, clip: bool = False) -> nn.Module:
        """Returns a model whose output starts as the bias, whatever the input."""
        model = TunedModel(self.backbone, outputs, clip, self.covariates) if self.backbone else AgeModel()
        nn.init.zeros_(model.output.weight)
        nn.init.constant_(model.output.bias, float(bias))
        return model
