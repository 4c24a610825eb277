"""Reading named fields out of paths."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from embryoflow.components.ingest.files.layouts import LAYOUTS
from embryoflow.shared.data.names import joined
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames.video import VIDEO_SUFFIX
from embryoflow.shared.patients.identity import identity

IMAGE_SUFFIX = r"(?i)\.(?:jpe?g|jpe|jfif|png|bmp|tiff?|webp)$"
NUMERIC = {"frame": r"\d+", "hours": r"\d+(?:[.,]\d+)?", "focal": r"[-+]?\d+"}

OWNERS = ("patient", "cycle", "slide")  # fields within which embryos may be numbered


def images_among(files: pd.DataFrame, folder: str) -> pd.DataFrame:
    images = files[files["name"].str.contains(IMAGE_SUFFIX)]
    if images.empty:
        raise EmbryoflowError(f"{folder} is not a folder, or has no JPEG, PNG, BMP, TIFF or WebP file below it.")
    return images


def patterns(layout: str, pattern: str | None) -> Sequence[str]:
    """Returns the patterns of a source's frames. A video's frames are numbered below its own path."""
    own = [pattern] if pattern else LAYOUTS[layout].patterns
    return [re.sub(VIDEO_SUFFIX, "", it) + "/{frame}" for it in own] if LAYOUTS[layout].videos else own


def frame_names(names: pd.Series, layout: str) -> pd.Series:
    """Keeps the names of the files that a layout reads. A video stands for its first frame."""
    if LAYOUTS[layout].videos:
        return names[names.str.contains(VIDEO_SUFFIX)].str.replace(VIDEO_SUFFIX, "/1.jpg", regex=True)
    return names[names.str.contains(IMAGE_SUFFIX)]


def expression(pattern: str) -> str:
    """Compiles a pattern, but for the suffix. `{field}` and `*` stay within one name; `**/` is any folders."""
    pieces = re.split(r"(\*\*/|\*|\{\w+\})", re.sub(IMAGE_SUFFIX + r"|\.(?:json|\*)$", "", pattern))
    wildcards, named = {"**/": "(?:.*/)?", "*": "[^/]*"}, set()
    for place, piece in enumerate(pieces):
        if place % 2 == 0:
            pieces[place] = re.sub(r"[^\w/\x80-\U0010ffff]", lambda found: f"\\x{ord(found[0]):02x}", piece)
        elif piece in wildcards:
            pieces[place] = wildcards[piece]
        else:
            group = "?:" if piece in named else f"?P<{piece[1:-1]}>"
            pieces[place] = f"({group}{NUMERIC.get(piece[1:-1], '[^/]+')})"
            named.add(piece)
    return rf"(?i)^{''.join(pieces)}\.\w+$"


def fields(names: pd.Series, patterns: Sequence[str]) -> pd.DataFrame:
    """Returns the fields of each name that a pattern matches; the first pattern that does counts."""
    found = []
    for pattern in patterns:
        if "{" not in pattern:
            raise EmbryoflowError(f'The pattern "{pattern}" names no field, such as {{embryo}}.')
        extracted = pc.extract_regex(pa.array(names), expression(pattern))
        matched = extracted.is_valid().to_numpy(zero_copy_only=False)
        table = pa.Table.from_struct_array(extracted.drop_null()).to_pandas()
        found.append(table.set_index(names.index[matched]))
        names = names[~matched]
    table = pd.concat(found).sort_index()
    for name in NUMERIC.keys() & set(table):
        table[name] = table[name].str.replace(",", ".").astype("double[pyarrow]").astype(float)
    return table


def naming_fields(table: pd.DataFrame, pattern: str) -> tuple[str, ...]:
    """Returns the fields that name an embryo: its own, after its owners' where those reuse a name."""
    if "embryo" not in table and not ("well" in table and table.columns.isin(OWNERS).any()):
        raise EmbryoflowError(f'The pattern "{pattern}" needs {{embryo}}, or {{slide}} and {{well}}.')
    own = ["embryo"] if "embryo" in table else ["slide", "well"] if "slide" in table else ["well"]
    owners = [name for name in table if name in OWNERS and name not in own]
    distinct = table[owners + own].drop_duplicates()
    distinct = distinct.assign(**{name: distinct[name].map(identity, "ignore") for name in owners}).drop_duplicates()
    reused = own == ["well"] or distinct.duplicated(own).any()
    return (*owners, *own) if reused else tuple(own)


def embryo_names(table: pd.DataFrame, named_by: Sequence[str]) -> pd.Series:
    if absent := [name for name in named_by if name not in table or name in NUMERIC]:
        raise EmbryoflowError(f"An embryo is named by {{{absent[0]}}}, which is not a text field of the pattern.")
    return joined([table[name] for name in named_by])


def fitting(names: pd.Series, patterns: Sequence[str]) -> pd.Series:
    """Tells for each name whether a pattern matches it."""
    fits = pd.Series(False, names.index)
    for pattern in patterns:
        fits |= pc.match_substring_regex(pa.array(names), expression(pattern)).to_numpy(zero_copy_only=False)
    return fits


def recognise(names: pd.Series) -> str:
    """Returns the first layout that most of the images' names fit, and that their values bear out."""
    for name, layout in LAYOUTS.items():
        fits = not layout.videos and fitting(names, layout.patterns).mean() > 0.8
        if fits and (layout.confirms is None or layout.confirms(fields(names, layout.patterns))):
            return name
    return "stills"


def positions(fields: pd.DataFrame) -> pd.DataFrame:
    """Fills in `hours`, `focal` and `moment`. A moment is the frame's number, or else its second."""
    hours = fields.get("hours", pd.Series(np.nan, fields.index))
    moment = fields.get("frame", (hours * 3600).round()).fillna(0).astype(int)
    focal = fields["focal"].fillna(0) if "focal" in fields else 0.0
    return fields.drop(columns="frame", errors="ignore").assign(hours=hours, focal=focal, moment=moment)


def parse_names(
    names: pd.Series, layout: str, pattern: str | None, named_by: tuple[str, ...] | None = None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Reads frames' names: those that fit, with their fields, position and `embryo`, and the fields that name that.

    Every command that reads a folder comes through here.
    """
    tried = patterns(layout, pattern)
    if (table := fields(names, tried)).empty:
        return table, ()
    named_by = named_by or naming_fields(table, tried[0])
    return positions(table).assign(embryo=embryo_names(table, named_by)), named_by
