"""A task for each column whose values leave no doubt, and a draft for those that need a word from the user."""

import re
from contextlib import suppress

import pandas as pd

from embryoflow.pipelines.commands.init.grades import gardner_parts, grade_keys, ordinal
from embryoflow.pipelines.commands.init.roles import ID_WORDS, WORDS, has_word, is_dates, words
from embryoflow.pipelines.config.toml import as_toml
from embryoflow.shared.data.text import MISSING, codes_for_none, number, plain

MAX_CLASSES = 8
PAIRS = [("1", "0"), ("yes", "no"), ("y", "n"), ("true", "false"), ("eup", "anu"), ("euploid", "aneuploid")]
NOT_OUTCOMES = r"date|datum|fecha|dob|born|year|month|well|slide|dish|row|serial|barcode|phone|zip|日期"
NOT_OUTCOMES += "|case|straw|cane|tank|embryologist|operator|doctor|incubator"
LETTERED = "icm|te|trophectoderm"  # grades whose numbers stand for A, B and C


def _numbers(values: pd.Series) -> pd.Series | None:
    with suppress(ValueError):
        return values.map(number).dropna().astype(float)
    return None


def _is_id_or_date(title: str, values: pd.Series) -> bool:
    counts_something = "of" in words(title) or has_word(title, "cells?|sacs?|oocytes|eggs|embryos|pn")
    if values.nunique() <= 2 and not is_dates(values):
        return False
    if has_word(title, f"{NOT_OUTCOMES}|{WORDS['age']}") or words(title) == ["embryo"] or is_dates(values):
        return True
    if (numbers := _numbers(values)) is None:
        return False
    if ("#" in title or has_word(title, f"{ID_WORDS}|mrn")) and not counts_something:
        return True
    running = numbers.is_unique and len(numbers) > 10 and numbers.sort_values().diff().median() == 1
    year = (numbers % 1 == 0).all() and numbers.between(1950, 2100).all()
    return bool(running or year or numbers.min() >= 10_000)  # a spreadsheet's dates are such numbers


def _is_learnable(values: pd.Series, rows: int) -> bool:
    """Tells whether there are enough values: a task on a handful would stop the whole run."""
    others = len(values) - values.map(plain).value_counts().iloc[0]
    return bool(len(values) >= min(40, rows / 2) and others >= min(8, rows // 4))


def _keys(title: str, values: pd.Series) -> list[str] | None:
    found = set(values.map(plain)) - MISSING
    for positive, negative in PAIRS:
        if found == {positive, negative}:
            return ['kind = "binary"', f"positive = {as_toml(positive)}", f"negative = {as_toml(negative)}"]
    if graded := grade_keys(values[values.map(plain).isin(found)]):
        return graded
    if (numbers := _numbers(values)) is None:
        return None
    codes = [code for code in codes_for_none(numbers.unique()) if code in set(numbers)]
    kept = set(numbers) - set(codes)
    is_lettered = has_word(title, LETTERED) and not has_word(title, "cells?|area|size|diameter")
    if len(kept) <= 2 or (kept <= {0, 1, 2} and not is_lettered):  # those may be codes for yes, no and unknown
        return None
    is_grade = all(it % 1 == 0 for it in kept) and max(kept) - min(kept) < MAX_CLASSES
    keys, better = ['kind = "regression"'], "lower" if is_lettered and is_grade else "higher"
    if is_grade:
        keys = ordinal([f"{it}" for it in range(int(min(kept)), int(max(kept)) + 1)])
        keys[-1] += '  # move any code for "not graded" to `ignore`'
    keys.append(f'better = "{better}"  # which end `score` ranks first: "higher" or "lower"')
    return [*keys, f"ignore = {codes}  # taken to mean that there is no value"] if codes else keys


def _is_a_column(grades: pd.Series, table: pd.DataFrame) -> bool:
    return bool(table.loc[grades.index].map(plain).eq(grades.map(plain), axis=0).all().any())


def _tasks(name: str, title: str, values: pd.Series, table: pd.DataFrame) -> dict[str, list[str]]:
    """Returns the keys of a column's task by its name, or those of a Gardner grade's three."""
    rows = len(table)
    if parts := gardner_parts(values):
        return {
            f"{name[:26]}_{part}": keys
            for part, (grades, keys) in parts.items()
            if _is_learnable(grades, rows) and not _is_a_column(grades, table)
        }
    keys = _keys(title, values)
    return {name: keys} if keys and _is_learnable(values, rows) else {}


def task_lines(table: pd.DataFrame, filmed: bool, subgroups: list[str]) -> list[str]:
    lines, used = [], set[str]()
    divided = [f"subgroups = {as_toml(subgroups)}  # the picture must do better than each alone"] if subgroups else []
    for place, title in enumerate(table, 1):
        values = table[title][~table[title].map(plain).isin(MISSING)]
        if values.empty or _is_id_or_date(title, values):
            continue
        name = re.sub(r"[^a-z0-9]+", "_", " ".join(words(title.lower()))).strip("_")[:36]
        if not name or name in used:
            name = f"{name or 'task'}_{place}"
        heading = [f"[tasks.{name}]", f"column = {as_toml(title)}"]
        if tasks := _tasks(name, title, values, table):
            for wanted, keys in tasks.items():
                used.add(own := f"{wanted}_{place}" if wanted in used else wanted)
                lines += [
                    "",
                    f"[tasks.{own}]",
                    heading[1],
                    *keys,
                    *(["hours = 110  # the frame to use"] if filmed else []),
                    *divided,
                ]
        elif 1 < values.nunique() <= MAX_CLASSES and not gardner_parts(values):
            used.add(name)
            draft = [
                f"Found in {as_toml(title)}: {as_toml(sorted(values.unique()))}. Sort them to add this task.",
                *heading,
            ]
            draft += ['kind = "binary"', "positive = []", "negative = []", "ignore = []", *divided]
            if values.nunique() > 2:
                draft.append('Or give `classes = [...]`, with kind = "ordinal" or "multiclass".')
            lines += ["", *(f"# {line}" for line in draft)]
    return lines
