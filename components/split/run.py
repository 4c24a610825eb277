"""Reads `embryos`, `sketches` and the frames that were `withdrawn`. Writes `split`, the frames that are `refused`,
the embryos that are `copies`, and the `evidence` that the pictures gave."""

import json

import pandas as pd

from embryoflow.components.split import pictures
from embryoflow.components.split.spec import SplitSettings
from embryoflow.shared.data import sheets, tables
from embryoflow.shared.data.names import match
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients import copies
from embryoflow.shared.patients.identity import spelling
from embryoflow.shared.patients.parts import EXTERNAL, TEST, fold_of, seeded_share
from embryoflow.shared.step import Step
from embryoflow.shared.storage.store import Store

TRAINING = ("train", "training", "val", "validation")  # in a given split: any fold


def named_groups(embryos: pd.DataFrame) -> pd.DataFrame:
    """Names each family after its first patient. `hashed` is that name without the clinic that tells it apart."""
    first = embryos.assign(hashed=embryos["patient"].map(spelling)).sort_values(["hashed", "clinic"])
    first = first.drop_duplicates("family").set_index("family")
    clashing = first["hashed"].duplicated(keep=False)
    first["group"] = first["hashed"].mask(clashing, first["clinic"] + "/" + first["hashed"])
    return embryos.join(first[["hashed", "group"]], on="family")


def hashed_fold(group: str, settings: SplitSettings) -> str:
    return fold_of(int(seeded_share(group, f"fold {settings.seed}") * settings.folds))


def hashed_part(group: str, settings: SplitSettings) -> str:
    """Depends on no other patient and on no label, so adding patients moves no one."""
    return TEST if seeded_share(group, settings.seed) < settings.test else hashed_fold(group, settings)


def given_parts(split: pd.DataFrame, settings: SplitSettings, store: Store) -> pd.Series:
    """Reads the parts from the user's file. An embryo that it does not list follows its patient."""
    assert settings.file
    sheet = sheets.read_sheet(store, settings.file, "part")
    known = [TEST, EXTERNAL, *TRAINING, *map(fold_of, range(settings.folds))]
    parts = sheet.column("part").map(plain).str.replace(r"[ _]", "", regex=True)
    if faults := dict.fromkeys(set(parts) - set(known), f"is not one of {some(known, 25)}"):
        raise EmbryoflowError(
            *sheets.name_faults(parts, sheet.origins(), "part", faults, "Correct it, or set `folds`.")
        )
    # An exported split.csv has an apostrophe before a name that would be taken for a formula.
    embryos = match(sheet.column("embryo").str.replace(r"^'(?=[=+\-@])", "", regex=True), pd.Index(split["embryo"]))
    given = pd.DataFrame({"embryo": embryos, "part": parts}).merge(split[["embryo", "group", "hashed"]])
    training = given["part"].isin(TRAINING)
    given.loc[training, "part"] = given["hashed"][training].map(lambda group: hashed_fold(group, settings))
    given = given.drop_duplicates(["group", "part"])
    if len(divided := given[given.duplicated("group", keep=False)].sort_values("group")):
        raise EmbryoflowError(
            f"{sheet.name} puts embryos of one patient, donor or picture in two parts: {some(divided['embryo'], 4)}."
        )
    part = split["group"].map(given.set_index("group")["part"]).mask(split["external"], EXTERNAL)
    if part.isna().any():
        raise EmbryoflowError(f"{sheet.name} gives no part for {some(split['embryo'][part.isna()])}.")
    return part


def assign(embryos: pd.DataFrame, settings: SplitSettings, store: Store) -> pd.DataFrame:
    """Gives each `family` of embryos one part."""
    split = named_groups(embryos)
    split["external"] = split["external"].groupby(split["group"]).transform("any")
    if settings.file:
        split["part"] = given_parts(split, settings, store)
    else:
        hashed = {group: hashed_part(group, settings) for group in split["hashed"].unique()}
        split["part"] = split["hashed"].map(hashed).mask(split["external"], EXTERNAL)
    if empty := [fold for fold in map(fold_of, range(settings.folds)) if fold not in set(split["part"])]:
        raise EmbryoflowError(
            f"Too few patients for {settings.folds} folds: of {split['group'].nunique()}, none falls in {some(empty)}. "
            "Add patients, or under [split] lower `folds` or give a `file`. If there are more patients than that, "
            "name them by the source's `columns.patient` or `patient_pattern`."
        )
    return split[tables.SPLIT.names]


def run(step: Step[SplitSettings]) -> None:
    if not step.inputs["sketches"].files:
        raise EmbryoflowError("This run's ingest and normalize are of an earlier release. Use `embryoflow run`.")
    frames = copies.usable(step.inputs["sketches"], ["checksum"])
    identical = frames["frame"][frames["checksum"].duplicated(keep=False)]
    compared = pd.concat([copies.sample(frames, copies.MAX_COMPARED), identical])
    found = pictures.find_copies(
        step.inputs["embryos"].table(),
        copies.read_sketches(step.inputs["sketches"], compared),
        pictures.sketch_withdrawn(step.inputs["withdrawn"].table(), step.store),
    )
    split = assign(found.embryos, step.settings, step.store)
    step.write_table("split", split, tables.SPLIT)
    step.write_table("refused", found.refused(frames), tables.REFUSED)
    step.write("evidence.json", json.dumps(found.describe(len(frames))))
    step.write_table("copies", found.copies, tables.COPIES)
    parts = split.drop_duplicates("group")["part"].str.replace(r"fold\d+", "training", regex=True)
    step.counts.update(f"{part} patients" for part in sorted(parts))
    step.counts["groups joined by copies of a picture"] = found.joins
