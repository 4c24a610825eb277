"""Trains one round on one fold, and stops it by the outcomes of the validation patients."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from embryoflow.components.rank.dataset import FrameDataset
from embryoflow.components.rank.model import Ranker, score_frames
from embryoflow.components.rank.pseudo_labels import PseudoLabels
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.evaluation.choice import auroc_of
from embryoflow.shared.linear.smoothing import ALPHAS, latest, moving_average
from embryoflow.shared.models.backbone import clear_caches
from embryoflow.shared.patients.parts import fold_of, trains
from embryoflow.shared.step import Step
from embryoflow.shared.training.loop import Epoch, fit

# On stored vectors, an epoch is so many frames, but at most so many passes over a small study.
FRAMES_PER_EPOCH = 100_000
PASSES = 10


class Batch(NamedTuple):
    frozen: Tensor
    hours: np.ndarray
    labels: np.ndarray
    terms: int


def batches(
    dataset: FrameDataset, labels: PseudoLabels, allowed: np.ndarray, random: np.random.Generator
) -> Iterator[Batch]:
    """Yields one pass over all planes of the embryos that `allowed` marks, but for batches with no pair."""
    names = pd.Index(labels.embryos["embryo"])
    for shard in dataset.shards(random):
        owners = names.get_indexer(shard.frames["embryo"])
        usable = np.flatnonzero(np.append(allowed, False)[owners])
        for drawn in labels.draw(owners[usable], random) if len(usable) else ():
            rows = np.sort(usable[drawn])
            wanted, terms = labels.of_batch(owners[rows])
            if terms:
                yield Batch(shard.frozen(rows), shard.hours[rows], wanted, terms)


def validation_error(ranker: Ranker, dataset: FrameDataset, outcomes: pd.DataFrame, fold: int) -> Callable[[], float]:
    """Returns a function that gives 1 less the AUROC of KIDp v KIDn, for the smoothed scores at the test hour."""
    known = outcomes[outcomes["part"] == fold_of(fold)].dropna(subset="target")
    films, alpha = dataset.sparse_films(known["embryo"]), dataset.settings.alpha or ALPHAS[0]

    def error() -> float:
        if films is None:
            return 0.5
        scores = score_frames(ranker, films.frozen, films.hours, np.arange(len(films.hours)))
        final = latest(moving_average(films.frames.assign(fold=fold, score=scores).dropna(), alpha), np.inf).merge(
            known
        )
        return 1 - auroc_of(final["target"].to_numpy() == 1, final["score"].to_numpy())

    return error


def train(
    step: Step[RankSettings], ranker: Ranker, dataset: FrameDataset, labels: PseudoLabels, fold: int
) -> list[Epoch]:
    settings, outcomes = step.settings, step.inputs["outcomes"].table()
    training = trains(fold, labels.embryos["part"]).to_numpy()
    if next(batches(dataset, labels, training, np.random.default_rng(0)), None) is None:
        raise EmbryoflowError(
            f"The training patients of fold {fold} give no valid pair. A pair needs two embryos with ages within "
            f"{settings.age_gap:g} years, and teacher scores more than theta ({labels.theta:.3g}) apart."
        )
    frames, passes = settings.frames_per_epoch, 1
    if not ranker.on_maps:
        vectors, hours = dataset.sample(outcomes["embryo"][trains(fold, outcomes["part"])])
        ranker.components.fit(vectors, hours, whiten="teacher" in step.inputs)  # the KID labels are too few for it
        frames, passes = frames or FRAMES_PER_EPOCH, PASSES

    def losses(random: np.random.Generator) -> Iterator[Tensor]:
        drawn = chain.from_iterable(batches(dataset, labels, training, random) for _ in range(passes))
        for batch in islice(drawn, frames and math.ceil(frames / settings.batch)):
            in_a_term = np.s_[:] if batch.labels.ndim == 1 else (batch.labels | batch.labels.T).any(axis=0)
            ranker.taught[ranker.head_of(batch.hours[in_a_term])] = True
            step.counts.update({"batches": 1, "frames" if labels.theta is None else "pairs": batch.terms})
            yield labels.loss(ranker(batch.frozen, batch.hours), batch.labels)

    validate = validation_error(ranker, dataset, outcomes, fold)
    history = fit(ranker, settings, losses, validate, f"{step.name}, fold {fold}")
    clear_caches(ranker)
    return history
