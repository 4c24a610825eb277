"""A task's samples as batches on the device."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from embryoflow.components.finetune.model import TaskModel
from embryoflow.shared.training.augment import flip_rotate_zoom_shift
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.features import Fetch, as_images


class Batch(NamedTuple):
    inputs: Tensor
    ages: Tensor
    target: Tensor


def frames_of(samples: pd.DataFrame, view: str) -> np.ndarray:
    return np.stack(samples["planes" if view == "planes" else "frames"].tolist())


class BatchLoader:
    def __init__(self, samples: pd.DataFrame, learner: TaskModel, fetch: Fetch, stored: bool, augment: bool) -> None:
        """`fetch` gives the trunk's output if that is `stored`, and pictures if not."""
        self.samples, self.learner, self.fetch, self.stored = samples, learner, fetch, stored
        self.outlines = learner.description.task.kind == "components"
        self.augment = augment or self.outlines
        self.frames = frames_of(samples, learner.description.model.view)
        self.ages, self.targets = torch.tensor(samples[["age", "target"]].to_numpy(np.float32).T, device=device())

    def take(self, rows: np.ndarray, training: bool = False) -> Batch:
        inputs, target = self.fetch(self.frames[rows]), self.targets[rows]
        if self.outlines:
            target = torch.stack([as_images(list(masks)) for masks in self.samples["masks"].iloc[rows]])
        if training and self.augment and self.outlines:
            inputs, target = flip_rotate_zoom_shift(torch.cat([inputs, target], dim=1)).tensor_split([1], dim=1)
        elif training and self.augment:
            inputs = flip_rotate_zoom_shift(inputs)
        return Batch(inputs if self.stored else self.learner.frozen(inputs), self.ages[rows], target)
