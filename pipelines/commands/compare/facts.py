"""What is true of a sample whatever the model: its target, its cohort and its subgroups. Inputs must agree on it."""

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.predictions_file import refuse_free_text, tidy_subgroup
from embryoflow.shared.data.tables import subgroup_columns
from embryoflow.shared.errors import Problems

DESCRIPTIONS = ("cohort", "cycle", "age", "band")  # on which they may differ: the first input's word holds


def _differ(values: pd.Series, first: pd.Series) -> pd.Series:
    if pd.api.types.is_float_dtype(values):  # a CSV file may have rounded them
        return values.notna() & ~np.isclose(values, first, rtol=1e-5, atol=0)
    return values.notna() & (values != first)


def _conflict(task: str, name: str, rows: pd.DataFrame, differing: pd.Series) -> str:
    row = rows[differing].iloc[0]
    same = (rows["embryo"] == row["embryo"]) & (rows["sample"].isna() | (rows["sample"] == row["sample"]))
    first = rows[same].dropna(subset=name).iloc[0]
    return (
        f"In the task {task}, the embryo {row['embryo']} has the {name} {first[name]} in {first['input']} and "
        f"{row[name]} in {row['input']} ({rows['embryo'][differing].nunique():,} embryos differ). "
        "Run both on the same sheet, or give the tasks different names."
    )


def agreed(task: str, rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Gives all of a sample's rows what any input knows of it, so that every model meets the same subgroups."""
    subgroups, problems = subgroup_columns(rows), Problems()
    rows = rows.assign(**{name: tidy_subgroup(rows[name]) for name in subgroups})
    refuse_free_text(rows, f"The task {task}")
    sample = rows.groupby(["embryo", "sample"], dropna=False).ngroup()
    for name in ("target", "group", *subgroups, *DESCRIPTIONS):
        first = rows[name].groupby(sample).transform("first")
        differing = _differ(rows[name], first)
        if name == "target" and rows["overlap"].notna().all():  # a mask's area is in the pixels of each run's crop
            if differing.any():
                notes.append(
                    "The true masks differ in area, by their crops or their outlines. Each input keeps its own."
                )
            continue
        if differing.any() and name not in DESCRIPTIONS:
            problems.append(_conflict(task, name, rows, differing))
        elif differing.any():
            count = rows["embryo"][differing].nunique()
            notes.append(f"The inputs differ on the {name} of {count:,} embryos. The first that gives one is followed.")
        rows[name] = first
    problems.raise_any()
    return rows
