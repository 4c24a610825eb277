"""Matching the embryos' names as people type them to those of the files."""

import re

import numpy as np
import pandas as pd

from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.patients.identity import identity

FILE_SUFFIX = r"(?i)\.(?:jpe?g?|jfif|png|bmp|tiff?|webp|heic|avi|mp4|mov|mkv)$"
DECIMAL = re.compile(r"\d+\.\d+")


def stems(written: pd.Series) -> pd.Series:
    """Removes the folders and the suffix from names that are paths."""
    return written.str.replace(FILE_SUFFIX, "", regex=True).str.replace(r"^.*[/\\]", "", regex=True)


def in_folder(written: pd.Series) -> pd.Series:
    """Returns the last folder and the stem of names that are paths, which may be a patient and her embryo."""
    return written.str.replace(FILE_SUFFIX, "", regex=True).str.replace(r"^.*[/\\]([^/\\]*[/\\])", r"\1", regex=True)


def joined(columns: list[pd.Series]) -> pd.Series:
    """Makes one name of several columns or path fields. It is empty if any of them is."""
    whole = np.logical_and.reduce([column != "" for column in columns])
    return columns[0].str.cat(columns[1:], sep="_").where(whole, "") if len(columns) > 1 else columns[0]


def _as_number(name: str) -> str:
    return name.rstrip("0") if DECIMAL.fullmatch(name) else name


def _refuse_lost_zeros(written: pd.Series, embryos: pd.Index) -> None:
    """Refuses names that a spreadsheet may have changed: it takes 1.10 for a number, and keeps 1.1."""
    padded = embryos[embryos.str.fullmatch(r"\d+\.\d+0")]
    typed, known = set(written), set(embryos)
    for name in padded:
        if name not in typed and (short := _as_number(name)) in typed and short in known:
            raise EmbryoflowError(
                f'"{short}" in the sheet may be the embryo {short} or {name}: a spreadsheet drops a last zero. '
                "Format that column as text, and type those names again."
            )


def match(written: pd.Series, embryos: pd.Index) -> pd.Series:
    """Returns the embryo that each name means, whatever its case, suffix, punctuation or zeros, where that is clear."""
    distinct = pd.Series(written.unique(), dtype="str")
    _refuse_lost_zeros(distinct, embryos)
    whole, last = distinct.str.replace(FILE_SUFFIX, "", regex=True), stems(distinct)
    strict = [(distinct, str), (whole, str), (last, str), (last, plain)]
    loose = [(whole, identity), (in_folder(distinct), identity), (last, identity), (last, _as_number)]
    found = pd.Series(np.nan, distinct.index, dtype="str")
    for place, (names, key) in enumerate(strict + loose):
        if found.notna().all():
            break
        free = pd.Series(embryos, index=embryos.map(key))
        free = free[~free.index.duplicated(keep=False)]
        if place >= len(strict):
            free = free[~free.isin(found)]
        found = found.fillna(names[found.isna()].map(key).map(free).astype("str"))
    return written.map(found.set_axis(distinct)).astype("str")
