"""A finished network's answers for new samples."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor, nn

from embryoflow.components.finetune.batches import BatchLoader
from embryoflow.components.finetune.model import TaskModel, TaskModelConfig
from embryoflow.shared.linear.covariates import encode
from embryoflow.shared.training.features import Fetch


@dataclass(frozen=True)
class FinishedNetwork:
    model: TaskModel
    folds: list[nn.Module]

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*TaskModel.load(folder))

    @property
    def config(self) -> TaskModelConfig:
        return self.model.config

    @property
    def has_vectors(self) -> bool:
        return self.config.has_backbone and self.config.model.view == "frames"

    def vectors(self, images: Tensor) -> Tensor:
        """Returns the pooled features of the first fold."""
        backbone = self.model.encoder.backbone
        assert backbone
        return backbone.pooled(self.folds[0].get_submodule("top"), images)

    def _outputs(self, samples: pd.DataFrame, images: Fetch, scores: bool) -> np.ndarray:
        loader = BatchLoader(samples.assign(target=np.nan), self.model, images)
        return loader.predict(self.folds, np.arange(len(samples)), scores)

    def scores(self, samples: pd.DataFrame, images: Fetch) -> np.ndarray:
        """Returns (folds, samples, outputs), before any calibration."""
        return self._outputs(samples, images, scores=True)

    def predictions(self, samples: pd.DataFrame, images: Fetch) -> list[pd.DataFrame]:
        """Returns each fold's rows."""
        task, calibration = self.model.task, self.config.calibration
        if not calibration:
            return [task.predictions(samples, values) for values in self._outputs(samples, images, scores=False)]
        covariates = encode(self.config.covariates, samples)
        values = [calibration(scores[:, None], covariates) for scores in self.scores(samples, images)]
        return [task.calibrated_predictions(samples, it) for it in values]
