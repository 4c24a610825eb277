"""A source's masks, each on the pixels of its frame."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from embryoflow.components.ingest.files import painted, paths
from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.spec import Masks, Source
from embryoflow.shared import imaging
from embryoflow.shared.data.names import match
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.frames.planes import central_planes
from embryoflow.shared.frames.reader import frame_bytes, read_frame
from embryoflow.shared.storage.listing import list_files
from embryoflow.shared.storage.store import Store

# By EXIF orientation, what takes the picture that a viewer shows back to the one that is stored.
TO_STORED: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    2: np.fliplr,
    3: partial(np.rot90, k=2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda shown: np.rot90(shown, 2).T,
    8: partial(np.rot90, k=-1),
}


class Mask(NamedTuple):
    png: bytes
    share: float  # of the picture
    labels: set[str]  # all that its file holds


def _orientation(data: bytes) -> int:
    """Reads a picture's EXIF orientation. A TIFF has none to us, since OpenCV turns it as its tag says."""
    image = Image.open(io.BytesIO(data))
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)


def _as_stored(mask: np.ndarray, stored: tuple[int, ...], orientation: int, is_labelme: bool) -> np.ndarray:
    """Turns a mask to lie as its picture is stored. LabelMe draws on it as EXIF turns it; other tools may."""
    if orientation not in TO_STORED:
        return mask
    turned = TO_STORED[orientation](mask)
    if mask.shape == turned.shape and not is_labelme:
        raise ValueError(
            "its picture has an EXIF orientation, so it may be drawn on the picture as shown or as stored. "
            "Save the pictures again as the drawing tool showed them, without that tag"
        )
    return turned if turned.shape == stored else mask


def _read_mask(masks: Masks, store: Store, frame: Any) -> Mask:
    path, picture = frame.mask, read_frame(store, frame).grey
    data, labels = store.read(path), set[str]()
    try:
        if masks.is_labelme:
            mask, labels = painted.from_labelme(data, masks.label)
        elif masks.value is not None:
            mask, labels = painted.from_labels(Image.open(io.BytesIO(data)), masks.value)
        else:
            mask = painted.from_paint(Image.open(io.BytesIO(data)))
        if picture is not None and (masks.is_labelme or _orientation(data) not in TO_STORED):
            orientation = _orientation(frame_bytes(store, frame.path, frame.size))
            mask = _as_stored(mask, picture.shape, orientation, masks.is_labelme)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise EmbryoflowError(f"The mask {path} cannot be read: {error}.") from error
    if picture is not None and picture.shape != mask.shape:
        sizes = ("{1} x {0}".format(*it.shape) for it in (mask, picture))
        raise EmbryoflowError("The mask {} is {} pixels, but its image is {}.".format(path, *sizes))
    return Mask(imaging.png(np.ascontiguousarray(mask, np.uint8) * 255), float(mask.mean()), labels)


def _paired(source: Source, masks: Masks, frames: pd.DataFrame, store: Store, left: LeftOut) -> pd.DataFrame:
    """Returns the frames that have a `mask`. Without {focal}, a mask belongs to the central plane."""
    files, pattern = list_files(store, masks.folder)["name"], masks.path.removeprefix(f"{masks.folder}/")
    files = files[files.str.contains(r"(?i)\.json$" if masks.is_labelme else paths.IMAGE_SUFFIX)]
    table = paths.fields(files, [pattern]).rename(columns={"frame": "moment"})
    named_by = source.named_by or ()
    written = paths.embryo_names(
        table, named_by if set(named_by) <= set(table) else paths.naming_fields(table, pattern)
    )
    table = table.assign(mask=f"{masks.folder}/" + files, embryo=match(written, pd.Index(frames["embryo"].unique())))
    keys = [key for key in ("embryo", "moment", "hours", "focal") if key in table]
    own = frames[frames["embryo"].isin(table["embryo"].unique())]
    if "focal" not in keys:
        own = central_planes(own)
    paired = table[[*keys, "mask"]].merge(own[list(dict.fromkeys([*keys, "path", "size", "bits"]))], on=keys)
    if paired.empty:
        raise EmbryoflowError(f"No file that fits {masks.path} belongs to an image of {source.name}.")
    if len(unclear := paired[paired.duplicated("mask") | paired.duplicated("path")]):
        raise EmbryoflowError(
            f"{some(unclear['mask'].unique(), 2)}: masks and frames do not pair off. Add {{frame}} to the pattern."
        )
    left.add("masks", "no image", table["mask"][~table["mask"].isin(paired["mask"])].drop_duplicates())
    return paired


def _require_some_drawn(name: str, masks: Masks, read: pd.DataFrame) -> None:
    if read["share"].between(0, 1, "neither").any():
        return
    found = some(sorted(set().union(*read["labels"])), 12)
    key = f'label = "{masks.label}"' if masks.is_labelme else f"value = {masks.value}"
    hint = f" They are read with {key}, and hold {found}." if found else ""
    raise EmbryoflowError(f"Each of the {len(read):,} masks of {name} in {masks.folder} is empty or full.{hint}")


def read_masks(source: Source, frames: pd.DataFrame, store: Store, left: LeftOut) -> pd.DataFrame:
    """Returns path (of the frame), embryo, name and png."""
    found, names = [pd.DataFrame(columns=["path", "embryo", "name", "png"])], dict[tuple[bytes, ...], str]()
    for name, masks in source.masks.items():
        paired = _paired(source, masks, frames, store, left)
        read = paired.join(pd.DataFrame(store.each(partial(_read_mask, masks, store), paired.itertuples())))
        _require_some_drawn(name, masks, read)
        if len(read) > 1 and (other := names.setdefault(tuple(read["png"]), name)) != name:
            raise EmbryoflowError(
                f"The masks {other} and {name} of {source.name} are the same. Give each its `value` or `label`."
            )
        left.add("masks", "it covers the whole picture", read["mask"][read["share"] == 1])
        found.append(read.loc[read["share"] < 1, ["path", "embryo", "png"]].assign(name=name))
    return pd.concat(found, ignore_index=True)
