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

from embryoflow.components.rank.footage import Footage
from embryoflow.components.rank.lessons import Lesson, first_lesson, taught_lesson
from embryoflow.components.rank.network import Description, Ranker
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared import tables
from embryoflow.shared.backbone import clear_caches, load_backbone, saved_state, start_folder
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.patients import SEEN_FILE, may_learn_from, seen_file, trains
from embryoflow.shared.step import Step
from embryoflow.shared.training import Epoch, fit, in_batches
from embryoflow.shared.weights import DESCRIPTION, TRUNK, patients_seen


class Batch(NamedTuple):
    frozen: Tensor
    heads: np.ndarray
    labels: np.ndarray
    terms: int


def batches(footage: Footage, lesson: Lesson, allowed: np.ndarray, random: np.random.Generator) -> Iterator[Batch]:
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


def train(step: Step[RankSettings], footage: Footage, lesson: Lesson, fold: int) -> tuple[Ranker, list[Epoch]]:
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


def write_scores(step: Step[RankSettings], footage: Footage, ranker: Ranker, fold: int) -> None:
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


def lesson_of(step: Step[RankSettings], outcomes: pd.DataFrame, fold: int) -> Lesson:
    if "teacher" not in step.inputs:
        return first_lesson(outcomes, step.settings)
    theta = step.inputs["theta"].table().set_index("fold")["theta"][fold]
    step.counts["embryos without age"] = int((may_learn_from(outcomes["part"]) & outcomes["age"].isna()).sum())
    return taught_lesson(outcomes, step.inputs["teacher"].table(), theta, fold, step.settings)


def run(step: Step[RankSettings]) -> None:
    settings, outcomes = step.settings, step.inputs["outcomes"].table()
    start = start_folder(settings.model, step.inputs, step.scratch)
    backbone = load_backbone(settings.model, start, settings.blocks)
    footage, histories = Footage(step, backbone), []
    for fold in range(settings.folds):
        ranker, history = train(step, footage, lesson_of(step, outcomes, fold), fold)
        histories.append(pd.DataFrame(history).assign(fold=fold))
        step.write_weights(f"model/fold{fold}.safetensors", saved_state(ranker))
        write_scores(step, footage, ranker, fold)
    step.write(
        f"model/{DESCRIPTION}",
        Description(ranking=settings, architecture=backbone.architecture).model_dump_json(indent=2),
    )
    step.write(
        f"model/{SEEN_FILE}",
        seen_file(outcomes["patient"][may_learn_from(outcomes["part"])], patients_seen(start)),
    )
    step.write_weights(f"model/{TRUNK}", saved_state(backbone.trunk))
    step.write_table("history", pd.concat(histories), tables.HISTORY)
