"""What the folder of a finished `auto` holds, and its predictions for new samples."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from embryoflow.components.finetune.auto.ridge import RidgeHead, summarise
from embryoflow.components.finetune.batches import frames_of
from embryoflow.components.finetune.finished import FinishedNetwork
from embryoflow.shared.linear.calibration import Calibration
from embryoflow.shared.linear.covariates import Covariate, encode
from embryoflow.shared.models.bundle import load_folds
from embryoflow.shared.models.descriptors import Describer, EncoderPass
from embryoflow.shared.models.weights import DESCRIPTION, Model
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.storage.artifact import FORMAT, Record
from embryoflow.shared.tasks.kinds import AnyTask
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.features import Fetch, frames_at_once

TUNED = "tuned"  # the folder of the fine-tuned network, within the model's


class AutoConfig(Record):
    format: int = FORMAT
    task: AnyTask
    model: Model
    encoders: list[EncoderPass]
    windows: int
    tuned: bool
    folds: int
    covariates: list[Covariate]
    calibration: Calibration
    chosen: str


@dataclass(frozen=True)
class AutoModel:
    config: AutoConfig
    describer: Describer
    heads: list[RidgeHead]
    tuned: FinishedNetwork | None
    has_vectors = True

    @classmethod
    def load(cls, folder: Path) -> Self:
        config = AutoConfig.model_validate_json((folder / DESCRIPTION).read_text("utf-8"))
        shape = config.windows, sum(sum(it.widths) for it in config.encoders), config.task.outputs
        heads = load_folds(folder, config.folds, lambda: RidgeHead(*shape).to(device()))
        tuned = FinishedNetwork.load(folder / TUNED) if config.tuned else None
        return cls(config, Describer.load(folder, config.encoders), heads, tuned)

    def vectors(self, images: Tensor) -> Tensor:
        return self.describer(images[:, None])[:, 0]

    def predictions(self, samples: pd.DataFrame, images: Fetch) -> list[pd.DataFrame]:
        """Returns each fold's rows."""
        frames, found = frames_of(samples, "frames"), []
        for chosen in in_batches(frames, max(1, frames_at_once() // frames.shape[1])):
            summaries = summarise(self.describer(images(chosen)))
            found.append(torch.stack([head(summaries) for head in self.heads]))
        members = [torch.cat(found, dim=1).cpu().numpy()]
        if self.tuned:
            members.append(self.tuned.scores(samples, images))
        config, covariates = self.config, encode(self.config.covariates, samples)
        values = [config.calibration(scores, covariates) for scores in np.stack(members, axis=2)]
        return [config.task.calibrated_predictions(samples, it) for it in values]
