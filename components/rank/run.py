"""Reads `outcomes`, `boxes`, `crops`, perhaps `features` and `encoder`, and after the first round `teacher` and
`theta`. Writes `model`, `scores` and `history`."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from embryoflow.components.rank.dataset import FrameDataset
from embryoflow.components.rank.model import Ranker, RankerConfig, score_frames
from embryoflow.components.rank.pseudo_labels import PseudoLabels, outcome_labels, teacher_labels
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import bundle
from embryoflow.shared.models.backbone import clear_caches, load_backbone
from embryoflow.shared.patients.parts import may_learn_from, trains
from embryoflow.shared.step import Step
from embryoflow.shared.training.loop import Epoch, fit


class Batch(NamedTuple):
    frozen: Tensor
    heads: np.ndarray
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
                yield Batch(shard.frozen(rows), shard.heads[rows], wanted, terms)


def train(
    step: Step[RankSettings], dataset: FrameDataset, labels: PseudoLabels, fold: int
) -> tuple[Ranker, list[Epoch]]:
    settings, training = step.settings, trains(fold, labels.embryos["part"]).to_numpy()
    limit = settings.frames_per_epoch and math.ceil(settings.frames_per_epoch / settings.batch)

    def epoch_batches(allowed: np.ndarray, random: np.random.Generator) -> Iterator[Batch]:
        return islice(batches(dataset, labels, allowed, random), limit)

    for who, allowed in (("training", training), ("validation", ~training)):
        if next(epoch_batches(allowed, np.random.default_rng(0)), None) is None:
            raise EmbryoflowError(
                f"The {who} patients of fold {fold} give no valid pair. A pair needs two embryos with ages within "
                f"{settings.age_gap:g} years, and teacher scores more than theta ({labels.theta:.3g}) apart."
            )
    torch.manual_seed(settings.seed + fold)
    ranker = Ranker(dataset.backbone, settings)
    if not ranker.on_maps:
        sample = islice(epoch_batches(training, np.random.default_rng(0)), 200)
        ranker.standardiser.fit(torch.cat([batch.frozen for batch in sample]))

    def losses(random: np.random.Generator) -> Iterator[Tensor]:
        for batch in epoch_batches(training, random):
            in_a_term = (
                batch.heads if batch.labels.ndim == 1 else batch.heads[(batch.labels | batch.labels.T).any(axis=0)]
            )
            ranker.taught[in_a_term] = True
            step.counts.update({"batches": 1, "frames" if labels.theta is None else "pairs": batch.terms})
            yield labels.loss(ranker(batch.frozen, batch.heads), batch.labels)

    def validate() -> float:
        total, terms = 0.0, 0
        for batch in epoch_batches(~training, np.random.default_rng(0)):
            total += batch.terms * labels.loss(ranker(batch.frozen, batch.heads), batch.labels).item()
            terms += batch.terms
        return total / terms

    history = fit(ranker, settings, losses, validate, f"{step.name}, fold {fold}")
    clear_caches(ranker)
    return ranker, history


def write_scores(step: Step[RankSettings], dataset: FrameDataset, ranker: Ranker, fold: int) -> None:
    for number, shard in enumerate(dataset.shards()):
        central = np.flatnonzero(shard.frames["central"])
        (scores,) = score_frames([ranker], shard.frozen, shard.heads, central, 64 if ranker.on_maps else 4096)
        table = shard.frames.iloc[central].assign(fold=fold, score=scores)
        step.counts["frames not scored, since their head saw none"] += int(table["score"].isna().sum())
        step.write_table(
            tables.part_name(f"scores/fold{fold}", number), table.dropna(subset="score"), tables.FRAME_SCORES
        )


def labels_of(step: Step[RankSettings], outcomes: pd.DataFrame, fold: int) -> PseudoLabels:
    if "teacher" not in step.inputs:
        return outcome_labels(outcomes, step.settings)
    theta = step.inputs["theta"].table().set_index("fold")["theta"][fold]
    step.counts["embryos without age"] = int((may_learn_from(outcomes["part"]) & outcomes["age"].isna()).sum())
    return teacher_labels(outcomes, step.inputs["teacher"].table(), theta, fold, step.settings)


def run(step: Step[RankSettings]) -> None:
    settings, outcomes = step.settings, step.inputs["outcomes"].table()
    start = step.local_folder("encoder")
    backbone = load_backbone(settings.model, start, settings.blocks)
    dataset, histories = FrameDataset(step, backbone), []
    for fold in range(settings.folds):
        ranker, history = train(step, dataset, labels_of(step, outcomes, fold), fold)
        histories.append(pd.DataFrame(history).assign(fold=fold))
        bundle.write_fold(step, fold, ranker)
        write_scores(step, dataset, ranker, fold)
    config = RankerConfig(ranking=settings, architecture=backbone.architecture)
    bundle.write_shared_files(step, config, backbone, outcomes["patient"][may_learn_from(outcomes["part"])])
    step.write_table("history", pd.concat(histories), tables.HISTORY)
