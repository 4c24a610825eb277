"""A picture's sketch: 1,024 bits that a copy keeps when it is saved again, resized, brightened, flipped or turned.

The bits are the signs of the lowest 32 x 32 cosine coefficients of a thumbnail. A flip negates the odd rows or
columns of those, and a quarter turn also transposes them, so one sketch serves for all eight orientations.
"""

import cv2
import numpy as np

from embryoflow.shared import imaging
from embryoflow.shared.parallel import in_batches

SIDE = 32
BYTES = SIDE * SIDE // 8
TABLES, KEY_BITS, NEIGHBOURS = 32, 48, 3
REFERENCES = 128
AT_ONCE = 512  # sketches, or pairs of them
# Shares of bits that differ. Unrelated pictures differ in nearly half; embryos in the same kind of well, in fewer.
ALWAYS_NEAR, OF_LOOKALIKES = 0.1, 0.5

_COSINES = np.cos(np.pi * np.outer(np.arange(SIDE), np.arange(2 * SIDE) + 0.5) / (2 * SIDE)).astype(np.float32)
_ROW, _COLUMN = np.indices((SIDE, SIDE))
_FLIPS = np.stack([np.zeros_like(_ROW), _ROW % 2, _COLUMN % 2, (_ROW + _COLUMN) % 2]).astype(bool)
_FLIP_WORDS = np.packbits(_FLIPS.reshape(4, -1), axis=1).view(np.uint64)


def thumbnail(grey: np.ndarray) -> np.ndarray:
    return imaging.resize(grey, 2 * SIDE, 2 * SIDE)


def sketch_many(thumbnails: list[np.ndarray]) -> list[bytes]:
    """Sketches up to 128 at once, as one picture's channels: threads lose time at every call that frees the GIL."""
    if not thumbnails:
        return []
    pixels = np.stack(thumbnails, axis=2).astype(np.float32)
    detail = pixels - np.atleast_3d(cv2.blur(pixels, (7, 7)))
    contrast = np.atleast_3d(cv2.blur(np.abs(detail), (7, 7)))
    # Evening out the contrast keeps a well's bright rim, which all its embryos share, from deciding the bits.
    # The floor keeps the noise of a plain ground small.
    evened = detail / (contrast + (0.3 * contrast.max(axis=0).max(axis=0) + 1e-6))
    coefficients = _COSINES @ np.ascontiguousarray(evened.transpose(2, 0, 1)) @ _COSINES.T
    return list(map(bytes, np.packbits(coefficients.reshape(len(thumbnails), -1) > 0, axis=1)))


def sketch(grey: np.ndarray) -> bytes:
    return sketch_many([thumbnail(grey)])[0]


def are_copies(first: bytes, second: bytes) -> bool:
    """Tells whether two sketches are of one picture, the same way up."""
    return (int.from_bytes(first) ^ int.from_bytes(second)).bit_count() <= ALWAYS_NEAR * SIDE**2


class _Index:
    def __init__(self, sketches: np.ndarray) -> None:
        self.words = sketches.view(np.uint64)
        self.transposed = np.concatenate([_transposed(chunk) for chunk in in_batches(sketches, AT_ONCE)])
        self.columns = np.ascontiguousarray(sketches.T)

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns the share of bits that differ in each pair, in the orientation that fits best."""
        found = [np.empty(0)]
        for ours, theirs in zip(in_batches(first, AT_ONCE), in_batches(second, AT_ONCE), strict=True):
            changed = np.stack([self.words[theirs], self.transposed[theirs]]) ^ self.words[ours]
            by_word = np.ascontiguousarray(changed.transpose(2, 0, 1))  # a sum over the first axis is the fastest
            counts = np.bitwise_count(by_word[:, None] ^ _FLIP_WORDS.T[..., None, None]).sum(axis=0, dtype=np.uint16)
            found.append(counts.min(axis=(0, 1)) / SIDE**2)
        return np.concatenate(found)

    def keys(self, random: np.random.Generator) -> np.ndarray:
        """Draws some of the steadiest bits, and reads them in whichever orientation gives the least number."""
        rows, columns = np.divmod(random.choice(20 * 20, KEY_BITS, replace=False), 20)
        keys = []
        for places in (rows * SIDE + columns, columns * SIDE + rows):
            bits = (self.columns[places // 8] >> (7 - places % 8).astype(np.uint8)[:, None]) & 1
            keys += [_number(bits) ^ _number(_FLIPS[:, rows, columns].T)[:, None]]
        return np.concatenate(keys).min(axis=0)

    def limits(self, pictures: np.ndarray) -> np.ndarray:
        """Returns how near a copy of each picture must be: much nearer than its lookalikes among a sample."""
        references = np.linspace(0, len(self.words) - 1, min(REFERENCES, len(self.words))).astype(int)
        distances = self.distance(pictures.repeat(len(references)), np.tile(references, len(pictures)))
        lookalike = np.quantile(distances.reshape(-1, len(references)), 0.1, axis=1, method="higher")
        return np.maximum(OF_LOOKALIKES * lookalike, ALWAYS_NEAR)


def _transposed(sketches: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(sketches, axis=1).reshape(-1, SIDE, SIDE)
    return np.packbits(bits.transpose(0, 2, 1).reshape(len(bits), -1), axis=1).view(np.uint64)


def _number(bits: np.ndarray) -> np.ndarray:
    """Reads each column of bits as a number, the first row highest."""
    number = np.zeros(bits.shape[1], np.uint64)
    for row in bits:
        number <<= np.uint64(1)
        number |= row
    return number


def near_pairs(sketches: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finds the rows of (pictures, BYTES) that are copies and have different owners: first, second and distance.

    Each table sorts the pictures by a key and compares neighbours, so the work grows as n log n whatever they show.
    """
    index, random, count = _Index(sketches), np.random.default_rng(0), len(sketches)
    candidates = np.empty(0, np.int64)
    for _ in range(TABLES):
        keys = index.keys(random)
        order = np.argsort(keys, kind="stable")
        found = [candidates]
        for step in range(1, NEIGHBOURS + 1):
            first, second = order[:-step], order[step:]
            likely = (np.bitwise_count(keys[first] ^ keys[second]) <= KEY_BITS // 6) & (owners[first] != owners[second])
            first, second = first[likely], second[likely]
            near = index.distance(first, second) <= OF_LOOKALIKES / 2
            found.append((np.minimum(first, second) * count + np.maximum(first, second))[near])
        candidates = np.unique(np.concatenate(found))
    first, second = np.divmod(candidates, count)
    distance, limit = index.distance(first, second), np.full(count, ALWAYS_NEAR)
    doubtful = np.union1d(first[distance > ALWAYS_NEAR], second[distance > ALWAYS_NEAR])
    limit[doubtful] = index.limits(doubtful)
    copies = distance <= (limit[first] + limit[second]) / 2
    return first[copies], second[copies], distance[copies]
