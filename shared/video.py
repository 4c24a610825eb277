"""Videos as numbered frames. A video is unpacked once into a file of JPEGs, end to end, that can be read anywhere."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import pandas as pd

from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.listing import list_files
from embryoflow.shared.store import Store

VIDEO_SUFFIX = r"(?i)\.(?:avi|mp4|mov|mkv)$"
AT = "//at/"  # in a frame's path, between the unpacked file and the offset in it


def list_videos(store: Store, folder: str) -> pd.Series:
    names = list_files(store, folder)["name"]
    if not names.str.contains(VIDEO_SUFFIX).any():
        raise EmbryoflowError(f"{folder} is not a folder, or has no AVI, MP4, MOV or MKV file below it.")
    return names[names.str.contains(VIDEO_SUFFIX)]


def _frame_names(video: str, count: int) -> list[str]:
    return [f"{video.rpartition('.')[0]}/{number}.jpg" for number in range(1, count + 1)]


def announced_frames(video: Path, name: str) -> pd.DataFrame:
    """The listing that the video's header promises."""
    count = int(cv2.VideoCapture(str(video), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT))
    return pd.DataFrame({"name": _frame_names(name, max(count, 1)), "size": 0, "stamp": ""})


def _jpegs(video: Path) -> Iterator[bytes]:
    capture = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG)
    while (read := capture.read())[0]:
        yield imaging.jpeg(cv2.cvtColor(read[1], cv2.COLOR_BGR2GRAY))


def unpack_video(video: Path, name: str, target: Path, location: str) -> pd.DataFrame:
    """Writes `target`, which will be found at `location`, and lists its frames. Those that the header promises
    but the file lacks are listed as empty, so that they get a status."""
    with target.open("wb") as file:
        sizes = [file.write(jpeg) for jpeg in _jpegs(video)]
    sizes += [0] * (len(announced_frames(video, name)) - len(sizes))
    listing = pd.DataFrame({"name": _frame_names(name, len(sizes)), "size": sizes, "stamp": ""})
    return listing.assign(path=location + AT + (listing["size"].cumsum() - listing["size"]).astype("str"))
