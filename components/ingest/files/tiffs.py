"""A TIFF of several pages is a z-stack, whose middle page is the central plane."""

import io
import re
from itertools import islice
from typing import Any

import pandas as pd
from PIL import Image, ImageSequence

from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames.reader import PAGE
from embryoflow.shared.storage.store import Store

MAX_PAGES = 100
NO_STACK = f"moments or channels, cut short, or more than {MAX_PAGES}"
DESCRIPTION = 270  # the tag in which ImageJ and OME say what the pages are
NOT_PLANES = re.compile(r'(?:\bframes=|\bchannels=|\bSize[TC]=")(?!1\b)\d')


def _pages(store: Store, frame: Any) -> list[int] | None:
    """Returns the places of the full-size pages, or None if they are not the planes of one moment."""
    sizes: list[tuple[int, int]] = []
    try:
        with store.open(frame.path, frame.size) as file, Image.open(io.BufferedReader(file)) as image:  # type: ignore[type-var]
            description = str(getattr(image, "tag_v2", {}).get(DESCRIPTION, ""))
            sizes.extend(page.size for page in islice(ImageSequence.Iterator(image), MAX_PAGES + 1))
    except (OSError, ValueError, TypeError, SyntaxError) as error:
        if getattr(error, "errno", None):
            raise EmbryoflowError(f"{frame.path} cannot be read: {error}. Put that right, or remove it.") from error
        return None if sizes else [0]  # if not even one page is there, normalize gives it its status
    full = [place for place, size in enumerate(sizes) if size == max(sizes)]
    return None if len(full) > 1 and (len(sizes) > MAX_PAGES or NOT_PLANES.search(description)) else full


def as_stacks(frames: pd.DataFrame, store: Store, left: LeftOut) -> pd.DataFrame:
    """Gives each page of such a file a row. Its plane is its distance in pages from the middle one."""
    tiffs = frames[frames["name"].str.contains(r"(?i)\.tiff?$")]
    pages = dict(zip(tiffs.index, store.each(lambda frame: _pages(store, frame), tiffs.itertuples()), strict=True))
    paged = [row for row, places in pages.items() if places != [0]]
    if not paged:
        return frames
    refused = [row for row in paged if pages[row] is None]
    left.add("images", f"its pages are {NO_STACK}", frames["name"][refused])
    planes = pd.DataFrame(
        [
            (row, f"{PAGE}{page}", place - (len(pages[row] or ()) - 1) // 2)
            for row in paged
            for place, page in enumerate(pages[row] or ())
        ],
        columns=["row", "page", "focal"],
    ).astype({"page": "str"})
    stacks = frames.loc[planes["row"]].reset_index(drop=True)
    stacks = stacks.assign(path=stacks["path"] + planes["page"], focal=stacks["focal"] + planes["focal"].astype(float))
    frames = pd.concat([frames.drop(paged), stacks], ignore_index=True)
    if frames.empty:
        raise EmbryoflowError(
            f"The pages of {tiffs['path'].iloc[0]} are {NO_STACK}. Only a z-stack "
            "is read from one TIFF: export each moment as a file of its own."
        )
    return frames
