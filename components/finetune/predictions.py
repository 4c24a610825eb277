"""Each fold's predictions for the samples that it did not train on, and the calibration that they share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.shared.data import tables
from embryoflow.shared.linear.calibration import Calibration
from embryoflow.shared.linear.covariates import Covariate, encode
from embryoflow.shared.patients.parts import VALIDATION, scored_by
from embryoflow.shared.step import Step
from embryoflow.shared.tasks.task import Task


def calibrate(
    task: Task, samples: pd.DataFrame, covariates: Sequence[Covariate], members: Sequence[Sequence[np.ndarray]]
) -> tuple[Calibration, pd.DataFrame]:
    """Fits to the validation rows, and predicts all. A member has each fold's scores of the rows `scored_by` it."""
    rows = pd.concat(scored_by(fold, samples) for fold in range(len(members[0])))
    scores = np.stack([np.concatenate(by_fold) for by_fold in members], axis=1)
    known, encoded = (rows["part"] == VALIDATION).to_numpy(), encode(covariates, samples)[rows.index]
    calibration = task.calibrate(scores[known], encoded[known], rows["target"].to_numpy()[known])
    return calibration, task.calibrated_predictions(rows, calibration(scores, encoded))


def write_predictions(step: Step[FinetuneSettings], predictions: pd.DataFrame) -> None:
    named = predictions.assign(
        task=step.settings.task_name, model=step.settings.model_name, kind=step.settings.task.kind
    )
    step.write_table("predictions", named, tables.PREDICTIONS)
