"""Videos as numbered frames. A video is unpacked once into a file of JPEGs, end to end, that can be read anywhere."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.listing import list_files
from embryoflow.shared.storage.store import Store

VIDEO_SUFFIX = r"(?i)\.(?:avi|mp4|mov|mkv)$"
AT = "//at/"  # in a frame's path, between the unpacked file and the offset in it
MAX_FRAMES = 100_000
MAX_DAMAGED = 2000  # frames in a row


def list_videos(store: Store, folder: str) -> pd.Series:
    names = list_files(store, folder)["name"]
    if not names.str.contains(VIDEO_SUFFIX).any():
        raise EmbryoflowError(f"{folder} is not a folder, or has no AVI, MP4, MOV or MKV file below it.")
    return names[names.str.contains(VIDEO_SUFFIX)]


def _frame_numbers(times: list[float], name: str) -> np.ndarray:
    """Numbers frames from 1 by their timestamps, so that a dropped or damaged one leaves a gap."""
    gaps = np.diff(times, prepend=0.0)
    between = gaps[1:][gaps[1:] > 0]
    if not len(between):
        return np.arange(1, len(times) + 1)
    period = between[between < 1.5 * np.quantile(between, 0.25)].mean()
    steps = np.rint(gaps / period).astype(int)
    steps[0] += 1
    numbers = steps.clip(1).cumsum()
    if numbers[-1] > MAX_FRAMES:
        raise EmbryoflowError(f"The timestamps of {name} span more than {MAX_FRAMES:,} frames. Export it again.")
    return numbers


def _listing(name: str, times: list[float], sizes: list[int]) -> pd.DataFrame:
    """Lists a missing frame as an empty file, which gives it a status."""
    found = pd.Series(sizes, _frame_numbers(times, name), int)
    found = found.reindex(range(1, max(found.index, default=1) + 1), fill_value=0)
    names = [f"{name.rpartition('.')[0]}/{number}.jpg" for number in found.index]
    return pd.DataFrame({"name": names, "size": found.to_numpy(), "stamp": ""})


def _grabbed(video: Path, options: Sequence[int] = ()) -> Iterator[cv2.VideoCapture]:
    """Yields the capture at each frame that can be had."""
    video.open("rb").close()  # to OpenCV, a file that may not be read is one with no frames
    capture, failures = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, options), 0
    while failures < MAX_DAMAGED:  # a damaged frame fails as the end of the file does
        failures += 1
        if capture.grab():
            failures = 0
            yield capture


def list_frames(video: Path, name: str) -> pd.DataFrame:
    """Lists a video's frames from its packets, without decoding them."""
    times = sorted(capture.get(cv2.CAP_PROP_POS_MSEC) for capture in _grabbed(video, (cv2.CAP_PROP_FORMAT, -1)))
    return _listing(name, times, [0] * len(times))


def unpack_video(video: Path, name: str, target: Path, location: str) -> pd.DataFrame:
    """Writes `target`, which will be found at `location`, and lists its frames."""
    times, sizes = [], []
    with target.open("wb") as file:
        for capture in _grabbed(video):
            decoded, picture = capture.retrieve()
            if decoded:
                times.append(capture.get(cv2.CAP_PROP_POS_MSEC))
                sizes.append(file.write(imaging.jpeg(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY))))
    listing = _listing(name, times, sizes)
    return listing.assign(path=location + AT + (listing["size"].cumsum() - listing["size"]).astype("str"))
