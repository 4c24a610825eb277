"""Each task's samples, and the reasons why embryos have none."""

import numpy as np
import pandas as pd

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames.planes import STACK
from embryoflow.shared.patients.parts import EXTERNAL, TEST, fold_of, may_learn_from, trains
from embryoflow.shared.tasks.labels import Label, read_label
from embryoflow.shared.tasks.study import Funnel, Study
from embryoflow.shared.tasks.task import Task


def task_samples(name: str, task: Task, study: Study) -> tuple[pd.DataFrame, Funnel]:
    funnel = Funnel(study.subjects)
    samples = task.samples(name, study, funnel)
    samples = samples.merge(study.subjects, on="embryo").sort_values(STACK, ignore_index=True)
    samples["dish"] = samples["cycle"].fillna(samples["patient"])
    if task.bands:
        banded = samples["target"]
        if task.band_column:
            banded = samples["embryo"].map(read_label(Label(column=task.band_column), study.labels, f"tasks.{name}"))
        inside = [banded.between(*limits) for limits in task.bands.values()]
        samples["band"] = np.select(inside, list(task.bands), default=None)  # type: ignore[call-overload]
    return samples, funnel


def require_learnable(where: str, task: Task, samples: pd.DataFrame, funnel: Funnel, folds: int) -> None:
    def refusal(cause: str) -> EmbryoflowError:
        return EmbryoflowError(f"[{where}] {cause} Embryos left out: {funnel}.")

    training = samples[may_learn_from(samples["part"])]
    if training.empty:
        raise refusal("has nothing to learn from.")
    if task.has_target and training["target"].nunique() < 2:
        only = training["target"].iloc[0]
        raise refusal(f"has one class only: all {len(training):,} training samples have the target {only:g}.")
    for fold in range(folds):
        alike = task.has_target and training["target"][trains(fold, training["part"])].nunique() < 2
        if alike or (training["part"] == fold_of(fold)).sum() < task.fewest_validation_samples:
            raise refusal(
                f"has too few patients for the folds: {training['patient'].nunique()} have samples, which leaves "
                f"{fold_of(fold)} with {'one class to train on' if alike else 'too little to validate on'}. "
                "Add patients, or lower `folds` under [split]."
            )
    if not samples["part"].isin([TEST, EXTERNAL]).any():
        raise refusal("has no test patient. Add patients, or raise `test` under [split].")
