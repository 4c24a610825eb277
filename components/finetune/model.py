"""A task and a network together: what a finished model's folder says of it, and how a fold's model is built."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pydantic import model_validator
from torch import Tensor, nn

from embryoflow.shared.linear.calibration import Calibration
from embryoflow.shared.linear.covariates import OOCYTE_AGE, Covariate
from embryoflow.shared.models.backbone import Backbone, to_channels_last
from embryoflow.shared.models.bundle import load_folds
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.models.segmentation import blank_encoder
from embryoflow.shared.models.weights import AGE, DESCRIPTION, Model
from embryoflow.shared.settings import Blocks
from embryoflow.shared.storage.artifact import FORMAT, Record
from embryoflow.shared.tasks.kinds import AnyTask
from embryoflow.shared.tasks.task import Task
from embryoflow.shared.training.devices import device

AGE_FROM_35 = Covariate(name=OOCYTE_AGE, mean=35)  # what a model of age alone takes


class TaskModelConfig(Record):
    format: int = FORMAT
    task: AnyTask
    model: Model
    architecture: Architecture
    blocks: Blocks
    scale: float  # the training targets' standard deviation
    folds: int
    covariates: list[Covariate]
    calibration: Calibration | None = None
    chosen: str = ""

    @model_validator(mode="before")
    @classmethod
    def _scale_age_as_format_1(cls, data: Any) -> Any:
        if "covariates" in data:
            return data
        with_picture = [Covariate(name=OOCYTE_AGE, deviation=50)] if data["task"].get("age") else []
        return data | {"covariates": [AGE_FROM_35] if data["architecture"]["name"] == AGE else with_picture}

    @property
    def covariate_width(self) -> int:
        return sum(covariate.width for covariate in self.covariates)

    @property
    def has_backbone(self) -> bool:
        return not self.task.whole_network and self.architecture.name != AGE


@dataclass(frozen=True)
class TaskModel:
    config: TaskModelConfig
    encoder: Encoder

    @classmethod
    def of(cls, config: TaskModelConfig, network: Any) -> "TaskModel":
        architecture, model = config.architecture, config.model
        backbone = None
        if config.has_backbone:
            backbone = Backbone(architecture, network, config.blocks, model.view, model.turns)
        return cls(config, Encoder(model, architecture, network, backbone, config.covariate_width))

    @classmethod
    def load(cls, folder: Path) -> tuple["TaskModel", list[nn.Module]]:
        """Loads a finished model and its folds."""
        config = TaskModelConfig.model_validate_json((folder / DESCRIPTION).read_text())
        architecture, model = config.architecture, config.model
        if config.has_backbone:
            network, backbone = None, Backbone.load(folder, architecture, model, config.blocks)
        else:
            network, backbone = blank_encoder(architecture), None
        loaded = cls(config, Encoder(model, architecture, network, backbone, config.covariate_width))
        return loaded, load_folds(folder, config.folds, loaded.build)

    @cached_property
    def task(self) -> Task:
        return self.config.task.scaled_by(self.config.scale)

    def frozen(self, images: Tensor) -> Tensor:
        return self.encoder.backbone.frozen(images) if self.encoder.backbone else images

    def build(self, mean_target: float = 0.5) -> nn.Module:
        network = self.task.build(self.encoder, torch.tensor(mean_target)).to(device())
        to_channels_last(network)
        return network
