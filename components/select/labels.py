"""From what was typed in a column to a number for each embryo. Whole values match; none is guessed."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from embryoflow.shared import sheets
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.task import Label
from embryoflow.shared.text import MISSING, ambiguous_points, number, plain

_LETTER = r"[a-d][-+]?(?:/[a-d][-+]?)?"
GARDNER = re.compile(rf"(?P<expansion>[1-6](?:-[1-6])?) ?(?P<icm>{_LETTER}) ?(?P<te>{_LETTER})")


def _key(text: str) -> str | float:
    """`1`, `1.0` and `1,0` are one value, as are `EUP` and ` eup`."""
    with suppress(ValueError):
        if not np.isnan(value := number(text)):
            return value
    return plain(text)


def _known(label: Label, binary: bool) -> dict[str | float, float]:
    positive, negative = label.positive or ("1",) * binary, label.negative or ("0",) * binary
    listed = dict.fromkeys(positive, 1.0) | dict.fromkeys(negative, 0.0) | dict.fromkeys(label.ignore or (), np.nan)
    return {_key(text): value for text, value in (listed | label.values).items()}


def _read(text: str, label: Label, known: dict[str | float, float], numeric: bool) -> float:
    if label.grade and _key(text) not in known and (grade := GARDNER.fullmatch(plain(text))):
        text = grade[label.grade]
    if _key(text) in known:
        return known[_key(text)]
    if numeric or plain(text) in MISSING:
        return number(text)
    raise ValueError(f'has the unknown grade "{text.upper()}"' if label.grade else "is not a known value")


def read_label(label: Label, labels: pd.DataFrame, where: str, binary: bool = False) -> pd.Series:
    """By embryo, for those that have a value."""
    rows = labels[labels["column"] == label.column].set_index("embryo")
    known, read, faults = _known(label, binary), {}, ambiguous_points(rows["value"].unique())
    for text in rows["value"].unique():
        try:
            read[text] = _read(text, label, known, numeric=not (binary or label.positive or label.values))
        except ValueError as error:
            faults[text] = str(error)
    if faults:
        lists = "`positive`, `negative`" if binary else "`values`"
        remedy = f"Correct the sheet, or list it in {lists} or `ignore` under [{where}]."
        raise EmbryoflowError(*sheets.name_faults(rows["value"], rows["origin"], str(label.column), faults, remedy))
    return rows["value"].map(read).astype(float).dropna()
