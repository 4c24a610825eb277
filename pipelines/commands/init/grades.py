"""The keys of an ordinal task, for a column of letters, of words such as "good", or of whole Gardner grades."""

import re
from collections.abc import Sequence

import pandas as pd

from embryoflow.pipelines.config.toml import as_toml
from embryoflow.shared.data.text import comparable, plain
from embryoflow.shared.tasks.labels import GARDNER

WORDS = ("poor", "fair", "average", "good", "excellent")  # from the worst
LETTER = re.compile(r"[a-d][-+]?")
EXPANSIONS = [f"{grade}" for grade in range(1, 7)]
EARLY = (1.0, 2.0)  # blastocysts, which are often given no letters


def ordinal(classes: Sequence[str | list[str]]) -> list[str]:
    return ['kind = "ordinal"', f"classes = {as_toml(classes)}"]


def _ignoring(others: pd.Series) -> list[str]:
    written = sorted(others.groupby(others.map(lambda text: str(comparable(text)))).first())
    return [f"ignore = {as_toml(written)}  # or list any of them in `classes`"] if written else []


def _letter_keys(letters: pd.Series) -> list[str]:
    """Lists the letters from A to C, or to D if there is one. B+ and B- count as B."""
    found = sorted(set(letters.map(plain).str.upper()))
    grades = "ABCD" if any(it.startswith("D") for it in found) else "ABC"
    names = [[grade, *(it for it in found if it[0] == grade and it != grade)] for grade in grades]
    return [*ordinal([it if len(it) > 1 else it[0] for it in names]), 'better = "lower"  # A ranks first']


def grade_keys(values: pd.Series) -> list[str] | None:
    """Returns the keys for a column of letters or of words. The few other cells, such as A/B, are ignored."""
    spelled = values.map(plain)
    is_letter = spelled.str.fullmatch(LETTER)
    is_between = spelled.str.fullmatch(f"{LETTER.pattern}/{LETTER.pattern}")
    if spelled[is_letter].str[0].nunique() > 1 and (is_letter | is_between).mean() >= 0.9:
        return [*_letter_keys(values[is_letter]), *_ignoring(values[~is_letter])]
    if spelled.nunique() > 1 and spelled.isin(WORDS).all() and not {"fair", "average"} <= set(spelled):
        return ordinal([word for word in WORDS if word in set(spelled)])
    return None


def gardner_parts(values: pd.Series) -> dict[str, tuple[pd.Series, list[str]]]:
    """Returns each part's grades and keys, if this is a column such as 4AB."""
    spelled = values.map(plain)
    is_whole = spelled.str.fullmatch(GARDNER)
    if is_whole.mean() < 0.25:
        return {}
    parts, found = spelled.where(is_whole).str.extract(GARDNER), {}
    for part in parts:
        written = parts[part].where(is_whole, values)
        if part == "expansion":
            known = parts[part].isin(EXPANSIONS) | values.map(comparable).isin(EARLY)
            keys = ordinal(EXPANSIONS)
        else:
            known = is_whole & written.map(plain).str.fullmatch(LETTER)
            keys = _letter_keys(written[known])
        if known.any():
            found[part] = written[known], [f'grade = "{part}"', *keys, *_ignoring(written[~known])]
    return found
