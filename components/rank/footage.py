"""The frames within a round's hours, a part at a time. Each part is a fair sample of all embryos."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from embryoflow.components.rank.network import head_of
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.backbone import Backbone
from embryoflow.shared.crops import Crops
from embryoflow.shared.features import StoredFeatures, hold_images
from embryoflow.shared.imaging import OK
from embryoflow.shared.step import Step


class Reel(NamedTuple):
    """Sorted by head, so that rows taken in ascending order are too."""

    frames: pd.DataFrame
    heads: np.ndarray
    frozen: Callable[[np.ndarray], Tensor]


class Footage:
    def __init__(self, step: Step[RankSettings], backbone: Backbone) -> None:
        self.settings, self.backbone, self.boxes = step.settings, backbone, step.inputs["boxes"]
        self.stored = StoredFeatures(step.inputs["features"], step.scratch) if "features" in step.inputs else None
        self.crops = Crops(step.inputs["crops"])
        self._reel = lru_cache(8)(self._load)

    def _load(self, name: str) -> Reel | None:
        table = self.boxes.part(name)
        nearest = table.assign(depth=table["focal"].abs()).sort_values(["depth", "focal"])
        table["central"] = ~nearest.duplicated(["embryo", "moment"])
        table = table[(table["status"] == OK) & table["hours"].between(*self.settings.hours)]
        if table.empty:
            return None
        table = table.sort_values(["hours", "frame"], ignore_index=True)
        numbers = table["frame"].to_numpy()[:, None]
        fetch = self.stored.hold(numbers) if self.stored else hold_images(self.crops, numbers)

        def frozen(rows: np.ndarray) -> Tensor:
            return fetch(numbers[rows]) if self.stored else self.backbone.frozen(fetch(numbers[rows]))

        return Reel(table, head_of(table["hours"].to_numpy(), self.settings), frozen)

    def reels(self, random: np.random.Generator | None = None) -> Iterator[Reel]:
        names = self.boxes.names if random is None else random.permutation(self.boxes.names).tolist()
        return filter(None, map(self._reel, names))
