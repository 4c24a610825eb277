"""A fold model's answers, as rows of the predictions table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from embryoflow.components.finetune.batches import Batch, BatchLoader
from embryoflow.components.finetune.search import usual_batch
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.patients.parts import EXTERNAL, scored_by
from embryoflow.shared.tasks.task import ANY_DISH, SAME_DISH


@torch.no_grad()
def answers(model: nn.Module, batches: BatchLoader, rows: np.ndarray) -> Iterator[tuple[Tensor, Batch]]:
    for chosen in in_batches(rows, usual_batch(batches.learner.description.task)):
        batch = batches.take(chosen)
        yield batches.learner.answer(model(batch.inputs, batch.ages)), batch


def _partners(pools: pd.Series) -> np.ndarray:
    """For each row, the position of another in its pool, the same for every model; its own if it is alone."""
    partners = np.arange(len(pools))
    for members in pools.groupby(pools.to_numpy()).indices.values():
        ring = np.random.default_rng(0).permutation(members)
        partners[ring] = np.roll(ring, 1)
    return partners


def witness_pairs(scored: pd.DataFrame, vectors: np.ndarray) -> pd.DataFrame:
    """Two balanced sets of pairs: each embryo's early frame with its own late one, and with another embryo's."""
    anywhere = scored["part"] + scored["cohort"].where(scored["part"] == EXTERNAL, "")
    own, found = np.arange(len(scored)), []
    for group, pools in ((ANY_DISH, anywhere), (SAME_DISH, scored["dish"])):
        partners = _partners(pools)
        for target, late in ((1.0, own), (0.0, partners)):
            similarity = (vectors[:, 0] * vectors[late, 1]).sum(axis=1)
            sample = f"{group}: {'same' if target else 'other'} embryo"
            found.append(
                scored.assign(target=target, prediction=similarity, group=group, sample=sample)[partners != own]
            )
    return pd.concat(found)


def predict(fold: int, model: nn.Module, batches: BatchLoader) -> pd.DataFrame:
    task = batches.learner.description.task
    scored = scored_by(fold, batches.samples)
    answered = answers(model, batches, np.array(scored.index))
    if task.kind == "components":
        areas = torch.cat(
            [
                torch.stack([batch.target > 0.5, found > 0.5, (batch.target > 0.5) & (found > 0.5)], -1).sum(dim=(2, 3))
                for found, batch in answered
            ]
        )
        return pd.concat(
            scored.assign(group=name, sample=f"{name} " + scored["sample"], target=true, prediction=found, overlap=both)
            for name, (true, found, both) in zip(task.masks, areas.cpu().numpy().transpose(1, 2, 0), strict=True)
        )
    values = torch.cat([found for found, _ in answered]).cpu().numpy()
    return witness_pairs(scored, values) if task.kind == "witnessing" else scored.assign(prediction=values)
