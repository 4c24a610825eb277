"""Splits the patients, by their pictures too if those were read, and says what each cohort holds."""

import pandas as pd

from embryoflow.components.split.pictures import find_copies, sketch_withdrawn
from embryoflow.components.split.run import assign
from embryoflow.components.split.spec import SplitSettings
from embryoflow.shared.check import Check, Outputs
from embryoflow.shared.data import tables
from embryoflow.shared.errors import some


def _cohorts(frames: pd.DataFrame, embryos: pd.DataFrame) -> pd.DataFrame:
    films = frames.groupby("embryo").agg(frames=("frame", "size"), first=("hours", "min"), last=("hours", "max"))
    planes = frames[["embryo", "focal"]].drop_duplicates().merge(embryos[["embryo", "cohort"]])
    rows = [
        {
            "Cohort": cohort,
            "Patients": own["family"].nunique(),
            "Embryos": len(own),
            "Frames": own["frames"].sum(),
            "Hours": "none" if own["first"].isna().all() else f"{own['first'].min():g} to {own['last'].max():g}",
            "Planes": some(
                (f"{focal:g}" for focal in sorted(planes["focal"][planes["cohort"] == cohort].unique())), 11
            ),
        }
        for cohort, own in embryos.join(films, on="embryo").groupby("cohort")
    ]
    return pd.DataFrame(rows)


def check(step: Check[SplitSettings]) -> Outputs:
    embryos, frames, withdrawn = (step.table(alias) for alias in ("embryos", "sketches", "withdrawn"))
    refused, copies = (schema.empty_table().to_pandas() for schema in (tables.REFUSED, tables.COPIES))
    if "sketch" in frames:
        pictures = frames.dropna(subset="sketch")
        found = find_copies(embryos, pictures, sketch_withdrawn(withdrawn[withdrawn["size"] > 0], step.store))
        embryos, refused, copies = found.embryos, found.refused(pictures), found.copies
        step.findings.evidence += found.describe(found.compared)
    else:
        step.findings.evidence.append("The run will search the pictures for copies, and check any reused weights.")
    step.findings.tables["Found"] = _cohorts(frames, embryos)
    return {"split": assign(embryos, step.settings, step.store), "refused": refused, "copies": copies}
