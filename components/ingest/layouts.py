"""Reading named fields out of paths. A layout is a few patterns with a name."""

import re
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from embryoflow.shared.data.names import joined
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames.video import VIDEO_SUFFIX
from embryoflow.shared.patients.identity import identity

IMAGE_SUFFIX = r"(?i)\.(?:jpe?g|jpe|jfif|png|bmp|tiff?|webp)$"
NUMERIC = {"frame": r"\d+", "hours": r"\d+(?:[.,]\d+)?", "focal": r"[-+]?\d+"}

LAYOUTS = {
    "nantes": (
        "**/*_F{focal}/{embryo}/{slide}_WELL*_RUN{frame}",
        "**/{embryo}/{slide}_WELL*_RUN{frame}",
    ),
    "cornell_timelapse": ("**/{embryo}_{frame}_{hours}_{stage}_{focal}",),
    "cornell_stills": ("**/{label}/{embryo}_{focal}_{grade}", "{embryo}_{focal}_{grade}"),
    "embryoscope": ("**/{slide}/WELL{well}/F{focal}/{frame}",),
    "stills": ("**/{embryo}",),
}
PATIENT_PATTERNS = {"nantes": re.compile(r"^(.+?)(?:-_?\d+[A-Za-z]?)+$")}  # the couple, perhaps a cycle, and the well
OWNERS = ("patient", "cycle", "slide")  # fields within which embryos may be numbered
MAX_FOCAL = 200  # microns, more than an embryo is thick


def images_among(files: pd.DataFrame, folder: str) -> pd.DataFrame:
    images = files[files["name"].str.contains(IMAGE_SUFFIX)]
    if images.empty:
        raise EmbryoflowError(f"{folder} is not a folder, or has no JPEG, PNG, BMP, TIFF or WebP file below it.")
    return images


def patterns(layout: str, pattern: str | None) -> Sequence[str]:
    """A video's pattern is of its own path, below which its frames are numbered."""
    if layout == "video":
        return [re.sub(VIDEO_SUFFIX, "", pattern or "**/{embryo}") + "/{frame}"]
    return [pattern] if pattern else LAYOUTS[layout]


def expression(pattern: str) -> str:
    """`{field}` and `*` stay within one folder's or file's name; `**/` is any folders. The suffix is not matched."""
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
    """The fields of each name that a pattern matches; the first pattern that does counts."""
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


def _has_planes(table: pd.DataFrame) -> bool:
    """Tests a reading of names such as A_1_B as z-stacks: planes are microns around 0, and never counted from 1."""
    planes = set(table["focal"])
    around_zero = planes == {0} or (min(planes) < 0 < max(planes))
    return around_zero and max(map(abs, planes)) <= MAX_FOCAL


def recognise(names: pd.Series) -> str:
    """Returns the first layout that most of the names fit, and that their values bear out."""
    for layout, patterns in LAYOUTS.items():
        if fitting(names, patterns).mean() > 0.8 and ("cornell" not in layout or _has_planes(fields(names, patterns))):
            return layout
    return "stills"
