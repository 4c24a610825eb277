"""Reads `samples`, `crops`, `features/BLOCKS` and perhaps `encoder`. Writes `model`, `predictions`, `history` and
perhaps `picture`."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from embryoflow.components.finetune import visualize
from embryoflow.components.finetune.batches import BatchLoader, frames_of
from embryoflow.components.finetune.model import TaskModel, TaskModelConfig
from embryoflow.components.finetune.predictions import predict
from embryoflow.components.finetune.search import Trial, trials
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.models import encoders, segmentation
from embryoflow.shared.models.backbone import saved_state, start_folder
from embryoflow.shared.models.heads import TunedModel
from embryoflow.shared.models.weights import AGE, DESCRIPTION, TRUNK
from embryoflow.shared.patients.fingerprints import SEEN_FILE, patients_seen, seen_file
from embryoflow.shared.patients.parts import EXTERNAL, may_learn_from
from embryoflow.shared.step import Step
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.features import StoredFeatures, hold_images


def all_trials(step: Step[FinetuneSettings], samples: pd.DataFrame) -> Iterator[Trial]:
    settings, task = step.settings, step.settings.task
    start = start_folder(settings.model, step.inputs, step.scratch)
    frames = frames_of(samples, settings.model.view)
    deviation = samples["target"][may_learn_from(samples["part"])].std()
    for blocks in settings.cuts:
        torch.manual_seed(0)  # as in embed
        load = segmentation.load_encoder if task.kind == "components" else encoders.load
        architecture, network = load(settings.model, start)
        description = TaskModelConfig(
            task=task,
            model=settings.model,
            architecture=architecture,
            blocks=blocks,
            scale=task.scale or float(np.nan_to_num(deviation, nan=1.0)),
            folds=settings.folds,
        )
        if stored := blocks in settings.stored_cuts:
            fetch = StoredFeatures(step.inputs[f"features/{blocks}"], step.scratch).hold(frames)
        else:
            fetch = hold_images(Crops(step.inputs["crops"]), frames)
        batches = BatchLoader(samples, TaskModel.of(description, network), fetch, stored, settings.search.augment)
        yield from trials(batches, settings, step.name)


def write_model(step: Step[FinetuneSettings], trial: Trial) -> None:
    learner, samples = trial.batches.learner, trial.batches.samples
    inherited = patients_seen(start_folder(step.settings.model, step.inputs, step.scratch))
    step.write(
        f"model/{DESCRIPTION}",
        learner.description.model_copy(update={"chosen": trial.setting}).model_dump_json(indent=2),
    )
    step.write(f"model/{SEEN_FILE}", seen_file(samples["patient"][may_learn_from(samples["part"])], inherited))
    if learner.backbone:
        step.write_weights(f"model/{TRUNK}", saved_state(learner.backbone.trunk))
    for fold, model in enumerate(trial.models):
        step.write_weights(f"model/fold{fold}.safetensors", saved_state(model))


def write_picture(step: Step[FinetuneSettings], trial: Trial) -> None:
    task, batches, model = step.settings.task, trial.batches, trial.models[0].to(device())
    rows, backbone = np.flatnonzero(~may_learn_from(batches.samples["part"])), batches.learner.backbone
    rows = np.random.default_rng(0).permutation(rows)
    if task.kind == "components":
        step.write("picture.jpg", visualize.outlines(model, batches, rows[:8]))
    elif task.kind == "witnessing":
        step.write("picture.json", json.dumps(visualize.principal_plane(model, batches, rows[:20])))
    elif step.settings.search.saliency and backbone and isinstance(model, TunedModel) and batches.frames.shape[1] == 1:
        rows = rows[: step.settings.search.saliency]
        images = hold_images(Crops(step.inputs["crops"]), batches.frames[rows])(batches.frames[rows, 0])
        step.write("picture.jpg", visualize.saliency(model, backbone, images, batches.ages[rows]))


def run(step: Step[FinetuneSettings]) -> None:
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
    write_model(step, best)
    predicted = []
    for fold, model in enumerate(best.models):
        predicted.append(predict(fold, model.to(device()), best.batches))
        model.cpu()
    predictions = pd.concat(predicted).assign(task=settings.task_name, model=settings.model_name)
    step.write_table("predictions", predictions, tables.PREDICTIONS)
    step.write_table("history", pd.concat(histories), tables.HISTORY)
    write_picture(step, best)
    step.counts.update(samples=len(samples), settings=len(histories))
