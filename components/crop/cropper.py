"""Cropping a table of frames. A run, the `crop` command and scoring all come through here."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
import torch

from embryoflow.shared import imaging
from embryoflow.shared.outline import Outline, outline
from embryoflow.shared.pictures import Picture, read_picture
from embryoflow.shared.progress import in_threads
from embryoflow.shared.segmenter import Segmenter
from embryoflow.shared.settings import Cropping
from embryoflow.shared.store import Store

STACKS_AT_ONCE = 16
BYTES_AT_ONCE = 4_000_000  # of files, so that a few very large pictures do not fill the memory


class Crop(NamedTuple):
    row: Any  # its label in the table of frames
    status: str
    certainty: float = np.nan
    x0: int | None = None
    y0: int | None = None
    x1: int | None = None
    y1: int | None = None
    jpeg: bytes | None = None


@dataclass(frozen=True)
class Cropper:
    segmenter: Segmenter
    settings: Cropping
    store: Store

    def read(self, frame: Any) -> Picture:
        """Brightness is measured here unless normalize has done so."""
        if not hasattr(frame, "gain"):
            return read_picture(self.store, frame.path, frame.size)
        if frame.status != imaging.OK:
            return Picture(frame.status)
        return read_picture(self.store, frame.path, frame.size, (frame.gain, frame.offset))

    def outlines(self, pictures: list[Picture]) -> list[Outline]:
        """Contours come as fractions of the picture's width and height."""
        design = self.segmenter.design
        readable = [(picture.grey, picture.gain, picture.offset) for picture in pictures if picture.grey is not None]
        thumbnails = [design.thumbnail(*picture) for picture in readable]
        found = []
        for (grey, _, _), probability in zip(readable, self.segmenter.probabilities(thumbnails) if readable else [], strict=True):
            height, width = design.extent(grey.shape)
            status, certainty, contour = outline(probability[:height, :width])
            found.append(Outline(status, certainty, None if contour is None else (contour[:, 0] + 0.5) / (width, height)))
        remaining = iter(found)
        return [Outline(picture.status, np.nan) if picture.grey is None else next(remaining) for picture in pictures]

    def _cut(self, row: Any, picture: Picture, found: Outline) -> Crop:
        if picture.grey is None:
            return Crop(row, picture.status)
        if found.status != imaging.OK or found.contour is None:
            return Crop(row, found.status, found.certainty)
        extent = np.array(picture.grey.shape[::-1])
        half_pixel = extent.max() / self.segmenter.design.size / 2
        low, high = found.contour.min(axis=0) * extent - half_pixel, found.contour.max(axis=0) * extent + half_pixel
        box = [*np.rint(low).clip(0).astype(int).tolist(), *np.minimum(np.rint(high), extent).astype(int).tolist()]
        crop = imaging.square_crop(picture.grey, box, self.settings.size, self.settings.margin)
        if self.settings.stretch:
            crop = imaging.stretch(crop, picture.gain, picture.offset)
        return Crop(row, imaging.OK, found.certainty, *box, imaging.jpeg(crop, self.settings.quality))  # type: ignore[call-arg]

    def _crop_stacks(self, stacks: list[list[Any]]) -> list[Crop]:
        """The readable plane nearest the centre decides the box of its whole stack."""
        pictures = [[self.read(frame) for frame in stack] for stack in stacks]
        guides = [next((plane for plane in planes if plane.grey is not None), planes[0]) for planes in pictures]
        return [
            self._cut(frame.Index, picture, found)
            for stack, planes, found in zip(stacks, pictures, self.outlines(guides), strict=True)
            for frame, picture in zip(stack, planes, strict=True)
        ]

    def crop(self, frames: pd.DataFrame) -> Iterator[list[Crop]]:
        """Batches of crops, stack by stack. Each thread runs the whole chain, the network too, on one core."""
        stack = frames.groupby(["embryo", "moment"], sort=False).ngroup()
        ordered = frames.assign(stack=stack, depth=frames["focal"].abs()).sort_values(["stack", "depth", "focal"])
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield from in_threads(self._crop_stacks, _batches(ordered))
        finally:
            torch.set_num_threads(threads)

    def tile(self, frame: Any, side: int = 144) -> np.ndarray:
        """The frame with its outline and status, for a contact sheet."""
        picture, tile = self.read(frame), np.zeros((side, side, 3), np.uint8)
        (found,) = self.outlines([picture])
        colour = (90, 220, 90) if found.status == imaging.OK else (60, 140, 255)
        if picture.grey is not None:
            height, width = (max(1, length * side // max(picture.grey.shape)) for length in picture.grey.shape)
            tile[:height, :width] = imaging.resize(picture.grey, width, height)[..., None]
            if found.contour is not None:
                points = np.rint(found.contour * (width, height) - 0.5).astype(np.int32)
                cv2.polylines(tile, [points], True, colour, 1, cv2.LINE_AA)
        caption = found.status if picture.grey is None else f"{found.status} {found.certainty:.2f}"
        tile[-15:, : 8 * len(caption) + 4] //= 4
        cv2.putText(tile, caption, (3, side - 4), cv2.FONT_HERSHEY_SIMPLEX, 0.4, colour, 1, cv2.LINE_AA)
        return tile


def _batches(ordered: pd.DataFrame) -> Iterator[list[list[Any]]]:
    batch: list[list[Any]] = []
    size = 0
    for _, planes in groupby(ordered.itertuples(), attrgetter("stack")):
        batch.append(list(planes))
        size += sum(frame.size for frame in batch[-1])
        if len(batch) == STACKS_AT_ONCE or size > BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
