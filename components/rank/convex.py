"""Fits the window ridge, and the guide: a score that adds to the KID labels what all the other embryos tell."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from embryoflow.components.rank.dataset import FrameDataset
from embryoflow.components.rank.hourly import HourlyComponents
from embryoflow.components.rank.ridge import WINDOWS, WindowRidge, ridge
from embryoflow.shared.patients.parts import may_learn_from, trains
from embryoflow.shared.tasks.outcomes import DISCARDED, NEGATIVES
from embryoflow.shared.training.features import on_device

PACE_PENALTY = 0.003  # for each frame, where a feature's variance is 1
FEWEST_DISCARDED = 10  # and as many kept
# Before any label is seen, a hint is trusted as if so many labels had correlated so well with it.
PRIOR_LABELS, PRIOR_CORRELATION = 100, 0.2


def pace_weights(components: HourlyComponents, vectors: Tensor, hours: np.ndarray) -> Tensor:
    """Returns by bin the direction in which frames look older: a regression of the hour, there and next to it."""
    bins, rows = components.bins(hours), (vectors - vectors.mean(dim=0)) @ components.projection
    seen, weights = np.unique(bins), torch.zeros(len(components.centre), rows.shape[1], device=rows.device)
    for place, own in enumerate(seen.tolist()):
        near = np.isin(bins, seen[max(place - 1, 0) : place + 2])
        centred, later = (
            it.double() - it.double().mean(dim=0) for it in (rows[torch.from_numpy(near)], on_device(hours[near]))
        )
        penalty = PACE_PENALTY * len(centred) * torch.eye(rows.shape[1], device=rows.device)
        weights[own] = torch.linalg.solve(centred.T @ centred + penalty, centred.T @ later)
    return weights


def summarise(dataset: FrameDataset, model: WindowRidge, pace: Tensor, embryos: pd.Index) -> tuple[Tensor, Tensor]:
    """Returns each embryo's window means, and how far it is ahead of others on average over its film."""
    sums = pace.new_zeros(len(embryos) * WINDOWS, pace.shape[1] + 2)
    for shard in dataset.shards():
        owners = embryos.get_indexer(shard.frames["embryo"])
        if len(rows := np.flatnonzero(shard.frames["central"] & (owners >= 0))):
            hours = shard.hours[rows]
            frames = model.components(shard.frozen(rows)[:, 0], hours)
            ahead = (frames * pace[model.components.bins(hours)]).sum(dim=1, keepdim=True)
            places = torch.from_numpy(owners[rows] * WINDOWS + model.windows(hours)).to(sums.device)
            sums.index_add_(0, places, torch.cat([frames, ahead, torch.ones_like(ahead)], dim=1))
    sums = sums.unflatten(0, (-1, WINDOWS))
    means = sums[..., :-1] / sums[..., -1:].clamp(min=1)
    return means[..., :-1], means[..., -1].mean(dim=1)


def standardised(values: Tensor, among: np.ndarray) -> Tensor:
    deviation, mean = torch.std_mean(values[among], correction=0)
    return (values - mean) / deviation.clamp(min=1e-9)


def guide(means: Tensor, ahead: Tensor, embryos: pd.DataFrame, training: np.ndarray) -> Tensor:
    """Starts from hints that need no KID label. The labels weigh them, and then correct them.

    The hints are the pace of development, and looking like the embryos that were not discarded.
    """
    rows, hint = means.flatten(1), standardised(ahead, training)
    kept = ~embryos["group"].isin(NEGATIVES[DISCARDED]).to_numpy()
    if min(kept[training].sum(), (~kept[training]).sum()) >= FEWEST_DISCARDED:
        hint += standardised(rows @ ridge(rows[training], on_device(kept[training])), training)
    labelled = training & embryos["target"].notna().to_numpy()
    hint, target = standardised(hint, labelled), standardised(on_device(embryos["target"]), labelled)[labelled]
    slope = (hint[labelled] @ target + PRIOR_LABELS * PRIOR_CORRELATION) / (len(target) + PRIOR_LABELS)
    return slope * hint + rows @ ridge(rows[labelled], target - slope * hint[labelled], strongest=100)


def fit_convex(model: WindowRidge, dataset: FrameDataset, outcomes: pd.DataFrame, fold: int) -> pd.DataFrame:
    """Fits the model on a fold's training patients, and returns the guide's scores of theirs and of validation's."""
    embryos = outcomes[may_learn_from(outcomes["part"])]
    training = trains(fold, embryos["part"]).to_numpy(copy=True)
    vectors, hours = dataset.sample(embryos["embryo"][training])
    model.components.fit(vectors, hours, whiten=False)
    pace = pace_weights(model.components, vectors, hours)
    means, ahead = summarise(dataset, model, pace, pd.Index(embryos["embryo"]))
    labelled = training & embryos["target"].notna().to_numpy()
    model.fit(means[labelled], on_device(embryos["target"][labelled]))
    return embryos.assign(fold=fold, score=guide(means, ahead, embryos, training).cpu().numpy())
