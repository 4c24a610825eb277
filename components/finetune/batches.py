"""A task's samples as batches on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from embryoflow.components.finetune.model import TaskModel
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.training.features import Fetch, on_device


class Batch(NamedTuple):
    inputs: Tensor
    ages: Tensor
    target: Tensor


def frames_of(samples: pd.DataFrame, view: str) -> np.ndarray:
    return np.stack(samples["planes" if view == "planes" else "frames"].tolist())


class BatchLoader:
    def __init__(
        self, samples: pd.DataFrame, model: TaskModel, fetch: Fetch, stored: bool = False, augment: bool = False
    ) -> None:
        """Reads through `fetch`, which gives the trunk's output if that is `stored`, and pictures if not."""
        self.samples, self.model, self.task, self.fetch, self.stored = samples, model, model.task, fetch, stored
        self.augment = augment or self.task.whole_network
        self.frames = frames_of(samples, model.config.model.view)
        self.ages, self.targets = on_device(samples["age"]), self.task.targets(samples)

    def take(self, rows: np.ndarray, training: bool = False) -> Batch:
        inputs, target = self.fetch(self.frames[rows]), self.targets(rows)
        if training and self.augment:
            inputs, target = self.task.augment(inputs, target)
        return Batch(inputs if self.stored else self.model.frozen(inputs), self.ages[rows], target)

    @torch.no_grad()
    def predict(self, folds: Sequence[nn.Module], rows: np.ndarray) -> np.ndarray:
        """Returns (folds, rows, ...) values for the task's predictions. The run and `score` both come through here."""
        found = []
        for chosen in in_batches(rows, self.task.default_batch):
            inputs, ages, target = self.take(chosen)
            found.append(
                torch.stack([self.task.reduce(self.task.decode(fold(inputs, ages)), target) for fold in folds])
            )
        return torch.cat(found, dim=1).cpu().numpy()
