"""`embryoflow embed`: a folder of images as a table of vectors, for a model of the user's own."""

import tempfile
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from embryoflow.pipelines.commands.crop import frames_to_crop
from embryoflow.pipelines.commands.outputs import PARTIAL
from embryoflow.pipelines.engine.console import progress_shown
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.listing import list_files
from embryoflow.shared.storage.store import Store


def _holds_vectors(path: Path) -> bool:
    with suppress(ValueError, OSError):
        return pq.read_schema(path).names == tables.VECTORS.names
    return False


def write_vectors(model: Path | str, images: Path, output: Path, pattern: str | None = None) -> Counter[str]:
    """Writes the table piece by piece, in place of an earlier one, and returns how many rows got each status."""
    images, output, store = Path(images).resolve(), Path(output).resolve(), Store("/")
    if output.exists() and output.stat().st_size and not _holds_vectors(output):
        raise EmbryoflowError(f"{output} is there already, and does not hold vectors. Choose another file.")
    files = list_files(store, str(images))
    files = files[f"{images}/" + files["name"] != str(output)]
    frames = frames_to_crop(files, images, pattern, store)
    from embryoflow.components.crop.folder import NOT_READ
    from embryoflow.pipelines.inference.vectors import load_encoding, vectors_of

    unread = files[~files["name"].isin(frames["name"])].assign(status=NOT_READ)
    pieces, statuses = vectors_of(frames, *load_encoding(str(model))), Counter[str]()
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=output.parent) as scratch, progress_shown():
        with pq.ParquetWriter(staged := Path(scratch, output.name), tables.VECTORS, use_dictionary=False) as writer:
            for piece in chain(pieces, [unread] if len(unread) else []):
                statuses.update(piece["status"])
                writer.write_table(tables.to_arrow(_as_written(piece), tables.VECTORS))
        staged.replace(output)
    return statuses


def _as_written(frames: pd.DataFrame) -> pd.DataFrame:
    """Leaves `embryo` empty where a path fits no layout, which `frames_to_crop` marks with a slash."""
    named = frames.get("embryo", pd.Series("/", frames.index))
    return frames.assign(path=frames["name"], embryo=named.mask(named.str.startswith("/")), frame=frames.get("moment"))


def embed(model: Path | str, images: Path, output: Path | None = None, pattern: str | None = None) -> pd.DataFrame:
    """Returns a row for each picture and each other file, and with `output` also writes them as Parquet.

    `model` is an exported model's or encoder's folder, a backbone's name, or "auto".
    """
    with tempfile.TemporaryDirectory() as scratch:
        write_vectors(model, images, path := Path(output or Path(scratch, "vectors.parquet")), pattern)
        return pd.read_parquet(path)
