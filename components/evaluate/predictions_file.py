"""Anyone's predictions, read and checked for `embryoflow compare`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from embryoflow.shared.data import sheets, tables
from embryoflow.shared.data.tables import subgroup_columns
from embryoflow.shared.data.text import MISSING, comparable, plain
from embryoflow.shared.errors import EmbryoflowError, Problems, some, suggest
from embryoflow.shared.linear.covariates import BLANK
from embryoflow.shared.patients.identity import identity
from embryoflow.shared.patients.parts import EXTERNAL, TEST, VALIDATION
from embryoflow.shared.storage.store import Store
from embryoflow.shared.tasks.subgroups import MAX_CATEGORIES, commonest_spelling

REQUIRED = tables.PREDICTIONS.names[:7]
NUMERIC = [field.name for field in tables.PREDICTIONS if field.type == tables.REAL]
SAMPLE = ["task", "embryo", "sample"]
TRAINING = "training"  # such rows only show who was learned from
PARTS = (TEST, EXTERNAL, VALIDATION, TRAINING)


def tidy_subgroup(values: pd.Series) -> pd.Series:
    """Gives a subgroup column one spelling of each value, and none where a cell says that there is none."""
    words = {text: key for text in values.dropna().unique() if isinstance(key := comparable(text), str)}
    blank = MISSING if set(words.values()) <= MISSING else BLANK
    given = values[~values.isin([text for text, key in words.items() if key in blank])].dropna()
    return commonest_spelling(given.astype("str")).reindex(values.index)


def refuse_free_text(rows: pd.DataFrame, where: str) -> None:
    """Stops at a subgroup column of one task's rows that holds too many words to be categories."""
    for name in subgroup_columns(rows):
        values = rows[name].dropna().unique()
        words = [value for value in values if isinstance(comparable(value), str)]
        if words and len(values) > MAX_CATEGORIES:
            raise EmbryoflowError(
                f'{where}, column "{name}" has {len(values):,} different values, among them the text {some(words, 3)}. '
                f"A subgroup is a number, or one of at most {MAX_CATEGORIES} names. Correct or remove the column."
            )


def _titles(headings: Iterable[str]) -> dict[str, str]:
    """Returns our name for each heading that we read. A subgroup keeps the case of its own name."""
    titles = {}
    for heading in headings:
        if plain(heading).startswith(tables.SUBGROUP):
            titles[heading] = tables.SUBGROUP + " ".join(heading.split()[1:])
        elif plain(heading) in tables.PREDICTIONS.names:
            titles[heading] = plain(heading)
    return titles


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path).reset_index(drop=True)
    except (OSError, ValueError) as error:
        raise EmbryoflowError(f"{path} cannot be read as Parquet: {error}") from error


def _read(path: Path, encoding: str) -> tuple[pd.DataFrame, pd.Series]:
    """Returns the columns that we read, and where each row stands."""
    if path.suffix.lower() == ".parquet":
        table = read_parquet(path).rename(columns=str)
        headings, origins = list(table), f"{path.name}, row " + (table.index.to_series() + 1).astype("str")
    else:
        sheet = sheets.read_sheet(Store("/"), str(path.resolve()), "prediction", encoding)
        headings, origins = sheet.header, sheet.origins()
        table = pd.DataFrame({sheet.title(heading): sheet.column(heading) for heading in _titles(headings)})
    titles = _titles(table)
    table = table[list(titles)].rename(columns=titles)
    problems = Problems(
        f'{path.name} has no column "{name}". {suggest(name, headings)}' for name in REQUIRED if name not in table
    )
    repeated = table.columns[table.columns.map(plain).duplicated()]
    problems += [f'{path.name} has several columns called "{name}". Rename all but one.' for name in repeated]
    problems.raise_any()
    return table.reindex(columns=[*tables.PREDICTIONS.names, *subgroup_columns(table)]), origins


def _typed(table: pd.DataFrame, origins: pd.Series) -> pd.DataFrame:
    problems = Problems()
    given = table["probabilities"].map(np.ndim) > 0  # lists, which only Parquet holds
    table["probabilities"] = table["probabilities"].where(given)
    for name in table.columns.drop("probabilities"):
        with problems.gather():
            if name not in NUMERIC:
                if pd.api.types.is_float_dtype(table[name]):  # whole numbers, among blanks
                    table[name] = table[name].map(sheets.text_of, "ignore")
                table[name] = table[name].astype("str").str.strip().replace("", np.nan)
            elif not pd.api.types.is_numeric_dtype(table[name]):
                table[name] = sheets.numbers(table[name].astype("str").fillna(""), origins, name)
    problems.raise_any()
    subgroups = {name: tidy_subgroup(table[name]) for name in subgroup_columns(table)}
    part = table["part"].fillna(TEST).str.lower().replace(r"^(train|fold ?\d+)$", TRAINING, regex=True)
    return table.astype(dict.fromkeys(NUMERIC, float)).assign(part=part, **subgroups)


def identities(patients: pd.Series) -> pd.Series:
    return patients.map({name: identity(name) or name for name in patients.dropna().unique()})


def _leaks(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Marks the test rows of patients who were learned from. A row shows that even without a prediction."""
    tested = table["part"].isin([TEST, EXTERNAL]) & table["prediction"].notna()
    who = [table["task"], table["patient"]]
    return {
        f"tests a patient who is also in {part}": tested
        & (table["part"] == part).groupby(who).transform("any").eq(True)
        for part in (VALIDATION, TRAINING)
    }


def _faults(table: pd.DataFrame) -> dict[str, pd.Series]:
    faults = {f'has no "{name}"': table[name].isna() for name in REQUIRED[:5]}
    faults[f"has a part that is none of {some(PARTS)}"] = ~table["part"].isin(PARTS)
    faults["has an infinite number"] = np.isinf(table[NUMERIC]).any(axis=1)
    faults["repeats an earlier row's task, model, fold and embryo; tell them apart with a `sample` column"] = (
        table.duplicated([*SAMPLE, "model", "fold"])
    )
    samples = table.groupby(SAMPLE, dropna=False)
    for name in ("target", "patient", "part", "cohort", *subgroup_columns(table)):
        faults[f"gives its embryo another {name} than an earlier row"] = table[name].notna() & (
            table[name] != samples[name].transform("first")
        )
    return faults


def read_predictions(path: Path, encoding: str = "utf-8-sig", exported: bool = False) -> pd.DataFrame:
    """Reads the rows that have a prediction. They are of test patients unless `part` says otherwise.

    A patient's ID may be typed in several ways, except in what a run `exported`, which has settled who is who.
    """
    table, origins = _read(path, encoding)
    table = _typed(table, origins)
    if not exported:
        table["patient"] = table["patient"].groupby(identities(table["patient"]), dropna=False).transform("first")
    leaks = _leaks(table)
    table = table[table["part"] != TRAINING].dropna(subset="prediction")
    Problems(
        f"{origins[rows].iloc[0]} {fault} ({rows.sum():,} rows in all)."
        for fault, found in (_faults(table) | leaks).items()
        if (rows := found.reindex(origins.index, fill_value=False)).any()
    ).raise_any()
    if table.empty:
        raise EmbryoflowError(f"{path.name} has no predictions.")
    known = ["cohort", "cycle", "age", "band", *subgroup_columns(table)]  # one model's rows may give them for all
    table[known] = table.groupby(SAMPLE, dropna=False)[known].transform("first")
    for _, rows in table.groupby("task"):
        refuse_free_text(rows, path.name)
    return table.assign(fold=pd.factorize(table["fold"], sort=True)[0])
