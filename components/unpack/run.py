"""Reads a folder of videos. Writes `jpegs`, one file a video, and the `listing` of their frames."""

import pandas as pd

from embryoflow.components.unpack.spec import UnpackSettings
from embryoflow.shared.data import tables
from embryoflow.shared.frames.video import list_videos, unpack_video
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.step import Step


def run(step: Step[UnpackSettings]) -> None:
    names = list_videos(step.store, step.settings.videos).tolist()

    def unpack(number: int) -> pd.DataFrame:
        name, copy = f"jpegs/{number:06}.mjpeg", step.scratch / str(number)
        with step.output(name) as target:
            video = step.store.fetch(f"{step.settings.videos}/{names[number]}", copy)
            listing = unpack_video(video, names[number], target, f"{step.folder}/{name}")
        copy.unlink(missing_ok=True)
        return listing

    listings = list(ProgressBar(step.name, len(names), "videos").over(step.store.each(unpack, range(len(names)))))
    step.write_table("listing", pd.concat(listings), tables.LISTING)
    step.counts.update(videos=len(names), frames=sum(map(len, listings)))
