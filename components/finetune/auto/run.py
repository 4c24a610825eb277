"""Reads `samples`, `crops`, and embed's `features` and `encoder`. Writes `model`, `predictions` and `choices`."""

import shutil
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.components.finetune.auto import tuned
from embryoflow.components.finetune.auto.model import AutoConfig
from embryoflow.components.finetune.auto.ridge import RidgeHead, fit_heads, summarise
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
from embryoflow.shared.training.features import Fetch, StoredFeatures, on_device

BATCH = 256
MOST_BYTES = 2 * 2**30  # of summaries that the heads are fitted to. By then a linear head has no more to learn


def _summaries(fetch: Fetch, frames: np.ndarray) -> Iterator[Tensor]:
    return (summarise(fetch(batch)) for batch in in_batches(frames, BATCH))


def _fit(
    step: Step[FinetuneSettings], samples: pd.DataFrame, fetch: Fetch, description: Description
) -> tuple[list[RidgeHead], list[float]]:
    task, training = step.settings.task, samples[may_learn_from(samples["part"])]
    (one,) = summarise(fetch(frames_of(training.head(1), "frames")))
    if len(training) > (most := MOST_BYTES // one.nbytes):
        training = training.sample(most, random_state=0).sort_index()
    summaries = one.new_empty(len(training), *one.shape)
    for place, batch in zip(summaries.split(BATCH), _summaries(fetch, frames_of(training, "frames")), strict=True):
        place.copy_(batch)
    targets = on_device(training["target"])
    targets = F.one_hot(targets.long(), task.outputs).float() if task.outputs > 1 else targets[:, None]
    step.counts["samples fitted"] = len(training)
    blocks = [encoder.widths for encoder in description.encoders]
    return fit_heads(summaries, blocks, targets, training["part"], step.settings.folds)


def _unseen_scores(heads: list[RidgeHead], samples: pd.DataFrame, fetch: Fetch) -> list[np.ndarray]:
    """Returns each fold's scores of the samples that it did not train on."""
    batches = _summaries(fetch, frames_of(samples, "frames"))
    scores = torch.cat([torch.stack([head(batch) for head in heads]) for batch in batches], dim=1).cpu().numpy()
    return [own[scored_by(fold, samples).index] for fold, own in enumerate(scores)]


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
        sentences.append(
            f"It fine-tuned nothing, which takes a GPU and {auto.FEWEST_TO_FINETUNE:,} training samples, "
            f"with {auto.MOST_TO_FINETUNE:,} frames at most."
        )
    return " ".join(sentences)


def run(step: Step[FinetuneSettings]) -> None:
    settings, task, samples = step.settings, step.settings.task, step.inputs["samples"].table()
    trunks = step.inputs["encoder"].folder(step.scratch)
    description = Description.model_validate_json((trunks / DESCRIPTION).read_bytes())
    fetch = StoredFeatures(step.inputs["features"], step.scratch).hold(frames_of(samples, "frames"), once=True)
    heads, penalties = _fit(step, samples, fetch, description)
    members, windows = [_unseen_scores(heads, samples, fetch)], len(heads[0].centre)
    if is_tuned := tuned.is_worth_tuning(samples):
        members.append(tuned.tune(step, samples, trunks, description.encoders[0]))
    covariates = fit_covariates(task.covariate_names, samples)
    calibration, predictions = calibrate(task, samples, covariates, members)
    config = AutoConfig(
        task=task,
        model=settings.model,
        encoders=description.encoders,
        windows=windows,
        tuned=is_tuned,
        folds=settings.folds,
        covariates=covariates,
        calibration=calibration,
        chosen=_in_words(description, penalties, windows, is_tuned),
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
