"""Lists the videos' frames by their packets, which needs no decoding."""

import tempfile
from pathlib import Path

import pandas as pd

from embryoflow.components.unpack.spec import UnpackSettings
from embryoflow.shared.check import Check, Outputs
from embryoflow.shared.frames.video import list_frames, list_videos


def check(step: Check[UnpackSettings]) -> Outputs:
    def listed(name: str) -> pd.DataFrame:
        with tempfile.TemporaryDirectory() as folder:
            return list_frames(step.store.fetch(f"{step.settings.videos}/{name}", Path(folder, "copy")), name)

    names = list_videos(step.store, step.settings.videos)
    return {"listing": pd.concat(step.store.each(listed, names), ignore_index=True)}
