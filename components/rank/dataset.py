"""The frames within a round's hours, a part at a time. Each part is a fair sample of all embryos."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from embryoflow.components.rank.hourly import BIN_HOURS
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.frames.planes import central_planes
from embryoflow.shared.imaging import OK
from embryoflow.shared.models.backbone import Backbone
from embryoflow.shared.step import Step
from embryoflow.shared.training.features import HELD_BYTES, StoredFeatures, hold_images

SHARDS_HELD = 8  # unless all the stored vectors fit in memory
SAMPLED_NUMBERS = 2**26  # frames times features


class Shard(NamedTuple):
    """Sorted by hour, so that rows taken in ascending order are too."""

    frames: pd.DataFrame
    hours: np.ndarray
    frozen: Callable[[np.ndarray], Tensor]


class FrameDataset:
    def __init__(self, step: Step[RankSettings], backbone: Backbone) -> None:
        self.settings, self.backbone, self.boxes = step.settings, backbone, step.inputs["boxes"]
        features = step.inputs.get("features")
        self.stored = StoredFeatures(features, step.scratch) if features else None
        self.crops = Crops(step.inputs["crops"])
        fits = features and sum(file.size for _, file in features.files.values()) <= HELD_BYTES
        self._shard = lru_cache(None if fits else SHARDS_HELD)(lambda name: self._hold(self._usable(name)))

    def _usable(self, name: str) -> pd.DataFrame:
        table = self.boxes.part(name)
        table["central"] = table.index.isin(central_planes(table).index)
        usable = (table["status"] == OK) & table["hours"].between(*self.settings.hours)
        return table.loc[usable, ["frame", "embryo", "hours", "central"]]

    def _hold(self, table: pd.DataFrame) -> Shard | None:
        if table.empty:
            return None
        table = table.sort_values(["hours", "frame"], ignore_index=True)
        numbers = table["frame"].to_numpy()[:, None]
        fetch = self.stored.hold(numbers) if self.stored else hold_images(self.crops, numbers)

        def frozen(rows: np.ndarray) -> Tensor:
            return fetch(numbers[rows]) if self.stored else self.backbone.frozen(fetch(numbers[rows]))

        return Shard(table, table["hours"].to_numpy(), frozen)

    def shards(self, random: np.random.Generator | None = None) -> Iterator[Shard]:
        names = self.boxes.names if random is None else random.permutation(self.boxes.names).tolist()
        return filter(None, map(self._shard, names))

    def sample(self, embryos: pd.Series) -> tuple[Tensor, np.ndarray]:
        """Returns the stored vectors and the hours of these embryos' frames, or of a fair sample of them."""
        vectors, hours = list[Tensor](), list[np.ndarray]()
        for shard in self.shards():
            if len(rows := np.flatnonzero(shard.frames["embryo"].isin(embryos))):
                vectors.append(shard.frozen(rows)[:, 0])
                hours.append(shard.hours[rows])
            if sum(it.numel() for it in vectors) >= SAMPLED_NUMBERS:
                break
        return torch.cat(vectors), np.concatenate(hours)

    def sparse_films(self, embryos: pd.Series) -> Shard | None:
        """Returns these embryos' central frames up to the test hour, at most one in two hours."""
        parts = map(self._usable, self.boxes.names)
        table = pd.concat(part[part["central"] & part["embryo"].isin(embryos)] for part in parts)
        table = table[table["hours"] <= self.settings.test_hours].sort_values("hours")
        table["bin"] = (self.settings.test_hours - table["hours"]) // BIN_HOURS
        return self._hold(table.drop_duplicates(["embryo", "bin"], keep="last"))
