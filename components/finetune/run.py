"""Reads `samples`, `crops`, `features/BLOCKS` and perhaps `encoder`. Writes `model`, `predictions`, `history` and
perhaps `picture`. The model `auto` has a run of its own."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from embryoflow.components.finetune import visualize
from embryoflow.components.finetune.auto import run as auto
from embryoflow.components.finetune.batches import BatchLoader, frames_of
from embryoflow.components.finetune.model import AGE_FROM_35, TaskModel, TaskModelConfig
from embryoflow.components.finetune.predictions import calibrate, write_predictions
from embryoflow.components.finetune.search import Trial, trials
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.linear.calibration import Calibration
from embryoflow.shared.linear.covariates import fit_covariates
from embryoflow.shared.models import bundle
from embryoflow.shared.models.heads import TunedModel
from embryoflow.shared.models.weights import AGE, AUTO
from embryoflow.shared.patients.parts import EXTERNAL, may_learn_from, scored_by
from embryoflow.shared.step import Step
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.features import StoredFeatures, hold_images


def all_trials(step: Step[FinetuneSettings], samples: pd.DataFrame) -> Iterator[Trial]:
    settings, task = step.settings, step.settings.task
    start = step.local_folder("encoder")
    frames = frames_of(samples, settings.model.view)
    deviation = samples["target"][may_learn_from(samples["part"])].std()
    covariates = [AGE_FROM_35] if settings.model.backbone == AGE else fit_covariates(task.covariate_names, samples)
    for blocks in settings.cuts:
        torch.manual_seed(0)  # as in embed
        architecture, network = task.load_encoder(settings.model, start)
        config = TaskModelConfig(
            task=task,
            model=settings.model,
            architecture=architecture,
            blocks=blocks,
            scale=float(np.nan_to_num(deviation, nan=1.0)),
            folds=settings.folds,
            covariates=covariates,
        )
        if stored := blocks in settings.stored_cuts:
            fetch = StoredFeatures(step.inputs[f"features/{blocks}"], step.scratch).hold(frames)
        else:
            fetch = hold_images(Crops(step.inputs["crops"]), frames)
        loader = BatchLoader(samples, TaskModel.of(config, network), fetch, stored, settings.search.augment)
        yield from trials(loader, settings, step.name)


def write_model(step: Step[FinetuneSettings], trial: Trial, calibration: Calibration | None) -> None:
    model, samples = trial.loader.model, trial.loader.samples
    config = model.config.model_copy(update={"chosen": trial.setting, "calibration": calibration})
    bundle.write_shared_files(step, config, model.encoder.backbone, samples["patient"][may_learn_from(samples["part"])])
    for fold, network in enumerate(trial.models):
        bundle.write_fold(step, fold, network)


def predict(trial: Trial) -> tuple[Calibration | None, pd.DataFrame]:
    task, samples = trial.loader.task, trial.loader.samples
    if task.calibrates_networks:
        return calibrate(task, samples, trial.loader.model.config.covariates, [trial.unseen(scores=True)])
    by_fold = enumerate(trial.unseen(scores=False))
    return None, pd.concat(task.test_predictions(scored_by(fold, samples), values) for fold, values in by_fold)


@torch.no_grad()
def write_picture(step: Step[FinetuneSettings], trial: Trial) -> None:
    """Shows what the first fold's model makes of a few test embryos."""
    loader, task, network = trial.loader, trial.loader.task, trial.models[0].to(device())
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~may_learn_from(loader.samples["part"])))
    if task.illustrated:
        inputs, covariates, target = loader.take(rows[: task.illustrated])
        step.write(*task.illustrate(task.decode(network(inputs, covariates)), inputs, target))
    elif step.settings.draws_saliency:
        rows = rows[: step.settings.search.saliency]
        assert isinstance(network, TunedModel)
        images = hold_images(Crops(step.inputs["crops"]), loader.frames[rows])(loader.frames[rows, 0])
        step.write("picture.jpg", visualize.saliency(loader.model, network, images, loader.covariates[rows.tolist()]))


def run(step: Step[FinetuneSettings]) -> None:
    if step.settings.model.backbone == AUTO:
        auto.run(step)
        return
    settings, samples = step.settings, step.inputs["samples"].table()
    if settings.model.backbone == AGE:
        parts, samples = set(samples["part"]), samples.dropna(subset="age").reset_index(drop=True)
        if ageless := sorted(parts - set(samples["part"]) - {EXTERNAL}):
            raise EmbryoflowError(f"No embryo of {some(ageless)} has an age, so age alone cannot be a model.")
    best, histories = None, []
    for trial in all_trials(step, samples):
        histories.append(trial.history)
        best = trial if best is None or trial.score < best.score else best
    assert best is not None
    calibration, predictions = predict(best)
    write_model(step, best, calibration)
    write_predictions(step, predictions)
    step.write_table("history", pd.concat(histories), tables.HISTORY)
    write_picture(step, best)
    step.counts.update(samples=len(samples), settings=len(histories))
