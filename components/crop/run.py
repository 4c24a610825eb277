"""Reads `frames`, `brightness`, `refused` and `segmenter`. Writes `crops` and `boxes`, row for row, and contact
`sheets`."""

import pandas as pd

from embryoflow.components.crop.cropper import Cropper
from embryoflow.components.crop.review import Review
from embryoflow.components.crop.spec import CropSettings
from embryoflow.shared.data import tables
from embryoflow.shared.models.segmenter import Segmenter
from embryoflow.shared.models.weights import TENSORS
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.step import Step


def run(step: Step[CropSettings]) -> None:
    segmenter = Segmenter.load(step.inputs["segmenter"].folder(step.scratch) / TENSORS)
    cropper, review = Cropper(segmenter, step.settings, step.store), Review()
    names = step.settings.share(step.inputs["frames"])
    refused = step.inputs["refused"].table_or_empty(tables.REFUSED).set_index("frame")["status"]
    total = sum(step.store.each(lambda name: len(step.inputs["frames"].part(name, ["frame"])), names))
    bar = ProgressBar(step.name, total, "frames")
    for name in names:
        part = tables.part_number(name)
        brightness = step.inputs["brightness"].part(f"{tables.part_name('brightness', part)}.parquet")
        frames = step.inputs["frames"].part(name).join(brightness[["status", "gain", "offset", "checksum"]])
        frames["status"] = frames["frame"].map(refused).astype("str").fillna(frames["status"])
        crops = pd.DataFrame(cropper.crop(frames, bar)).set_index("row").sort_index()
        step.write_table(tables.part_name("crops", part), crops, tables.CROPS, tables.CROPS_PER_GROUP)
        step.write_table(tables.part_name("boxes", part), frames[tables.POSITION.names].join(crops), tables.BOXES)
        review.add(frames, crops)
    review.require_mostly_usable()
    for name, sheet in review.sheets(cropper).items():
        step.write(f"sheets/{name}-{step.settings.shard}.jpg", sheet)
    step.counts.update(review.statuses)
