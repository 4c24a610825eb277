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
        frames, width = centred.shape  # with few frames for their width, a weak penalty would fit each one exactly
        penalty = max(PACE_PENALTY * frames, width**2 / frames) * torch.eye(width, device=rows.device)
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


def standardised(values: Tensor, among: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(values[among], correction=0)
    return (values - mean) / deviation.clamp(min=1e-9)


def corrected(hint: Tensor, rows: Tensor, labels: np.ndarray, weakest: float) -> Tensor:
    """Weighs a hint by the labels that are not NaN, and adds a ridge regression of what it leaves unexplained."""
    known = on_device(labels).isfinite()
    hint, target = standardised(hint, known), standardised(on_device(labels), known)[known]
    slope = (hint[known] @ target + PRIOR_LABELS * PRIOR_CORRELATION) / (len(target) + PRIOR_LABELS)
    return slope * hint + rows @ ridge(rows[known], target - slope * hint[known], weakest)


def guide(means: Tensor, ahead: Tensor, embryos: pd.DataFrame, training: np.ndarray) -> Tensor:
    """Starts from the pace of development, and corrects it by which embryos were discarded, then by the KID labels."""
    rows, hint = means.flatten(1), ahead
    kept = ~embryos["group"].isin(NEGATIVES[DISCARDED]).to_numpy()
    if min(kept[training].sum(), (~kept[training]).sum()) >= FEWEST_DISCARDED:
        hint = corrected(hint, rows, np.where(training, kept, np.nan), weakest=0.01)
    # KID labels are few and noisy, and may move it far only when there are many.
    return corrected(hint, rows, np.where(training, embryos["target"], np.nan), weakest=10)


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
