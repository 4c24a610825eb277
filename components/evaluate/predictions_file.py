"""Anyone's predictions, read and checked for `embryoflow compare`."""

from pathlib import Path

import numpy as np
import pandas as pd

from embryoflow.shared.data import sheets, tables
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError, Problems, suggest
from embryoflow.shared.patients.identity import spelling
from embryoflow.shared.patients.parts import EXTERNAL, TEST, VALIDATION
from embryoflow.shared.storage.store import Store

REQUIRED = tables.PREDICTIONS.names[:7]
NUMERIC = [field.name for field in tables.PREDICTIONS if field.type == tables.REAL]


def _from_parquet(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    try:
        table = pd.read_parquet(path).rename(columns=plain).reset_index(drop=True)
    except (OSError, ValueError) as error:
        raise EmbryoflowError(f"{path} cannot be read as Parquet: {error}") from error
    return table, f"{path.name}, row " + (table.index.to_series() + 1).astype("str")


def read_predictions(path: Path, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Reads the rows that have a prediction. They are of test patients unless `part` says otherwise."""
    if path.suffix.lower() == ".parquet":
        table, origins = _from_parquet(path)
        headings = list(table)
    else:
        sheet = sheets.read_sheet(Store("/"), str(path.resolve()), "prediction", encoding)
        table = pd.DataFrame({name: sheet.column(name) for name in tables.PREDICTIONS.names if sheet.has(name)})
        origins, headings = sheet.origins(), sheet.header
    Problems(
        f'{path.name} has no column "{name}". {suggest(name, headings)}' for name in REQUIRED if name not in table
    ).raise_any()
    table, problems = table.reindex(columns=tables.PREDICTIONS.names), Problems()
    given = table["probabilities"].map(np.ndim) > 0  # lists, which only Parquet holds
    table["probabilities"] = table["probabilities"].where(given)
    for name in table.columns.drop("probabilities"):
        with problems.gather():
            if name not in NUMERIC:
                table[name] = table[name].astype("str").str.strip().replace("", np.nan)
            elif not pd.api.types.is_numeric_dtype(table[name]):
                table[name] = sheets.numbers(table[name].astype("str").fillna(""), origins, name)
    problems.raise_any()
    table = table.astype(dict.fromkeys(NUMERIC, float)).dropna(subset="prediction")
    table["part"] = table["part"].fillna(TEST).str.lower()
    faults = {f'has no "{name}"': table[name].isna() for name in REQUIRED[:5]}
    faults[f"has a part that is not {TEST}, {EXTERNAL} or {VALIDATION}"] = ~table["part"].isin(
        [TEST, EXTERNAL, VALIDATION]
    )
    faults["has an infinite number"] = np.isinf(table[NUMERIC]).any(axis=1)
    faults["repeats an earlier row's task, model, fold and embryo; tell them apart with a `sample` column"] = (
        table.duplicated(["task", "model", "fold", "embryo", "sample"])
    )
    samples = table.groupby(["task", "embryo", "sample"], dropna=False)
    for name in ("target", "patient", "part"):
        faults[f"gives its embryo another {name} than an earlier row"] = table[name].notna() & (
            table[name] != samples[name].transform("first")
        )
    who = [table["task"], table["patient"].map(spelling, "ignore")]
    validated = (table["part"] == VALIDATION).groupby(who, dropna=False).transform("any")
    faults["tests a patient who is also in validation"] = validated & (table["part"] != VALIDATION)
    Problems(
        f"{origins[rows].iloc[0]} {fault} ({rows.sum():,} rows in all)."
        for fault, found in faults.items()
        if (rows := found.reindex(origins.index, fill_value=False)).any()
    ).raise_any()
    if table.empty:
        raise EmbryoflowError(f"{path.name} has no predictions.")
    return table.assign(fold=pd.factorize(table["fold"], sort=True)[0])
