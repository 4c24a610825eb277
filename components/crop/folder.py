"""Cropping a folder tree into another, with no recipe and no store."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from embryoflow.components.crop.cropper import Cropper
from embryoflow.components.crop.review import Review
from embryoflow.shared.data.csv_text import as_csv
from embryoflow.shared.frames.planes import STACK
from embryoflow.shared.frames.reader import PAGE
from embryoflow.shared.progress import ProgressBar

COLUMNS = ["path", "status", "x0", "y0", "x1", "y1", "certainty"]
STACKS_PER_PIECE = 4096
NOT_READ = "not a format that is read"


def crop_names(names: pd.Series, pages: pd.Series) -> pd.Series:
    """Names the crops as their files, with .jpg. Where two would share a name, each keeps its own suffix too."""
    ending = ("_page" + pages).fillna("") + ".jpg"
    short = names.str.replace(r"\.\w+$", "", regex=True) + ending
    return short.mask(short.str.lower().duplicated(keep=False), names + ending)


def in_pieces(frames: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yields some thousands of whole z-stacks at a time."""
    return (piece for _, piece in frames.groupby(frames.groupby(STACK, sort=False).ngroup() // STACKS_PER_PIECE))


def crop_folder(frames: pd.DataFrame, unread: pd.Series, cropper: Cropper, output: Path) -> Review:
    """Writes the crops of `frames`, and a table with a row for each frame and each `unread` file."""
    pages = frames["path"].str.extract(rf"{PAGE}(\d+)$", expand=False)
    targets, review, tables = crop_names(frames["name"], pages), Review(), []
    bar = ProgressBar("crop", len(frames), "frames")
    for piece in in_pieces(frames):
        done, paths = [], targets[piece.index].to_dict()
        for crop in cropper.crop(piece, bar):
            path = output / "crops" / paths[crop.row]
            if crop.jpeg:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(crop.jpeg)
            done.append(crop._replace(jpeg=None))
        tables.append(pd.DataFrame(done).set_index("row").astype(dict.fromkeys(COLUMNS[2:6], "Int64")))
        review.add(piece, tables[-1])
    table = pd.concat(tables).sort_index().assign(path=frames["name"]).round(3)[COLUMNS]
    if pages.notna().any():
        table["page"] = pages
    table = pd.concat([table, pd.DataFrame({"path": unread, "status": NOT_READ})])
    (output / "crops.csv").write_text(as_csv(table), "utf-8")
    for name, sheet in review.sheets(cropper).items():
        (output / f"{name}.jpg").write_bytes(sheet)
    return review
