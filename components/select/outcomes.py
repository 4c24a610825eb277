"""Known implantation data (KID), and Erlich et al.'s other groups of embryos."""

import numpy as np
import pandas as pd

from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients.parts import VALIDATION, may_learn_from
from embryoflow.shared.tasks.frames import NO_HOURS
from embryoflow.shared.tasks.labels import Label, read_label
from embryoflow.shared.tasks.outcomes import (
    ANEUPLOID,
    ANEUPLOID_DISCARDED,
    ANEUPLOID_HARD_DISCARDED,
    DISCARDED,
    HARD_DISCARDED,
    KIDN,
    KIDP,
    KIDU,
    Outcomes,
)
from embryoflow.shared.tasks.study import Funnel, Study


def _read(name: str, label: Label | None, labels: pd.DataFrame, binary: bool = True) -> pd.Series:
    return read_label(label, labels, f"rounds.{name}", binary) if label else pd.Series(dtype=float)


def groups(name: str, outcomes: Outcomes, labels: pd.DataFrame, embryos: pd.Index) -> pd.Series:
    """Gives each embryo the first group that fits. Twinning, with more sacs than embryos, is KIDp."""

    def column(label: Label | None, binary: bool = True) -> pd.Series:
        return _read(name, label, labels, binary).reindex(embryos)

    if outcomes.kid:
        sacs = column(outcomes.kid)
        transferred = sacs.notna()
    else:
        transferred, sacs = (column(Label(column=it), False) for it in (outcomes.transferred, outcomes.sacs))
    known, discarded = (transferred > 0) & (sacs >= 0), column(outcomes.discarded) == 1
    if (known & discarded).any():
        raise EmbryoflowError(
            f"[rounds.{name}] {some(embryos[known & discarded])}: both transferred and discarded. "
            "Give a transfer's outcome only on the rows of the embryos that were in it."
        )
    aneuploid, hard_discarded = column(outcomes.aneuploid) == 1, discarded & (column(outcomes.blastocyst) == 1)
    fits = {
        KIDP: known & (sacs >= transferred),
        KIDN: known & (sacs == 0),
        KIDU: known,
        ANEUPLOID_HARD_DISCARDED: aneuploid & hard_discarded,
        ANEUPLOID_DISCARDED: aneuploid & discarded,
        ANEUPLOID: aneuploid,
        HARD_DISCARDED: hard_discarded,
        DISCARDED: discarded,
    }
    return pd.Series(np.select(list(fits.values()), list(fits), default=None), embryos, dtype="str")  # type: ignore[call-overload]


def outcome_table(
    name: str, outcomes: Outcomes, study: Study, funnel: Funnel | None = None
) -> tuple[pd.DataFrame, Funnel]:
    if study.central["hours"].isna().all():
        raise EmbryoflowError(f"[rounds.{name}] needs hours, and no frame has any. {NO_HOURS}")
    funnel = funnel or Funnel(study.subjects)
    funnel.require(study.central["embryo"][study.central["hours"].notna()], "no usable frame that has hours")
    within = study.central["embryo"][study.central["hours"].between(*outcomes.hours)]
    funnel.require(within, "no frame from {:g} to {:g} h".format(*outcomes.hours))
    table = funnel.of(study.subjects).set_index("embryo")
    table["group"] = groups(name, outcomes, study.labels, table.index)
    table["target"] = table["group"].map({KIDP: 1.0, KIDN: 0.0})
    table["aneuploid"] = _read(name, outcomes.aneuploid, study.labels)
    table["filmed"] = study.central.groupby("embryo")["hours"].max()
    return table.reset_index(), funnel


def testable(table: pd.DataFrame, outcomes: Outcomes) -> pd.DataFrame:
    """Keeps the embryos filmed to the test hour, so that every hour compares the same ones."""
    return table[table["filmed"] >= outcomes.test_hours]


def outside_scores(name: str, outcomes: Outcomes, table: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Turns the sheet's scores into one fold's predictions. All training patients may set their thresholds."""
    rows = testable(table, outcomes).dropna(subset="group")
    rows = rows.assign(task=name, fold=0, part=rows["part"].mask(may_learn_from(rows["part"]), VALIDATION))
    scored = [
        rows.assign(
            model=model, prediction=rows["embryo"].map(read_label(label, labels, f"rounds.{name}.scores.{model}"))
        )
        for model, label in outcomes.scores.items()
    ]
    return pd.concat(scored or [rows.assign(prediction=np.nan)]).dropna(subset="prediction")
