"""Training one model a fold, and choosing among settings by the validation folds alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from embryoflow.components.finetune.batches import BatchLoader
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.shared.models.backbone import clear_caches
from embryoflow.shared.models.heads import FeatureModel
from embryoflow.shared.patients.parts import fold_of, scored_by, trains
from embryoflow.shared.settings import Schedule, Training
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.loop import accumulated, fit, shuffled_batches


@dataclass(frozen=True)
class Trial:
    """One point of the grid."""

    setting: str
    loader: BatchLoader
    models: list[nn.Module]
    history: pd.DataFrame

    @property
    def score(self) -> float:
        return self.history.groupby("fold")["validation"].min().mean()

    def unseen(self, scores: bool) -> list[np.ndarray]:
        """Returns each fold's values, or scores, for the samples that it did not train on."""
        found = []
        for fold, network in enumerate(self.models):
            rows = np.array(scored_by(fold, self.loader.samples).index)
            found.append(self.loader.predict([network.to(device())], rows, scores)[0])
            network.cpu()
        return found


def grid(settings: FinetuneSettings) -> Iterator[Training]:
    search = settings.search
    schedule = search.model_dump(include=set(Schedule.model_fields))
    for rate, batch, optimizer in product(search.rate, search.batch or [settings.task.default_batch], search.optimizer):
        yield Training(rate=rate, batch=batch, optimizer=optimizer, **schedule)


def train_fold(
    fold: int, loader: BatchLoader, training: Training, settings: FinetuneSettings, label: str
) -> tuple[nn.Module, pd.DataFrame]:
    samples = loader.samples
    rows = np.flatnonzero(trains(fold, samples["part"]))
    # The same validation batches at every point of the grid, since a triplet loss depends on them.
    held_out = np.flatnonzero(samples["part"] == fold_of(fold))
    validation = shuffled_batches(held_out, settings.task.default_batch, np.random.default_rng(0))
    size = settings.task.samples_per_batch(training.batch)
    torch.manual_seed(training.seed + fold)
    model = loader.model.build(samples["target"].iloc[rows].mean())
    if isinstance(model, FeatureModel) and model.pooled:
        first = islice(shuffled_batches(rows, size, np.random.default_rng(0)), 100)
        model.standardiser.fit(torch.cat([loader.take(chosen).inputs for chosen in first]))

    def loss(chosen: np.ndarray) -> Tensor:
        batch = loader.take(chosen, model.training)
        return loader.task.loss(model(batch.inputs, batch.covariates), batch.target, settings.search)

    at_once = getattr(model, "micro_batch", size)
    history = fit(
        model,
        training.model_copy(update={"seed": training.seed + fold}),
        lambda random: (accumulated(loss, chosen, at_once) for chosen in shuffled_batches(rows, size, random)),
        lambda: float(sum(len(chosen) * loss(chosen) for chosen in validation)) / len(held_out),
        f"{label}, fold {fold}",
    )
    clear_caches(model)
    return model.cpu(), pd.DataFrame(history).assign(fold=fold)


def trials(loader: BatchLoader, settings: FinetuneSettings, label: str) -> Iterator[Trial]:
    for training in grid(settings):
        blocks = loader.model.config.blocks
        setting = f"blocks {blocks}, rate {training.rate:g}, batch {training.batch}, {training.optimizer}"
        trained = [train_fold(fold, loader, training, settings, label) for fold in range(settings.folds)]
        models, histories = zip(*trained, strict=True)
        yield Trial(setting, loader, list(models), pd.concat(histories).assign(setting=setting))
