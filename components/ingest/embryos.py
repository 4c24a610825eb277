"""One source's embryos: their rows in the sheet, their patients and their labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from embryoflow.components.ingest import layouts
from embryoflow.components.ingest.spec import Source
from embryoflow.shared import sheets
from embryoflow.shared.errors import EmbryoflowError, Problems, some
from embryoflow.shared.patients import identity
from embryoflow.shared.store import Store
from embryoflow.shared.text import MISSING, plain

AGES = (14, 65)
# A name with a number in it, then perhaps an embryo's own short number, and letters: P12a, P12 left, P12_3, P12-e3.
SIBLING = re.compile(r"(?i)^(.*?\d.*?)(?:[ _-](?:e|emb|embryo|w|well)?\d\d?)?\D*$")


@dataclass
class LeftOut:
    rows: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, subject: str, reason: str, items: Sequence[str] | pd.Series | pd.Index) -> None:
        self.rows += [(subject, reason, item) for item in items]

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=["subject", "reason", "item"], dtype="str")


def match(written: pd.Series, embryos: pd.Index) -> pd.Series:
    """The embryo that each name means, whatever its case, suffix or (where that is clear) leading zeros."""
    stems = written.str.replace(layouts.IMAGE_SUFFIX, "", regex=True).str.replace(r"^.*[/\\]", "", regex=True)
    found = pd.Series(np.nan, written.index, dtype="str")
    for names, key in ((written, str), (stems, str), (stems, plain), (stems, identity)):
        free = pd.Series(embryos, index=embryos.map(key))
        free = free[~free.index.duplicated(keep=False)]
        if key is identity:
            free = free[~free.isin(found)]
        found = found.fillna(names[found.isna()].map(key).map(free).astype("str"))
    return found


def _sheet_rows(source: Source, embryos: pd.Index, used: Sequence[str], store: Store, left: LeftOut) -> pd.DataFrame:
    """By embryo: `origin`, the mapped columns as `@role`, and those of `used` that the sheet has."""
    assert source.sheet
    sheet = sheets.read_sheet(store, source.sheet, source.columns.embryo, source.encoding, source.worksheet)
    wanted = {f"@{role}": name for role, name in source.columns if name} | {
        name: name for name in used if sheet.has(name)
    }
    columns, problems = {"origin": sheet.origins()}, Problems()
    for key, name in wanted.items():
        with problems.gather():
            columns[key] = sheet.column(name)
    problems.raise_any()
    rows = pd.DataFrame(columns)
    rows = rows[rows["@embryo"] != ""]
    rows["@embryo"] = matched = match(written := rows["@embryo"], embryos)
    if matched.isna().all():
        raise EmbryoflowError(
            f'No value in column "{source.columns.embryo}" of {sheet.name} ({some(written, 3) or "it is empty"}) '
            f"names an embryo in {source.images} ({some(embryos, 3)}). Check `columns`, and `layout` or `pattern`."
        )
    left.add("rows", "no image", rows["origin"][matched.isna()])
    rows = rows[matched.notna()]
    repeated = rows.drop(columns="origin").map(plain).duplicated()
    left.add("rows", "repeats an earlier row", rows["origin"][repeated])
    rows = rows[~repeated]
    clashing = rows["@embryo"].duplicated(keep=False)
    left.add("rows", "contradicts another row of its embryo", rows["origin"][clashing])
    return rows[~clashing].set_index("@embryo")


def _given(values: pd.Series) -> pd.Series:
    return values.mask(values.fillna("").map(plain).isin(MISSING))


def _patients(source: Source, rows: pd.DataFrame) -> pd.Series:
    """From the sheet, a pattern or the path; else the dish, which holds one patient's embryos; else the embryo."""
    names = rows.index.to_series()
    if source.columns.patient:
        return _given(rows["@patient"])
    if source.patient_pattern:
        patients = names.str.extract(source.patient_pattern, expand=False)
        if patients.isna().any():
            raise EmbryoflowError(f"`patient_pattern` of {source.name} does not match {some(names[patients.isna()])}.")
        return patients
    if source.layout in layouts.PATIENT_PATTERNS:
        return names.str.extract(layouts.PATIENT_PATTERNS[source.layout], expand=False).fillna(names)
    return rows.get("patient", rows.get("slide", names))


def _numbers(rows: pd.DataFrame, source: Source, role: str) -> pd.Series:
    column = getattr(source.columns, role)
    return (
        sheets.numbers(rows[f"@{role}"].fillna(""), rows["origin"], column) if column else pd.Series(np.nan, rows.index)
    )


def read_embryos(
    source: Source, frames: pd.DataFrame, used: Sequence[str], store: Store, left: LeftOut
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The embryos that stay, indexed by name, and their labels in long form. Path fields count as columns."""
    first = frames.drop_duplicates("embryo").set_index("embryo")
    rows = (
        first.select_dtypes("str")
        .drop(columns=["stamp", "path"])
        .assign(origin=f"{source.name}, embryo " + first.index)
    )
    if source.sheet:
        listed = _sheet_rows(source, first.index, used, store, left)
        rows = listed.reindex(rows.index).combine_first(rows)
        if not source.columns.patient:
            left.add("labels", "the embryo has no usable row in the sheet", rows.index.difference(listed.index))
    age = _numbers(rows, source, "age").replace(-1, np.nan)
    if len(odd := age[age.notna() & ~age.between(*AGES)]):
        raise EmbryoflowError(
            f'{rows["origin"][odd.index[0]]}, column "{source.columns.age}": {odd.iloc[0]:g} is not an age in years. '
            "Correct it, or leave it empty."
        )
    patient = _patients(source, rows)
    cycle = _given(rows["@cycle"]) if source.columns.cycle else rows.get("cycle", rows.get("slide"))
    if cycle is not None and not source.columns.patient and (patient == rows.index).all():
        patient = cycle.fillna(patient)  # with no patients, a cycle's embryos at least stay together
    elif cycle is not None:
        spelled_once = patient.groupby(patient.fillna("").map(identity)).transform("first")
        cycle = cycle.where(cycle == patient, spelled_once + "/" + cycle)
    unnamed = patient == rows.index
    if not (source.columns.patient or source.patient_pattern):  # better to join strangers than to part siblings
        patient = patient.mask(unnamed, patient.str.replace(SIBLING, r"\1", regex=True))
    start_hours = _numbers(rows, source, "start_hours")
    embryos = pd.DataFrame(
        {
            "patient": patient,
            "unnamed": unnamed,
            "cohort": _given(rows["@cohort"]).fillna(source.name) if source.columns.cohort else source.name,
            "external": source.external,
            "cycle": cycle,
            "age": age,
            "start_hours": start_hours if source.start_hours is None else start_hours.fillna(source.start_hours),
        }
    )
    # An embryo whose patient is unknown could be a test patient's, so nothing may learn from it.
    left.add("embryos", "no usable row in the sheet names its patient", embryos.index[patient.isna()])
    embryos = embryos[patient.notna()]
    labels = rows.loc[embryos.index].rename_axis("embryo").reset_index()
    labels = labels.melt(["embryo", "origin"], [name for name in used if name in rows], "column", "@value")
    return embryos, labels.rename(columns={"@value": "value"}).dropna()
