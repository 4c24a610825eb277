"""A task's samples as batches on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from embryoflow.components.finetune.model import TaskModel
from embryoflow.shared.linear.covariates import encode
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.training.features import Fetch, on_device


class Batch(NamedTuple):
    inputs: Tensor
    covariates: Tensor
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
        self.covariates = on_device(encode(model.config.covariates, samples))
        self.targets = self.task.targets(samples)

    def take(self, rows: np.ndarray, training: bool = False) -> Batch:
        inputs, target = self.fetch(self.frames[rows]), self.targets(rows)
        if training and self.augment:
            inputs, target = self.task.augment(inputs, target)
        return Batch(inputs if self.stored else self.model.frozen(inputs), self.covariates[rows], target)

    @torch.no_grad()
    def predict(self, folds: Sequence[nn.Module], rows: np.ndarray, scores: bool = False) -> np.ndarray:
        """Returns (folds, rows, ...) values for the task's predictions, or `scores` for its calibration.

        The run and `score` both come through here.
        """
        task, found = self.task, []
        for chosen in in_batches(rows, task.default_batch):
            inputs, covariates, target = self.take(chosen)
            outputs = [fold(inputs, covariates) for fold in folds]
            found.append(
                torch.stack([task.scores(it) if scores else task.reduce(task.decode(it), target) for it in outputs])
            )
        return torch.cat(found, dim=1).cpu().numpy()
