"""Reads `samples`, `crops`, and embed's `features` and `encoder`. Writes `model`, `predictions` and `choices`."""

import shutil

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.components.finetune.auto import tuned
from embryoflow.components.finetune.auto.model import AutoConfig
from embryoflow.components.finetune.auto.ridge import fit_heads, summarise
from embryoflow.components.finetune.batches import frames_of
from embryoflow.components.finetune.predictions import calibrate, write_predictions
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.shared.linear.covariates import fit_covariates
from embryoflow.shared.models import auto, bundle
from embryoflow.shared.models.descriptors import Description, trunk_file
from embryoflow.shared.models.weights import DESCRIPTION
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.patients.parts import may_learn_from, scored_by
from embryoflow.shared.step import Step
from embryoflow.shared.training.features import StoredFeatures, on_device


def _summaries(step: Step[FinetuneSettings], samples: pd.DataFrame) -> Tensor:
    frames = frames_of(samples, "frames")
    fetch = StoredFeatures(step.inputs["features"], step.scratch).hold(frames, once=True)
    first = summarise(fetch(frames[:1]))
    summaries = first.new_empty(len(frames), *first.shape[1:])
    for rows in in_batches(np.arange(len(frames)), 256):
        summaries[rows] = summarise(fetch(frames[rows]))
    return summaries


def _in_words(description: Description, penalties: list[float], windows: int, is_tuned: bool) -> str:
    encoders = [
        f"{auto.public_name(it.backbone)} ({it.views} of 8 views, penalty {penalty:.2g})"
        for it, penalty in zip(description.encoders, penalties, strict=True)
    ]
    sentences = [f"the mean of ridge heads on frozen encoders, each at three depths: {', '.join(encoders)}."]
    if windows > 1:
        sentences.append(f"A clip is {windows} means of consecutive frames.")
    if description.unused:
        sentences.append(
            f"With so many frames and no GPU, it left out {', '.join(map(auto.public_name, description.unused))}."
        )
    if is_tuned:
        sentences.append("It also fine-tuned the first encoder, and weighed the two answers on validation patients.")
    else:
        sentences.append(f"It fine-tuned nothing, which takes a GPU and {auto.FEWEST_TO_FINETUNE:,} training samples.")
    return " ".join(sentences)


def run(step: Step[FinetuneSettings]) -> None:
    settings, task, samples = step.settings, step.settings.task, step.inputs["samples"].table()
    trunks = step.inputs["encoder"].folder(step.scratch)
    description = Description.model_validate_json((trunks / DESCRIPTION).read_bytes())
    summaries, targets = _summaries(step, samples), on_device(samples["target"])
    targets = F.one_hot(targets.long(), task.outputs).float() if task.outputs > 1 else targets[:, None]
    blocks = [it.widths for it in description.encoders]
    heads, penalties = fit_heads(summaries, blocks, targets, samples["part"], settings.folds)
    unseen = [torch.tensor(scored_by(fold, samples).index) for fold in range(settings.folds)]
    members = [[head(summaries[rows]).cpu().numpy() for head, rows in zip(heads, unseen, strict=True)]]
    if is_tuned := tuned.is_worth_tuning(samples):
        members.append(tuned.tune(step, samples, trunks, description.encoders[0]))
    covariates = fit_covariates(task.covariate_names, samples)
    calibration, predictions = calibrate(task, samples, covariates, members)
    config = AutoConfig(
        task=task,
        model=settings.model,
        encoders=description.encoders,
        windows=summaries.shape[1],
        tuned=is_tuned,
        folds=settings.folds,
        covariates=covariates,
        calibration=calibration,
        chosen=_in_words(description, penalties, summaries.shape[1], is_tuned),
    )
    bundle.write_shared_files(step, config, None, samples["patient"][may_learn_from(samples["part"])])
    for name in map(trunk_file, range(len(description.encoders))):
        with step.output(f"model/{name}") as path:
            shutil.copyfile(trunks / name, path)
    for fold, head in enumerate(heads):
        bundle.write_fold(step, fold, head)
    write_predictions(step, predictions)
    step.write("choices.txt", config.chosen)
    step.counts.update(samples=len(samples), encoders=len(penalties))
