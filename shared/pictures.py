"""A frame's file as a picture with its brightness, or as the status that says why not."""

import hashlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.store import Store
from embryoflow.shared.video import AT

MAX_FAILED = 0.5


class Picture(NamedTuple):
    status: str
    grey: np.ndarray | None = None
    gain: float = np.nan
    offset: float = np.nan
    checksum: int = 0


def _read(store: Store, path: str, size: int) -> bytes:
    location, _, offset = path.partition(AT)
    if not offset:
        return store.read(path)
    with store.open(location, int(offset) + size) as file:
        file.seek(int(offset))
        return file.read(size)


def read_picture(store: Store, path: str, size: int, known: tuple[float, float] | None = None) -> Picture:
    """`known` is the gain and offset, where they have been measured before."""
    try:
        if size > imaging.MAX_BYTES:
            raise imaging.BadFrame("oversized")
        data = _read(store, path, size)
        grey = imaging.decode(data, checked=bool(known))
        if known:
            return Picture(imaging.OK, grey, *known)
        checksum = int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
        return Picture(imaging.OK, grey, *imaging.brightness(grey), checksum)
    except imaging.BadFrame as status:
        return Picture(str(status))
    except (FileNotFoundError, PermissionError) as error:
        if known:
            raise EmbryoflowError(f"{path} could be read a moment ago, but not now: {error.strerror}.") from error
        return Picture("unreadable")


def require_mostly_usable(statuses: Counter[str], examples: dict[str, str]) -> None:
    """`examples` holds one path for each status."""
    failed = Counter({status: count for status, count in statuses.items() if status != imaging.OK})
    if failed.total() > MAX_FAILED * statuses.total():
        causes = some(f"{count:,} {status} (such as {examples[status]})" for status, count in failed.most_common())
        raise EmbryoflowError(
            f"{failed.total():,} of {statuses.total():,} frames cannot be used: {causes}. "
            "Check that these are whole pictures of embryos; if they are, train a segmenter on masks of your own."
        )
