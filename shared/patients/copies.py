"""Which embryos hold copies of the same picture."""

import numpy as np
import pandas as pd

from embryoflow.shared.data import tables
from embryoflow.shared.frames import sketches
from embryoflow.shared.frames.planes import central_first
from embryoflow.shared.imaging import OK
from embryoflow.shared.patients.groups import components
from embryoflow.shared.storage.artifact import Artifact

MAX_COMPARED = 2_000_000  # pictures
CERTAIN = 0.05  # of the bits. Among millions of frames, some of different films come nearly as close as a poor copy
OF_A_FILM = 0.25  # so this share of the shorter film must match, unless the match is certain


def sample(positions: pd.DataFrame, limit: int) -> pd.Series:
    """Picks about `limit` frames: as many of each embryo, and in copies of a film the same ones."""
    if len(positions) <= limit:
        return positions["frame"]
    lot = pd.util.hash_array(positions["moment"].to_numpy())
    drawn = central_first(positions[["frame", "embryo", "focal"]].iloc[np.argsort(lot, kind="stable")])
    return drawn.groupby("embryo", sort=False).head(max(1, limit // drawn["embryo"].nunique()))["frame"]


def read_sketches(artifact: Artifact, frames: pd.Series) -> pd.DataFrame:
    """Reads those frames' rows of normalize's `sketches`, a part at a time."""
    wanted, columns = pd.Index(frames.unique()), ["frame", "embryo", "sketch", "flat"]
    found = [part[wanted.get_indexer(part["frame"]) >= 0] for part in artifact.parts(columns)]
    return pd.concat(found or [tables.SKETCHES.empty_table().to_pandas()[columns]], ignore_index=True)


def usable(artifact: Artifact, columns: list[str]) -> pd.DataFrame:
    """Reads the positions of the frames whose status is ok, from a table of frames."""
    columns = ["frame", "embryo", "moment", "focal", *columns]
    found = [part.loc[part["status"] == OK, columns] for part in artifact.parts([*columns, "status"])]
    return pd.concat(found or [tables.SKETCHES.empty_table().to_pandas()[columns]], ignore_index=True)


def originals(pictures: pd.DataFrame) -> np.ndarray:
    """Numbers rows of `embryo` and `sketch` so that a picture and its copies in other embryos get the same number."""
    if pictures.empty:
        return np.empty(0, int)
    node, distinct = pd.factorize(pictures["sketch"])
    embryo = pd.factorize(pictures["embryo"])[0]
    owners = pd.Series(embryo).groupby(node).min().to_numpy()
    bits = np.frombuffer(b"".join(distinct), np.uint8).reshape(-1, sketches.BYTES)
    first, second, distance = sketches.near_pairs(bits, owners)
    pairs = pd.DataFrame({"first": first, "second": second})
    films = pairs.groupby([np.minimum(owners[first], owners[second]), np.maximum(owners[first], owners[second])])
    matched = np.minimum(films["first"].transform("nunique"), films["second"].transform("nunique"))
    lengths = np.bincount(embryo)
    shorter = np.minimum(lengths[owners[first]], lengths[owners[second]])
    copied = (distance <= CERTAIN) | (matched.to_numpy() >= OF_A_FILM * shorter)
    return components(len(distinct), first[copied], second[copied])[node]
