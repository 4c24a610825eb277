"""One task's patients across several inputs, whose names for them and whose splits may differ."""

import pandas as pd

from embryoflow.components.evaluate.predictions_file import identities
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients.groups import join
from embryoflow.shared.patients.parts import EXTERNAL, TEST, VALIDATION


def _numberings(embryos: pd.DataFrame) -> dict[str, str]:
    """Maps each input to the first that gives most embryos the same patient ID: inputs may have codes of their own."""
    ids = embryos.groupby(["embryo", "input"])["id"].first().unstack()
    numberings: dict[str, str] = {}
    for label in embryos["input"].unique():
        shared = ((other, ids[label].eq(ids[other])[ids[label].notna() & ids[other].notna()]) for other in numberings)
        numberings[label] = next((numberings[other] for other, same in shared if same.mean() > 0.5), label)
    return numberings


def same_patients(rows: pd.DataFrame) -> pd.Series:
    """Returns a patient for each row. Those who share an embryo or an ID, in any of the inputs, are one."""
    keys = ["input", "patient", "embryo"]
    embryos = rows[keys].drop_duplicates(ignore_index=True)
    embryos["id"] = identities(embryos["patient"])
    # A run may hold apart two clinics' patients whose IDs are alike.
    ambiguous = embryos["id"][embryos.groupby(["input", "id"])["patient"].transform("nunique") > 1]
    ids = (embryos["input"].map(_numberings(embryos)) + "\n" + embryos["id"]).mask(embryos["id"].isin(ambiguous))
    groups = join(join(embryos.groupby(["input", "patient"]).ngroup(), embryos["embryo"]), ids)
    # Two patients of different inputs may have one code, so the number of the group stays in the name.
    embryos["name"] = embryos["patient"].groupby(groups).transform("first") + " #" + groups.astype("str")
    return rows[keys].merge(embryos, "left")["name"].set_axis(rows.index)


def on_one_side(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Leaves out the rows that would put a patient on both sides, now that the inputs' patients are joined."""
    validation = rows["part"] == VALIDATION
    leaked = ~validation & validation.groupby([rows["input"], rows["patient"]]).transform("any")
    for label, count in rows[leaked].groupby("input")["patient"].nunique().items():
        notes.append(
            f"{label} learned from {count:,} of its test patients, going by who is who in the other inputs. "
            "Its answers for them are left out."
        )
    tested_elsewhere = validation & (~validation & ~leaked).groupby(rows["patient"]).transform("any")
    if tested_elsewhere.any():
        notes.append(
            f"The splits differ. {rows['patient'][tested_elsewhere].nunique():,} patients whom one input tests are "
            "left out of the others' validation, so that they have no say in any choice, threshold or baseline."
        )
    rows = rows[~(leaked | tested_elsewhere)]
    internal = (rows["part"] == EXTERNAL) & rows["embryo"].isin(rows["embryo"][rows["part"] == TEST])
    if internal.any():
        notes.append(
            f"{rows['embryo'][internal].nunique():,} embryos are external in one input and test embryos in another. "
            "They count as test embryos."
        )
    return rows.assign(part=rows["part"].mask(internal, TEST))


def require_common_samples(task: str, rows: pd.DataFrame, labels: list[str], notes: list[str]) -> None:
    tested = rows[rows["part"] != VALIDATION].dropna(subset="target").drop_duplicates(["input", "embryo", "sample"])
    common = (tested.groupby(["embryo", "sample"], dropna=False).size() == len(labels)).sum()
    by_input = tested.groupby("input")["embryo"].agg(["size", "first"]).reindex(labels)
    counts = by_input["size"].fillna(0).astype(int)
    if not common:
        examples = some(f"{embryo} in {label}" for label, embryo in by_input["first"].dropna().items())
        raise EmbryoflowError(
            f"In the task {task}, {some(labels)} have no test sample in common. Their test embryos include "
            f"{examples or 'none'}. Name the embryos alike, or give the runs one split with `file` under [split]."
        )
    if common < counts.max():
        each = ", ".join(f"{count:,} in {label}" for label, count in counts.items())
        notes.append(f"{common:,} test samples are in every input, of {each}.")
