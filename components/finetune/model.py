"""A task and a network together: how to build a fold's model, its loss, and its answers in the clinic's units."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.shared.models import heads, segmentation
from embryoflow.shared.models.backbone import Backbone, to_channels_last
from embryoflow.shared.models.encoders import Architecture, read_tensors
from embryoflow.shared.models.weights import AGE, DESCRIPTION, Model
from embryoflow.shared.settings import Blocks, Search
from embryoflow.shared.storage.artifact import FORMAT, Record
from embryoflow.shared.tasks.task import Task
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.losses import dice_and_bce, log_cosh, semi_hard_triplet, smoothed_bce


class TaskModelConfig(Record):
    format: int = FORMAT
    task: Task
    model: Model
    architecture: Architecture
    blocks: Blocks
    scale: float
    folds: int
    chosen: str = ""

    @property
    def has_backbone(self) -> bool:
        return self.task.kind != "components" and self.architecture.name != AGE


@dataclass(frozen=True)
class TaskModel:
    description: TaskModelConfig
    network: Any  # where each fold's model starts from, if there is no backbone
    backbone: Backbone | None

    @classmethod
    def of(cls, description: TaskModelConfig, network: Any) -> "TaskModel":
        architecture, model = description.architecture, description.model
        if not description.has_backbone:
            return cls(description, network, None)
        return cls(description, network, Backbone(architecture, network, description.blocks, model.view, model.turns))

    @classmethod
    def load(cls, folder: Path) -> tuple["TaskModel", list[nn.Module]]:
        """A finished model, and its folds ready for inference."""
        description = TaskModelConfig.model_validate_json((folder / DESCRIPTION).read_text())
        architecture = description.architecture
        if description.has_backbone:
            learner = cls(description, None, Backbone.load(folder, architecture, description.model, description.blocks))
        else:
            learner = cls(description, segmentation.blank_encoder(architecture), None)
        folds = [learner.build().eval() for _ in range(description.folds)]
        for fold, model in enumerate(folds):
            model.load_state_dict(read_tensors(folder / f"fold{fold}.safetensors"))
        return learner, folds

    @property
    def classifies(self) -> bool:
        return self.description.model.head == "softmax"

    def frozen(self, images: Tensor) -> Tensor:
        return self.backbone.frozen(images) if self.backbone else images

    def build(self, mean_target: float = 0.5) -> nn.Module:
        """A head starts with zero weights, answering the training mean."""
        task, architecture = self.description.task, self.description.architecture
        if task.kind == "components":
            outliner = (
                segmentation.MedSam if architecture.name == segmentation.MEDSAM else segmentation.SegmentationModel
            )
            network = outliner(architecture, self.network, len(task.masks)).to(device())
            to_channels_last(network)
            return network
        outputs = len(task.stages) if self.classifies else 1
        model = heads.TunedModel(self.backbone, task, outputs) if self.backbone else heads.AgeModel()
        if task.kind != "witnessing" and isinstance(model.output, nn.Linear):
            mean = torch.tensor(mean_target)
            nn.init.constant_(model.output.bias, float(mean.logit() if task.kind == "binary" else self._scaled(mean)))
        return model.to(device())

    def _scaled(self, target: Tensor) -> Tensor:
        return (target - self.description.task.offset) / self.description.scale

    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor:
        kind = self.description.task.kind
        if kind == "components":
            return dice_and_bce(output, target)
        if kind == "witnessing":
            return semi_hard_triplet(output, search.margin)
        if kind == "binary":
            return smoothed_bce(output[:, 0], target, search.smoothing)
        if self.classifies:
            return F.cross_entropy(output, target.long())
        return log_cosh(output[:, 0], self._scaled(target))

    def answer(self, output: Tensor) -> Tensor:
        """Probabilities, a number in the label's units, or witnessing's vectors."""
        task = self.description.task
        if task.kind == "witnessing":
            return output
        if task.kind in ("components", "binary"):
            return output.sigmoid() if task.kind == "components" else output[:, 0].sigmoid()
        if self.classifies:  # the likeliest stage, nudged towards the likelier of its neighbours
            probability, likeliest = F.pad(output.softmax(dim=1), (1, 1)), output.argmax(dim=1, keepdim=True)
            return (likeliest + (probability.gather(1, likeliest + 2) - probability.gather(1, likeliest)) / 2)[:, 0]
        return output[:, 0] * self.description.scale + task.offset
