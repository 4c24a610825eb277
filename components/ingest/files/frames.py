"""One source's files, as frames with an embryo, a moment and a plane. Every file that is not one is listed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from embryoflow.components.ingest.files import paths, tiffs
from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.people.families import DATE
from embryoflow.components.ingest.spec import Source
from embryoflow.shared import imaging
from embryoflow.shared.data.tables import ROW_BITS
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.frames import sketches
from embryoflow.shared.frames.planes import STACK
from embryoflow.shared.frames.reader import PAGE, frame_bytes, read_frame
from embryoflow.shared.storage.store import Store

HOURS_SUFFIX, PHASES_SUFFIX = "_timeElapsed.csv", "_phases.csv"
SAMPLED = 16  # files, to learn the camera's bits


def list_other_formats(source: Source, names: pd.Series, readable: str, left: LeftOut) -> None:
    """Lists the files whose suffix is not `readable`, and which the source does not use otherwise."""
    others = names[~names.str.contains(readable)]
    others = others[~others.str.endswith((HOURS_SUFFIX, PHASES_SUFFIX))]
    others = others[~(f"{source.images}/" + others).isin([source.sheet, source.hours_table])]
    for suffix, group in others.groupby(others.str.extract(r"(\.\w+)$", expand=False).fillna("no suffix").str.lower()):
        left.add("files", f"not a format that is read here ({suffix})", group)


def _without_masks(source: Source, files: pd.DataFrame) -> pd.DataFrame:
    inside = [it.path.removeprefix(f"{source.images}/") for it in source.masks.values()]
    inside = [pattern for pattern in inside if not pattern.startswith(("/", "s3://"))]
    return files[~paths.fitting(files["name"], inside)]


def camera_bits(frames: pd.DataFrame, store: Store) -> int | None:
    """Returns how many bits most of a sample of the deep files fill, or None if there are none."""
    deep = frames[frames["name"].str.contains(r"(?i)\.(?:png|tiff?)$") & (frames["size"] <= imaging.MAX_BYTES)]

    def used(frame: Any) -> int:
        with suppress(imaging.BadFrame):
            grey = imaging.decode_deep(frame_bytes(store, frame.path, frame.size))
            return 0 if grey.dtype == np.uint8 else imaging.bits_used(grey)
        return 0

    found = list(filter(None, store.each(used, deep.iloc[:: max(1, len(deep) // SAMPLED)].itertuples())))
    return int(np.quantile(found, 0.8, method="higher")) if found else None


def _same_picture(frames: Sequence[Any], store: Store) -> bool:
    if not any(frame.size for frame in frames):
        return True
    if len({(frame_bytes(store, frame.path, frame.size), frame.path.partition(PAGE)[2]) for frame in frames}) == 1:
        return True
    pictures = [read_frame(store, frame) for frame in frames]
    drawn = [sketches.sketch(picture.grey) for picture in pictures if picture.grey is not None]
    return len(drawn) == len(frames) and all(sketches.are_copies(drawn[0], other) for other in drawn[1:])


def _without_twins(frames: pd.DataFrame, store: Store, left: LeftOut) -> pd.DataFrame:
    """Keeps the largest of the files that hold one frame. Different pictures in one place are an error."""
    place = [*STACK, "focal"]
    twins = frames[frames.duplicated(place, keep=False)].sort_values("size", ascending=False, kind="stable")
    rows = list(twins.itertuples())
    sets = [[rows[row] for row in members] for members in twins.groupby(place).indices.values()]
    for members, same in zip(sets, store.each(lambda members: _same_picture(members, store), sets), strict=True):
        if not same:
            raise EmbryoflowError(
                f"{some((frame.name for frame in members), 2)} would be the same frame of the same embryo, but show "
                'different pictures. Set a `layout` or a `pattern` that tells them apart, such as "{embryo}/{frame}" '
                'or "{patient}/{embryo}".'
            )
    spare = twins[twins.duplicated(place)]
    left.add("images", "the same frame as another file", spare["name"].unique())
    return frames.drop(spare.index) if len(spare) else frames


def _refuse_merged_embryos(frames: pd.DataFrame, pattern: str) -> None:
    """Refuses a wildcard that hides what tells two patients' "E1" apart. A folder for each day does no harm."""
    hidden, named = re.match(r"((?:[^{]*/)?)(.*)", pattern).groups()  # type: ignore[union-attr]
    if "*" not in hidden or "**" in named:
        return
    above = ("/" + frames["name"]).str.replace(rf"(?:/[^/]*){{{named.count('/') + 1}}}$", "", regex=True)
    places = frames[["embryo", "focal"]].assign(folder=above.str[1:]).drop_duplicates()
    undated = places["folder"].str.replace(rf"(?i)\b(?:d|day[ _]?)\d\b|{DATE}", "", regex=True)
    scattered = places[undated.groupby([places["embryo"], places["focal"]]).transform("nunique") > 1]
    if len(scattered):
        embryo = scattered["embryo"].iloc[0]
        raise EmbryoflowError(
            f"The embryo {embryo} is in {some(scattered['folder'][scattered['embryo'] == embryo], 3)}. If those are "
            "different embryos, name the folder in the pattern, as {patient}, {cycle} or {slide}; if one, as {visit}."
        )


def read_frames(source: Source, files: pd.DataFrame, store: Store, left: LeftOut) -> tuple[pd.DataFrame, Source]:
    """Returns the frames with all their path fields, and the source with what it left open about them settled."""
    files = _without_masks(source, files)
    images = paths.images_among(files, source.images)
    list_other_formats(source, files["name"], paths.IMAGE_SUFFIX, left)
    patterns = paths.patterns(source.layout, source.pattern)
    frames, named_by = paths.parse_names(images["name"], source.layout, source.pattern, source.named_by)
    if frames.empty:
        raise EmbryoflowError(
            f'No image in {source.images} fits "{patterns[-1]}". They are named like {images["name"].iloc[0]}. '
            "Set `layout` or `pattern`."
        )
    if source.interval_minutes and ("{hours}" in patterns[0] or "{frame}" not in patterns[0]):
        raise EmbryoflowError(f"`interval_minutes` of {source.name} is for paths that have {{frame}} and no {{hours}}.")
    left.add("images", "does not fit the layout", images["name"].drop(frames.index))
    path = images["path"] if "path" in images else f"{source.images.rstrip('/')}/" + images["name"]
    frames = frames.assign(path=path, name=images["name"], size=images["size"], stamp=images["stamp"])
    settled: dict[str, object] = {"named_by": named_by, "bits": source.bits or camera_bits(frames, store)}
    if source.interval_minutes and source.first_frame is None:
        settled["first_frame"] = min(int(frames["moment"].min()), 1)
    frames = tiffs.as_stacks(frames.assign(bits=settled["bits"] or 0), store, left)
    frames = _without_twins(frames, store, left)
    _refuse_merged_embryos(frames, patterns[0] if source.pattern else "")
    return frames, source.model_copy(update=settled)


def number_frames(frames: pd.DataFrame, per_part: int) -> pd.DataFrame:
    """Deals whole z-stacks into parts, and gives each frame its address."""
    scatter = pd.util.hash_pandas_object(frames[STACK], index=False).to_numpy()
    part = (scatter % np.uint64(-(-len(frames) // per_part))).astype(np.int64)
    order = np.lexsort((scatter, frames["hours"].fillna(-1) // 1, frames["focal"], part))
    part = part[order]
    row = np.arange(len(part)) - np.searchsorted(part, part)
    return frames.iloc[order].assign(frame=part << ROW_BITS | row).reset_index(drop=True)
