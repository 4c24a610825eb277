"""A task's covariates, and the baseline that they make without a picture."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from embryoflow.shared.evaluation.baselines import of_covariates
from embryoflow.shared.linear.covariates import encode, fit_covariates, require_numbers, with_covariates
from embryoflow.shared.patients.parts import VALIDATION, may_learn_from
from embryoflow.shared.tasks.study import Study
from embryoflow.shared.tasks.task import Task


def with_checked_covariates(samples: pd.DataFrame, names: Sequence[str], study: Study) -> pd.DataFrame:
    samples = with_covariates(samples, names, study.labels)
    require_numbers(fit_covariates(names, samples), study.labels, samples["embryo"])
    return samples


def covariates_alone(task: Task, names: Sequence[str], samples: pd.DataFrame) -> pd.DataFrame:
    """Returns the predictions of a calibration with no scores, fitted to all training patients as a model's is."""
    covariates, training = encode(fit_covariates(names, samples), samples), may_learn_from(samples["part"])
    known, scores = (training & samples["target"].notna()).to_numpy(), np.empty((len(samples), 0, task.outputs))
    calibration = task.calibrate(scores[known], covariates[known], samples["target"].to_numpy()[known])
    rows = samples.assign(model=of_covariates(names), fold=0, part=samples["part"].mask(training, VALIDATION))
    return task.calibrated_predictions(rows, calibration(scores, covariates))
