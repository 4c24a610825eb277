"""Reads `embryos` and the checksums in `brightness`. Writes `split`."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from embryoflow.components.split.spec import SplitSettings
from embryoflow.shared import sheets, tables
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.imaging import OK
from embryoflow.shared.patients import EXTERNAL, TEST, fold_of, identity, seeded_share
from embryoflow.shared.step import Step
from embryoflow.shared.store import Store
from embryoflow.shared.text import plain


def groups(embryos: pd.DataFrame, checksums: pd.DataFrame) -> pd.Series:
    """Patients who share a byte-identical image are one group, named after the first of them."""
    patients = embryos["patient"].map(identity)
    codes, names = pd.factorize(patients, sort=True)
    copies = checksums[checksums["checksum"].duplicated(keep=False)]
    owners = pd.Series(codes[pd.Index(embryos["embryo"]).get_indexer(copies["embryo"])])
    first_owners = owners.groupby(copies["checksum"].to_numpy()).transform("min")
    links = coo_array((np.ones(len(owners)), (owners, first_owners)), shape=(len(names), len(names)))
    _, component = connected_components(links, directed=False)
    first = pd.Series(np.arange(len(names))).groupby(component).transform("min").to_numpy()
    return pd.Series(names[first[codes]], embryos.index)


def hashed_part(group: str, settings: SplitSettings) -> str:
    """Depends on no other patient and on no label, so adding patients moves no one."""
    if seeded_share(group, settings.seed) < settings.test:
        return TEST
    return fold_of(int(seeded_share(group, f"fold {settings.seed}") * settings.folds))


def given_parts(split: pd.DataFrame, settings: SplitSettings, store: Store) -> pd.Series:
    """An embryo that the file does not list follows its patient."""
    assert settings.file
    sheet = sheets.read_sheet(store, settings.file, "part")
    known = [TEST, EXTERNAL, *map(fold_of, range(settings.folds))]
    parts = sheet.column("part").map(plain)
    if faults := dict.fromkeys(set(parts) - set(known), f"is not one of {some(known, 25)}"):
        raise EmbryoflowError(
            *sheets.name_faults(parts, sheet.origins(), "part", faults, "Correct it, or set `folds`.")
        )
    given = pd.DataFrame({"embryo": sheet.column("embryo"), "part": parts}).merge(split[["embryo", "group"]])
    given = given.drop_duplicates(["group", "part"])
    if len(divided := given[given.duplicated("group", keep=False)].sort_values("group")):
        raise EmbryoflowError(
            f"{sheet.name} puts one patient, or copies of one image, in two parts: {some(divided['embryo'], 4)}."
        )
    part = split["group"].map(given.set_index("group")["part"]).mask(split["external"], EXTERNAL)
    if part.isna().any():
        raise EmbryoflowError(f"{sheet.name} gives no part for {some(split['embryo'][part.isna()])}.")
    return part


def assign(embryos: pd.DataFrame, checksums: pd.DataFrame, settings: SplitSettings, store: Store) -> pd.DataFrame:
    split = embryos.assign(group=groups(embryos, checksums))
    split["external"] = split["external"].groupby(split["group"]).transform("any")
    if settings.file:
        split["part"] = given_parts(split, settings, store)
    else:
        hashed = {group: hashed_part(group, settings) for group in split["group"].unique()}
        split["part"] = split["group"].map(hashed).mask(split["external"], EXTERNAL)
    if empty := [fold for fold in map(fold_of, range(settings.folds)) if fold not in set(split["part"])]:
        raise EmbryoflowError(
            f"Too few patients for {settings.folds} folds: of {split['group'].nunique()}, none falls in {some(empty)}. "
            "Add patients, or under [split] lower `folds` or give a `file`. If there are more patients than that, "
            "name them by the source's `columns.patient` or `patient_pattern`."
        )
    return split[tables.SPLIT.names]


def run(step: Step[SplitSettings]) -> None:
    parts = step.inputs["brightness"].parts(["embryo", "checksum", "status"])
    checksums = pd.concat(part.loc[part["status"] == OK, ["embryo", "checksum"]] for part in parts)
    split = assign(step.inputs["embryos"].table(), checksums, step.settings, step.store)
    step.write_table("split", split, tables.SPLIT)
    parts = split.drop_duplicates("group")["part"].str.replace(r"fold\d+", "training", regex=True)
    step.counts.update(f"{part} patients" for part in sorted(parts))
    step.counts["patients joined by identical images"] = split["patient"].map(identity).nunique() - len(parts)
