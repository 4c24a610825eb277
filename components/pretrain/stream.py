"""An epoch as one fixed order of frames, any stretch of which can be read from the store.

The order shuffles the parts, and the row groups within each. It depends on the seed and the epoch alone, so ranks
take stretches of it without talking to each other, and a checkpoint needs only a position.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from embryoflow.shared.data.tables import CROPS_PER_GROUP
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.imaging import decode_stored
from embryoflow.shared.training.devices import device


class FrameStream:
    def __init__(self, crops: Crops, rows: Callable[[int], np.ndarray], sizes: dict[int, int], seed: int) -> None:
        """Takes `rows`, which gives the wanted rows of a part, and `sizes`, how many each part has."""
        self.crops, self.rows, self.sizes, self.seed = crops, rows, sizes, seed
        self._parts = lru_cache(2)(self._shuffle_parts)
        self._order = lru_cache(8)(self._shuffle_rows)

    def __len__(self) -> int:
        return sum(self.sizes.values())

    def _shuffle_parts(self, epoch: int) -> tuple[list[int], np.ndarray]:
        parts = np.random.default_rng([self.seed, epoch]).permutation(sorted(self.sizes)).tolist()
        return parts, np.cumsum([0, *(self.sizes[part] for part in parts)])

    def _shuffle_rows(self, epoch: int, part: int) -> np.ndarray:
        rows = self.rows(part)
        groups = rows // CROPS_PER_GROUP
        turn = np.random.default_rng([self.seed, epoch, part + 1]).random(groups.max(initial=0) + 1)
        return rows[np.argsort(turn[groups], kind="stable")]

    def addresses(self, epoch: int, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the part and rows of each piece of a stretch."""
        parts, offsets = self._parts(epoch)
        for index in range(np.searchsorted(offsets, start, "right") - 1, np.searchsorted(offsets, stop)):
            first = offsets[index]
            yield parts[index], self._order(epoch, parts[index])[max(start - first, 0) : stop - first]

    def read(self, epoch: int, start: int, stop: int) -> Tensor:
        """Returns (stop - start, size, size) bytes, pinned if they are bound for a GPU."""
        jpegs = [jpeg for part, rows in self.addresses(epoch, start, stop) for jpeg in self.crops.rows(part, rows)]
        shape = (len(jpegs), *decode_stored(jpegs[0]).shape)
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=device().type == "cuda")
        for image, jpeg in zip(batch.numpy(), jpegs, strict=True):
            image[:] = decode_stored(jpeg)
        return batch
