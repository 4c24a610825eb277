"""Reads `outcomes`, `boxes`, `crops`, perhaps `features` and `encoder`, and after the first round `teacher` and
`theta`. Writes `model`, `scores`, and a round's `history` or the ridge's `guide`."""

import numpy as np
import pandas as pd
import torch

from embryoflow.components.rank.convex import fit_convex
from embryoflow.components.rank.dataset import FrameDataset
from embryoflow.components.rank.hourly import MOST_COMPONENTS
from embryoflow.components.rank.model import FrameScorer, RankerConfig, score_frames
from embryoflow.components.rank.pseudo_labels import PseudoLabels, outcome_labels, teacher_labels
from embryoflow.components.rank.ridge import WindowRidge
from embryoflow.components.rank.spec import RankSettings
from embryoflow.components.rank.train import train
from embryoflow.shared.data import tables
from embryoflow.shared.models import bundle
from embryoflow.shared.models.backbone import load_backbone
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.step import Step


def write_scores(step: Step[RankSettings], dataset: FrameDataset, model: FrameScorer, fold: int) -> None:
    frames, scores = [], []
    for shard in dataset.shards():
        if len(central := np.flatnonzero(shard.frames["central"])):
            frames.append(shard.frames.iloc[central][["embryo", "hours"]])
            scores.append(score_frames(model, shard.frozen, shard.hours, central))
    table = pd.concat(frames, ignore_index=True).assign(fold=fold)
    table["score"] = model.over_films(table, np.concatenate(scores))
    step.counts["frames not scored, since their head saw none"] += int(table["score"].isna().sum())
    step.write_table(f"scores/fold{fold}", table.dropna(subset="score"), tables.FRAME_SCORES)


def labels_of(step: Step[RankSettings], outcomes: pd.DataFrame, fold: int) -> PseudoLabels:
    if "teacher" not in step.inputs:
        return outcome_labels(outcomes, step.settings)
    theta = step.inputs["theta"].table().set_index("fold")["theta"][fold]
    step.counts["embryos without age"] = int((may_learn_from(outcomes["part"]) & outcomes["age"].isna()).sum())
    return teacher_labels(outcomes, step.inputs["teacher"].table(), theta, fold, step.settings)


def run(step: Step[RankSettings]) -> None:
    settings, outcomes = step.settings, step.inputs["outcomes"].table()
    backbone = load_backbone(settings.model, step.local_folder("encoder"), settings.blocks)
    components = min(backbone.width, MOST_COMPONENTS)
    config = RankerConfig(ranking=settings, architecture=backbone.architecture, components=components)
    dataset = FrameDataset(step, backbone)
    for fold in range(settings.folds):
        torch.manual_seed(settings.seed + fold)
        model = config.build(backbone)
        if isinstance(model, WindowRidge):
            step.write_table(f"guide/fold{fold}", fit_convex(model, dataset, outcomes, fold), tables.TEACHER)
        else:
            history = train(step, model, dataset, labels_of(step, outcomes, fold), fold)
            step.write_table(f"history/fold{fold}", pd.DataFrame(history).assign(fold=fold), tables.HISTORY)
        bundle.write_fold(step, fold, model)
        write_scores(step, dataset, model, fold)
    bundle.write_shared_files(step, config, backbone, outcomes["patient"][may_learn_from(outcomes["part"])])
