"""Each task's samples, and the reasons why embryos have none."""

from dataclasses import replace

import numpy as np
import pandas as pd

from embryoflow.shared.errors import EmbryoflowError, Problems, suggest
from embryoflow.shared.frames.planes import STACK
from embryoflow.shared.patients.parts import EXTERNAL, TEST, fold_of, may_learn_from, trains
from embryoflow.shared.tasks.labels import Label, read_label
from embryoflow.shared.tasks.study import Funnel, Study
from embryoflow.shared.tasks.task import Task


def _with_external_cohorts(name: str, task: Task, study: Study, funnel: Funnel) -> Study:
    """Makes the test patients of the task's external cohorts external, and leaves those cohorts' others out.

    Pretraining, the segmenter and reused weights may have learned from the others, so they cannot be tested.
    """
    subjects = study.subjects
    known = sorted(subjects["cohort"].unique())
    Problems(
        f'[tasks.{name}] `external` names "{cohort}", which is no embryo\'s cohort. {suggest(cohort, known)}'
        for cohort in task.external
        if cohort not in known
    ).raise_any()
    named = subjects["cohort"].isin(task.external)
    seen = named & may_learn_from(subjects["part"])
    subjects = subjects.assign(part=subjects["part"].mask(named, EXTERNAL))[~seen]
    funnel.require(subjects["embryo"], "a training patient in a cohort that is external to the task")
    return replace(study, subjects=subjects)


def task_samples(name: str, task: Task, study: Study, funnel: Funnel | None = None) -> tuple[pd.DataFrame, Funnel]:
    funnel = funnel or Funnel(study.subjects)
    if task.external:
        study = _with_external_cohorts(name, task, study, funnel)
    samples = task.samples(name, study, funnel)
    samples = samples.merge(study.subjects, on="embryo").sort_values(STACK, ignore_index=True)
    funnel.notes += [
        f"In {name}, no test patient of the external cohort {cohort} has a sample."
        for cohort in task.external
        if cohort not in set(samples["cohort"])
    ]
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
