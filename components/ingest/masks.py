"""Masks as one image a component, one label image, or LabelMe polygons."""

import io
import json
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from embryoflow.components.ingest import layouts
from embryoflow.components.ingest.embryos import LeftOut, match
from embryoflow.components.ingest.spec import Masks, Source
from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.listing import list_files
from embryoflow.shared.pictures import read_picture
from embryoflow.shared.store import Store


def _from_polygons(data: bytes, label: str) -> np.ndarray:
    drawing = json.loads(data)
    mask = np.zeros((drawing["imageHeight"], drawing["imageWidth"]), np.uint8)
    for shape in drawing["shapes"]:
        if fnmatchcase(shape["label"].casefold(), label.casefold()):
            if (shape.get("shape_type") or "polygon") != "polygon":
                raise ValueError(f"it has a {shape['shape_type']}, and only polygons are read")
            cv2.fillPoly(mask, [np.round(shape["points"]).astype(np.int32)], (1,))
    return mask > 0


def _read_mask(masks: Masks, store: Store, frame: Any) -> bytes:
    path, image = frame.mask, read_picture(store, frame.path, frame.size).grey
    data = store.read(path)
    try:
        if path.lower().endswith(".json"):
            mask = _from_polygons(data, masks.label)
        elif masks.value is not None:
            mask = np.asarray(Image.open(io.BytesIO(data)).getchannel(0)) == masks.value  # a palette's indices too
        else:
            mask = imaging.decode(data) > (127 if data.startswith(imaging.JPEG_START) else 0)
    except (imaging.BadFrame, OSError, ValueError, KeyError, TypeError) as error:
        raise EmbryoflowError(f"The mask {path} cannot be read: {error}.") from error
    if image is not None and image.shape != mask.shape:
        sizes = ("{1} x {0}".format(*picture.shape) for picture in (mask, image))
        raise EmbryoflowError("The mask {} is {} pixels, but its image is {}.".format(path, *sizes))
    return imaging.png(mask.astype(np.uint8) * 255)


def read_masks(source: Source, frames: pd.DataFrame, store: Store, left: LeftOut) -> pd.DataFrame:
    """path (of the frame), embryo, name, png. Without {focal}, a mask belongs to the central plane."""
    found = [pd.DataFrame(columns=["path", "embryo", "name", "png"])]
    for name, masks in source.masks.items():
        files = list_files(store, masks.folder)["name"]
        files = files[files.str.contains(r"(?i)\.json$" if masks.path.endswith(".json") else layouts.IMAGE_SUFFIX)]
        table = layouts.fields(files, [masks.path.removeprefix(f"{masks.folder}/")]).rename(columns={"frame": "moment"})
        table = table.assign(
            mask=f"{masks.folder}/" + files, embryo=match(table["embryo"], pd.Index(frames["embryo"].unique()))
        )
        keys = [key for key in ("embryo", "moment", "hours", "focal") if key in table]
        own = frames[frames["embryo"].isin(table["embryo"])]
        if "focal" not in keys:
            own = own[own["focal"].abs() == own["focal"].abs().groupby(own["embryo"]).transform("min")]
        paired = table[[*keys, "mask"]].merge(own, on=keys)
        if paired.empty:
            raise EmbryoflowError(f"No file that fits {masks.path} belongs to an image of {source.name}.")
        if len(unclear := paired[paired.duplicated("mask") | paired.duplicated("path")]):
            raise EmbryoflowError(
                f"{some(unclear['mask'].unique(), 2)}: masks and frames do not pair off. Add {{frame}} to the pattern."
            )
        left.add("masks", "no image", table["mask"][~table["mask"].isin(paired["mask"])].drop_duplicates())
        pngs = list(store.each(partial(_read_mask, masks, store), paired.itertuples()))
        found.append(paired[["path", "embryo"]].assign(name=name, png=pngs))
    return pd.concat(found, ignore_index=True)
