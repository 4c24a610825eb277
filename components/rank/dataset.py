"""The frames within a round's hours, a part at a time. Each part is a fair sample of all embryos."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from embryoflow.components.rank.model import head_of
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.frames.planes import central_planes
from embryoflow.shared.imaging import OK
from embryoflow.shared.models.backbone import Backbone
from embryoflow.shared.step import Step
from embryoflow.shared.training.features import StoredFeatures, hold_images


class Shard(NamedTuple):
    """Sorted by head, so that rows taken in ascending order are too."""

    frames: pd.DataFrame
    heads: np.ndarray
    frozen: Callable[[np.ndarray], Tensor]


class FrameDataset:
    def __init__(self, step: Step[RankSettings], backbone: Backbone) -> None:
        self.settings, self.backbone, self.boxes = step.settings, backbone, step.inputs["boxes"]
        self.stored = StoredFeatures(step.inputs["features"], step.scratch) if "features" in step.inputs else None
        self.crops = Crops(step.inputs["crops"])
        self._shard = lru_cache(8)(self._load)

    def _load(self, name: str) -> Shard | None:
        table = self.boxes.part(name)
        table["central"] = table.index.isin(central_planes(table).index)
        table = table[(table["status"] == OK) & table["hours"].between(*self.settings.hours)]
        if table.empty:
            return None
        table = table.sort_values(["hours", "frame"], ignore_index=True)
        numbers = table["frame"].to_numpy()[:, None]
        fetch = self.stored.hold(numbers) if self.stored else hold_images(self.crops, numbers)

        def frozen(rows: np.ndarray) -> Tensor:
            return fetch(numbers[rows]) if self.stored else self.backbone.frozen(fetch(numbers[rows]))

        return Shard(table, head_of(table["hours"].to_numpy(), self.settings), frozen)

    def shards(self, random: np.random.Generator | None = None) -> Iterator[Shard]:
        names = self.boxes.names if random is None else random.permutation(self.boxes.names).tolist()
        return filter(None, map(self._shard, names))
