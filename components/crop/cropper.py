"""Cropping a table of frames. A run, the `crop` command and scoring all come through here."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from threading import Semaphore
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
import torch

from embryoflow.components.crop.outline import MIN_AREA, SEVERAL, Outline, outline, spread_out
from embryoflow.shared import imaging
from embryoflow.shared.frames.planes import STACK, central_first
from embryoflow.shared.frames.reader import Frame, read_frame
from embryoflow.shared.models.segmenter import Segmenter
from embryoflow.shared.parallel import cores
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.settings import Cropping
from embryoflow.shared.storage.store import Store

SMALL = 0.4  # of the picture's longer side
TINY = 0.25  # of it; the thumbnail may show the network one such embryo and hide the next
STACKS_AT_ONCE = 8  # the network's maps then stay in a core's cache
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
    _core: Semaphore = field(default_factory=lambda: Semaphore(cores()))  # more threads than that may read

    def read(self, frame: Any) -> Frame:
        return read_frame(self.store, frame)

    def _look(self, pictures: Sequence[tuple[np.ndarray, float, float]]) -> Iterator[Outline]:
        """Outlines each picture. Contours come as fractions of its width and height."""
        if not pictures:
            return
        design = self.segmenter.design
        thumbnails = [design.thumbnail(*picture) for picture in pictures]
        probabilities = self.segmenter.probabilities(thumbnails)
        for (grey, _, _), thumbnail, probability in zip(pictures, thumbnails, probabilities, strict=True):
            height, width = design.extent(grey.shape)
            status, certainty, contour = outline(probability[:height, :width], thumbnail[:height, :width])
            yield Outline(status, certainty, None if contour is None else spread_out(contour) / (width, height))

    def _look_closer(self, grey: np.ndarray, found: Outline) -> Outline:
        """Outlines a small embryo again, in a window around it, since its zona is lost in the thumbnail."""
        if found.status != imaging.OK or found.contour is None:
            return found
        extent = np.array(grey.shape[::-1])
        low, high = found.contour.min(axis=0) * extent, found.contour.max(axis=0) * extent
        if (side := (high - low).max()) > SMALL * extent.max():
            return found
        start, stop = (np.clip((low + high) / 2 + sign * 0.85 * side, 0, extent).astype(int) for sign in (-1, 1))
        window = grey[start[1] : stop[1], start[0] : stop[0]]
        with suppress(imaging.BadFrame):
            (closer,) = self._look([(window, *imaging.brightness(window))])
            if closer.status == SEVERAL:
                return closer
            if closer.status == imaging.OK and closer.contour is not None:
                return closer._replace(contour=(closer.contour * (stop - start) + start) / extent)
        return found

    def _look_finer(self, grey: np.ndarray, gain: float, offset: float) -> Outline:
        """Runs the network on a thumbnail of twice the side, where small embryos stand apart."""
        finer = copy(self.segmenter)  # shares the weights
        finer.design = design = finer.design.model_copy(update={"size": 2 * finer.design.size})
        thumbnail = design.thumbnail(grey, gain, offset)
        (probability,) = finer.probabilities([thumbnail])
        height, width = design.extent(grey.shape)
        return outline(probability[:height, :width], thumbnail[:height, :width], MIN_AREA / 4)

    def _look_again(self, picture: Frame, found: Outline) -> Outline:
        """Searches a doubtful picture for embryos that the thumbnail hid, and refines a small embryo's outline."""
        assert picture.grey is not None
        if self.segmenter.design.network != "small":
            return found
        if _may_hide_embryos(found, picture.grey.shape):
            finer = self._look_finer(picture.grey, picture.gain, picture.offset)
            if finer.status == SEVERAL:
                return finer
        return self._look_closer(picture.grey, found)

    def outlines(self, pictures: list[Frame]) -> list[Outline]:
        found = self._look([(it.grey, it.gain, it.offset) for it in pictures if it.grey is not None])
        return [
            Outline(picture.status, np.nan) if picture.grey is None else self._look_again(picture, next(found))
            for picture in pictures
        ]

    def _cut(self, row: Any, picture: Frame, found: Outline) -> Crop:
        if picture.grey is None:
            return Crop(row, picture.status)
        if found.status != imaging.OK or found.contour is None:
            return Crop(row, found.status, found.certainty)
        points = np.rint(found.contour * picture.grey.shape[::-1]).astype(int)
        x0, y0, x1, y1 = box = [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]
        crop = imaging.square_crop(picture.grey, box, self.settings.size, self.settings.margin)
        if self.settings.stretch:
            crop = imaging.stretch(crop, picture.gain, picture.offset)
        return Crop(row, imaging.OK, found.certainty, x0, y0, x1, y1, imaging.jpeg(crop, self.settings.quality))

    def _crop_stacks(self, stacks: list[list[Any]]) -> list[Crop]:
        """Crops whole stacks, each by the box of its readable plane nearest the centre."""
        pictures = [[self.read(frame) for frame in stack] for stack in stacks]
        guides = [next((plane for plane in planes if plane.grey is not None), planes[0]) for planes in pictures]
        with self._core:
            return [
                self._cut(frame.Index, picture, found)
                for stack, planes, found in zip(stacks, pictures, self.outlines(guides), strict=True)
                for frame, picture in zip(stack, planes, strict=True)
            ]

    def crop(self, frames: pd.DataFrame, bar: ProgressBar) -> Iterator[Crop]:
        """Yields the crops, stack by stack. Each thread runs the whole chain, the network too, on one core."""
        stack = frames.groupby(STACK, sort=False).ngroup()
        ordered = central_first(frames.assign(stack=stack)).sort_values("stack", kind="stable")
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            for batch in bar.over(self.store.each(self._crop_stacks, _batches(ordered)), len):
                yield from batch
        finally:
            torch.set_num_threads(threads)

    def tiles(self, frames: pd.DataFrame) -> list[np.ndarray]:
        """Draws each frame with its outline and status, for a contact sheet."""
        return [self._tile(picture) for picture in self.store.each(self.read, frames.itertuples())]

    def _tile(self, picture: Frame, side: int = 144) -> np.ndarray:
        tile = np.zeros((side, side, 3), np.uint8)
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


def _may_hide_embryos(found: Outline, shape: tuple[int, ...]) -> bool:
    """Tells whether an outline is tiny, doubtful, or fills the picture to its corners, as a mosaic's does."""
    if found.contour is None:
        return found.status != SEVERAL and found.certainty < 0.99  # not a plainly empty well
    side = (np.ptp(found.contour, axis=0) * shape[::-1]).max() / max(shape)
    if side < SMALL:
        return side < TINY or found.certainty < 0.8
    return found.certainty < 0.6 or cv2.contourArea(found.contour.astype(np.float32)) > 0.9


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
