"""From what was typed in a column to a number for each embryo. Whole values match; none is guessed."""

import re
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from embryoflow.shared.data import sheets
from embryoflow.shared.data.text import MISSING, ambiguous_points, comparable, number, plain
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import OneOrMore, Settings

GardnerPart = Literal["expansion", "icm", "te"]
_LETTER = r"[a-d][-+]?(?:/[a-d][-+]?)?"
GARDNER = re.compile(rf"(?P<expansion>[1-6](?:-[1-6])?) ?(?P<icm>{_LETTER})[ /]?(?P<te>{_LETTER})")
LETTER_GRADE = re.compile(r"\d? ?([a-f][-+]?/?){1,2}")  # A, B+, A/B, AB or 4AB


class Label(Settings):
    """A column of the sheet, read as a number for each embryo."""

    column: str | None = None
    positive: OneOrMore[str] | None = None
    negative: OneOrMore[str] | None = None
    ignore: OneOrMore[str] | None = None
    values: dict[str, float] = {}
    grade: GardnerPart | None = None  # take this part of a Gardner grade

    @model_validator(mode="after")
    def _lists_are_distinct(self) -> Self:
        numbered = [[text for text in self.values if self.values[text] == it] for it in set(self.values.values())]
        lists = (self.positive, self.negative, self.ignore, *numbered)
        listed = [value for values in lists for value in {plain(value) for value in values or ()}]
        if repeated := [value for value in listed if listed.count(value) > 1]:
            raise ValueError(f'"{repeated[0]}" is in more than one of positive, negative, ignore, values and classes.')
        if (self.positive is None) != (self.negative is None):
            raise ValueError("Give both `positive` and `negative`.")
        return self


def a_is_lowest(values: Mapping[str, float]) -> bool:
    """Tells whether the values number letter grades from A upwards."""
    grades = {plain(text): value for text, value in values.items() if LETTER_GRADE.fullmatch(plain(text))}
    others = [value for grade, value in grades.items() if re.search("[b-f]", grade)]
    best = [value for grade, value in grades.items() if not re.search("[b-f]", grade)]
    return bool(best and others) and min(best) <= min(others) and max(best) < max(others)


def _known(label: Label, binary: bool) -> dict[str | float, float]:
    positive, negative = label.positive or (), label.negative or ()
    if binary and not positive:
        positive, negative = ("1",), ("0",)
    ignored = dict.fromkeys(label.ignore or (), np.nan)
    listed = dict.fromkeys(positive, 1.0) | dict.fromkeys(negative, 0.0)
    return {comparable(text): value for text, value in (ignored | listed | label.values).items()}


def _read(text: str, label: Label, known: dict[str | float, float], numeric: bool) -> float:
    if comparable(text) in map(comparable, label.ignore or ()):
        return np.nan
    if label.grade and comparable(text) not in known and (grade := GARDNER.fullmatch(plain(text))):
        text = grade[label.grade]
    if comparable(text) in known:
        return known[comparable(text)]
    if numeric or plain(text) in MISSING:
        return number(text)
    raise ValueError(f'has the unknown grade "{text.upper()}"' if label.grade else "is not a known value")


def read_label(
    label: Label, labels: pd.DataFrame, where: str, binary: bool = False, lists: str = "`values`"
) -> pd.Series:
    """Returns a number for each embryo that has a value. `lists` is the key that an error points to."""
    rows = labels[labels["column"] == label.column].set_index("embryo")
    known, read, faults = _known(label, binary), {}, ambiguous_points(rows["value"].unique())
    for text in rows["value"].unique():
        try:
            read[text] = _read(text, label, known, numeric=not (binary or label.positive or label.values))
        except ValueError as error:
            faults[text] = str(error)
    if faults:
        lists = "`positive`, `negative`" if binary else lists
        remedy = f"Correct the sheet, or list it in {lists} or `ignore` under [{where}]."
        raise EmbryoflowError(*sheets.name_faults(rows["value"], rows["origin"], str(label.column), faults, remedy))
    return rows["value"].map(read).astype(float).dropna()


def is_binary(rows: pd.DataFrame) -> bool:
    return set(rows["target"].dropna()) <= {0, 1}
