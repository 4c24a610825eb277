"""What follows a backbone: a clip's summary, the oocyte's age, and the output layer."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.shared.models.backbone import Backbone, Standardiser
from embryoflow.shared.tasks.task import Task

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


class TunedModel(nn.Module):
    """A copy of the backbone's top, and a head. It maps frozen features and ages to (batch, outputs), or for
    witnessing to (batch, 2, width) unit vectors."""

    def __init__(self, backbone: Backbone, task: Task, outputs: int) -> None:
        super().__init__()
        self.top, self.through, self.pooled = copy.deepcopy(backbone.top), backbone.through, backbone.blocks == 0
        width = backbone.width
        self.standardiser = Standardiser(width)
        self.clip = TemporalPooling(width) if task.video and backbone.view == "frames" else None
        self.age = nn.Sequential(nn.Linear(1, AGE_WIDTH), nn.ReLU()) if task.age else None
        self.witnessing = task.kind == "witnessing"
        self.output: nn.Module = nn.Identity()
        if not self.witnessing:
            self.output = nn.Linear((2 * LSTM_WIDTH if self.clip else width) + AGE_WIDTH * task.age, outputs)
            nn.init.zeros_(self.output.weight)
        elif self.pooled:  # with no block to train, a projection learns in its place
            self.output = nn.Linear(width, width)
            nn.init.eye_(self.output.weight)
            nn.init.zeros_(self.output.bias)

    def forward(self, frozen: Tensor, ages: Tensor) -> Tensor:
        if self.pooled:
            features = self.standardiser(frozen)
        else:
            features = self.through(self.top, frozen).mean(dim=(2, 3)).unflatten(0, frozen.shape[:2])
        if self.witnessing:
            return F.normalize(self.output(features), dim=-1)
        summary = self.clip(features) if self.clip else features[:, 0]
        if self.age:
            summary = torch.cat([summary, self.age(ages[:, None] / AGE_SCALE)], dim=1)
        return self.output(summary)


class AgeModel(nn.Module):
    """Logistic regression, or for a number linear regression, on the oocyte's age."""

    def __init__(self) -> None:
        super().__init__()
        self.output = nn.Linear(1, 1)
        nn.init.zeros_(self.output.weight)

    def forward(self, frozen: Tensor, ages: Tensor) -> Tensor:
        return self.output(ages[:, None] - 35)
