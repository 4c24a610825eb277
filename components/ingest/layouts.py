"""Reading named fields out of paths. A layout is a few patterns with a name."""

import re
from collections.abc import Sequence
from functools import reduce

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.video import VIDEO_SUFFIX

IMAGE_SUFFIX = r"(?i)\.(?:jpe?g|png|bmp|tiff?)$"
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
PATIENT_PATTERNS = {"nantes": re.compile(r"^(.+)-\d+$")}


def images_among(files: pd.DataFrame, folder: str) -> pd.DataFrame:
    images = files[files["name"].str.contains(IMAGE_SUFFIX)]
    if images.empty:
        raise EmbryoflowError(f"{folder} is not a folder, or has no JPEG, PNG, BMP or TIFF file below it.")
    return images


def patterns(layout: str, pattern: str | None) -> Sequence[str]:
    """A video's pattern is of its own path, below which its frames are numbered."""
    if layout == "video":
        return [re.sub(VIDEO_SUFFIX, "", pattern or "**/{embryo}") + "/{frame}"]
    return [pattern] if pattern else LAYOUTS[layout]


def expression(pattern: str) -> str:
    """`{field}` and `*` stay within one folder's or file's name; `**/` is any folders. The suffix is not matched."""
    pieces = re.split(r"(\*\*/|\*|\{\w+\})", re.sub(r"(?i)\.(?:jpe?g|png|bmp|tiff?|json|\*)$", "", pattern))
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
    if "embryo" not in table and {"slide", "well"} <= set(table):
        table["embryo"] = table["slide"] + "_" + table["well"]
    if "embryo" not in table:
        raise EmbryoflowError(f'The pattern "{patterns[0]}" needs {{embryo}}, or {{slide}} and {{well}}.')
    return table


def all_fit(names: pd.Series, patterns: Sequence[str]) -> bool:
    fitting = [pc.match_substring_regex(pa.array(names), expression(pattern)) for pattern in patterns]
    return pc.all(reduce(pc.or_, fitting)).as_py()


def recognise(names: pd.Series) -> str:
    """The first layout that all of the names fit."""
    return next(layout for layout, patterns in LAYOUTS.items() if all_fit(names, patterns))
