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
from embryoflow.components.rank.model import Ranker, RankerConfig
from embryoflow.components.rank.pseudo_labels import PseudoLabels, outcome_labels, teacher_labels
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models.backbone import clear_caches, load_backbone, saved_state, start_folder
from embryoflow.shared.models.weights import DESCRIPTION, TRUNK
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.patients.fingerprints import SEEN_FILE, patients_seen, seen_file
from embryoflow.shared.patients.parts import may_learn_from, trains
from embryoflow.shared.step import Step
from embryoflow.shared.training.loop import Epoch, fit


class Batch(NamedTuple):
    frozen: Tensor
    heads: np.ndarray
    labels: np.ndarray
    terms: int


def batches(
    footage: FrameDataset, lesson: PseudoLabels, allowed: np.ndarray, random: np.random.Generator
) -> Iterator[Batch]:
    """One pass over all planes of the lesson's embryos that `allowed` marks. Batches with no pair are skipped."""
    names = pd.Index(lesson.embryos["embryo"])
    for reel in footage.reels(random):
        owners = names.get_indexer(reel.frames["embryo"])
        usable = np.flatnonzero(np.append(allowed, False)[owners])
        for drawn in lesson.draw(owners[usable], random) if len(usable) else ():
            rows = np.sort(usable[drawn])
            labels, terms = lesson.labels(owners[rows])
            if terms:
                yield Batch(reel.frozen(rows), reel.heads[rows], labels, terms)


def train(
    step: Step[RankSettings], footage: FrameDataset, lesson: PseudoLabels, fold: int
) -> tuple[Ranker, list[Epoch]]:
    settings, training = step.settings, trains(fold, lesson.embryos["part"]).to_numpy()
    limit = settings.frames_per_epoch and math.ceil(settings.frames_per_epoch / settings.batch)

    def some_batches(allowed: np.ndarray, random: np.random.Generator) -> Iterator[Batch]:
        return islice(batches(footage, lesson, allowed, random), limit)

    for who, allowed in (("training", training), ("validation", ~training)):
        if next(some_batches(allowed, np.random.default_rng(0)), None) is None:
            raise EmbryoflowError(
                f"The {who} patients of fold {fold} give no valid pair. A pair needs two embryos with ages within "
                f"{settings.age_gap:g} years, and teacher scores more than theta ({lesson.theta:.3g}) apart."
            )
    torch.manual_seed(settings.seed + fold)
    ranker = Ranker(footage.backbone, settings)
    if not ranker.on_maps:
        sample = islice(some_batches(training, np.random.default_rng(0)), 200)
        ranker.standardiser.fit(torch.cat([batch.frozen for batch in sample]))

    def losses(random: np.random.Generator) -> Iterator[Tensor]:
        for batch in some_batches(training, random):
            in_a_term = (
                batch.heads if batch.labels.ndim == 1 else batch.heads[(batch.labels | batch.labels.T).any(axis=0)]
            )
            ranker.taught[in_a_term] = True
            step.counts.update({"batches": 1, "frames" if lesson.theta is None else "pairs": batch.terms})
            yield lesson.loss(ranker(batch.frozen, batch.heads), batch.labels)

    def validate() -> float:
        total, terms = 0.0, 0
        for batch in some_batches(~training, np.random.default_rng(0)):
            total += batch.terms * lesson.loss(ranker(batch.frozen, batch.heads), batch.labels).item()
            terms += batch.terms
        return total / terms

    history = fit(ranker, settings, losses, validate, f"{step.name}, fold {fold}")
    clear_caches(ranker)
    return ranker, history


def write_scores(step: Step[RankSettings], footage: FrameDataset, ranker: Ranker, fold: int) -> None:
    for number, reel in enumerate(footage.reels()):
        central = np.flatnonzero(reel.frames["central"])
        scores = [
            ranker.score(reel.frozen(rows), reel.heads[rows])
            for rows in in_batches(central, 64 if ranker.on_maps else 4096)
        ]
        table = reel.frames.iloc[central].assign(fold=fold, score=np.concatenate([[], *scores]))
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
    start = start_folder(settings.model, step.inputs, step.scratch)
    backbone = load_backbone(settings.model, start, settings.blocks)
    footage, histories = FrameDataset(step, backbone), []
    for fold in range(settings.folds):
        ranker, history = train(step, footage, labels_of(step, outcomes, fold), fold)
        histories.append(pd.DataFrame(history).assign(fold=fold))
        step.write_weights(f"model/fold{fold}.safetensors", saved_state(ranker))
        write_scores(step, footage, ranker, fold)
    step.write(
        f"model/{DESCRIPTION}",
        RankerConfig(ranking=settings, architecture=backbone.architecture).model_dump_json(indent=2),
    )
    step.write(
        f"model/{SEEN_FILE}",
        seen_file(outcomes["patient"][may_learn_from(outcomes["part"])], patients_seen(start)),
    )
    step.write_weights(f"model/{TRUNK}", saved_state(backbone.trunk))
    step.write_table("history", pd.concat(histories), tables.HISTORY)
