"""A frame's file as a picture with its brightness, or as the status that says why not."""

import hashlib
from collections import Counter
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.frames import sketches
from embryoflow.shared.frames.video import AT
from embryoflow.shared.storage.store import Store

MAX_FAILED = 0.5
PAGE = "//page/"  # in a frame's path, between a TIFF and the page's place in it
CHUNK = 32


class Frame(NamedTuple):
    status: str
    grey: np.ndarray | None = None
    gain: float = np.nan
    offset: float = np.nan
    checksum: int = 0


def frame_bytes(store: Store, path: str, size: int) -> bytes:
    """Reads a frame's file. An error here is the disk's fault and not the picture's, so it never becomes a status."""
    location, _, offset = path.partition(PAGE)[0].partition(AT)
    try:
        if not offset:
            return store.read(location)
        with store.open(location, int(offset) + size) as file:
            file.seek(int(offset))
            return file.read(size)
    except OSError as error:
        raise EmbryoflowError(f"{location} cannot be read: {error.strerror}. Put that right, or remove it.") from error


def read_frame(store: Store, frame: Any) -> Frame:
    """Reads a row of a table of frames. Brightness is measured here unless the row holds normalize's."""
    measured = hasattr(frame, "gain")
    if measured and frame.status != imaging.OK:
        return Frame(frame.status)
    if frame.size > imaging.MAX_BYTES:
        return Frame("oversized")
    data, page = frame_bytes(store, frame.path, frame.size), frame.path.partition(PAGE)[2]
    checksum = int.from_bytes(hashlib.sha256(data + page.encode()).digest()[:8], signed=True)
    if measured and checksum != frame.checksum:
        raise EmbryoflowError(f"{frame.path} has changed since normalize read it. Use `embryoflow run`.")
    try:
        grey = imaging.decode(data, measured, int(page) if page else None, getattr(frame, "bits", 0))
        gain, offset = (frame.gain, frame.offset) if measured else imaging.brightness(grey)
    except imaging.BadFrame as status:
        return Frame(str(status))
    return Frame(imaging.OK, grey, gain, offset, checksum)


def measure(frames: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Adds each frame's status, brightness, checksum and sketch, and whether it is flat."""

    def measured(chunk: list[Any]) -> list[tuple[object, ...]]:
        rows, thumbnails = [], []
        for frame in chunk:
            status, grey, gain, offset, checksum = read_frame(store, frame)
            rows.append((status, gain, offset, checksum, grey is not None and imaging.is_flat(grey)))
            if grey is not None:
                thumbnails.append(sketches.thumbnail(grey))
        drawn = iter(sketches.sketch_many(thumbnails))
        return [(*row, next(drawn) if row[0] == imaging.OK else None) for row in rows]

    rows = list(frames.filter(["path", "size", "bits"]).itertuples())
    chunks = (rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK))
    found = chain.from_iterable(store.each(measured, chunks))
    return frames.join(pd.DataFrame(found, frames.index, ["status", "gain", "offset", "checksum", "flat", "sketch"]))


def require_mostly_usable(statuses: Counter[str], examples: dict[str, str]) -> None:
    """Refuses frames of which too many failed. `examples` holds one path for each status."""
    failed = Counter({status: count for status, count in statuses.items() if status != imaging.OK})
    if failed.total() > MAX_FAILED * statuses.total():
        causes = some(f"{count:,} {status} (such as {examples[status]})" for status, count in failed.most_common())
        raise EmbryoflowError(
            f"{failed.total():,} of {statuses.total():,} frames cannot be used: {causes}. "
            "Each must be a whole picture of one embryo, or of one in the middle with others at the edge. If they are, "
            "train a segmenter on masks of your own."
        )
