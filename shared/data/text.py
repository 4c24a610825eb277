"""Typed text: how it is compared, and how it is read as a number."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nd", "n.d.", "nan", "null", "none"})
CODES_FOR_NONE = (-1, -9, -99, -999, 99, 999, 9999)
AMBIGUOUS = "could have a decimal mark or a thousands separator"


def plain(text: str) -> str:
    """Returns text that is the same whatever its case, its spacing, and the encoding of its accents."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def number(text: str) -> float:
    """Reads `3.5`, `3,5` or `1 200`; a missing value is NaN. A ValueError says what else the text is."""
    spelled = plain(text).replace("\N{MINUS SIGN}", "-")
    if spelled in MISSING:
        return float("nan")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", spelled):
        raise ValueError(AMBIGUOUS)
    if re.fullmatch(r"[-+]?((\d+|\d{1,3}( \d{3})+)([.,]\d*)?|[.,]\d+)(e[-+]?\d{1,3})?", spelled):
        return float(spelled.replace(",", ".").replace(" ", ""))
    if re.fullmatch(r"\d{1,2}[-./ ]+[^\W\d]{3,4}|[^\W\d]{3,4}[-./ ]+\d{2,4}|\d{4}-\d\d-\d\d.*", spelled):
        raise ValueError("looks like a number that Excel turned into a date")
    raise ValueError("is not a number")


def comparable(text: str) -> str | float:
    """Returns one key for `1`, `1.0` and `1,0`, and one for `EUP` and ` eup`."""
    with suppress(ValueError):
        if not math.isnan(value := number(text)):
            return value
    return plain(text)


def codes_for_none(numbers: Iterable[float]) -> list[int]:
    """Returns the numbers that would stand for "no value" in such a column, since they lie far from all the rest."""
    rest = [it for it in numbers if it not in CODES_FOR_NONE]
    least, most = min(rest, default=math.nan), max(rest, default=math.nan)
    return [code for code in CODES_FOR_NONE if least >= 0 > code or (code > 0 and code > 3 * most)]


def ambiguous_points(column: Iterable[str]) -> dict[str, str]:
    """Finds values such as `1.200`, which among numbers with decimal commas may be twelve hundred."""
    values = list(column)
    if not any(re.fullmatch(r"[-+]?\d+,\d+", value) for value in values):
        return {}
    return {value: AMBIGUOUS for value in values if re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", value)}


def without_paths(data: Any) -> Any:
    """Returns JSON data with every absolute path or S3 address in it withheld."""
    if isinstance(data, dict):
        return {key: without_paths(value) for key, value in data.items()}
    if isinstance(data, list):
        return [without_paths(value) for value in data]
    return "(a path)" if isinstance(data, str) and data.startswith(("/", "s3://")) else data


def strip_prefix[Value](prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """Keeps the entries whose names begin with the prefix, under the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}
