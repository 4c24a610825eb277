"""Which of a task's labels to look at again: those that the model disputes most, and those that copies dispute."""

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.kinds import REPORTINGS
from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.select.run import Selected
from embryoflow.shared.tasks.task import Task

WORST = 12
OF_ONE_EMBRYO = 2  # samples among those


def answered_class(prediction: pd.Series | float, classes: int) -> np.ndarray:
    return np.asarray(prediction).round().clip(0, classes - 1)


def judged(leading: pd.DataFrame, card: ReportedTask) -> pd.DataFrame:
    """Returns the labelled rows with their `error`, whether they are `wrong`, and the share of scores `below` theirs.

    A class is wrong if it is another. Anything else is wrong if it is off by more than a half: of a step between
    whole numbers, of a mask or of the order. Other numbers have no step, and their standard deviation serves as one.
    """
    reporting = REPORTINGS[card.kind]
    rows = reporting.headline_rows(leading).reset_index(drop=True)
    if rows.empty:
        return rows.assign(error=0.0, wrong=False, below=0.0)
    error, target = np.asarray(reporting.error(rows)), rows["target"]
    if card.stages:
        wrong = answered_class(rows["prediction"], len(card.stages)) != target
    else:
        wrong = error > 0.5 * (1 if (target % 1 == 0).all() else target.std())
    return rows.assign(error=error, wrong=wrong, below=(rows["prediction"].rank(method="min") - 1) / len(rows))


def of_own_pictures(rows: pd.DataFrame, task: Task | None) -> pd.DataFrame:
    """Leaves out a task's pairs of two different embryos, which no label or file of either is to blame for."""
    return rows[rows["target"] == 1] if task and not (task.has_target or task.per_frame) else rows


def worst(rows: pd.DataFrame) -> pd.DataFrame:
    wrong = rows[rows["wrong"]].assign(gap=lambda it: (it["prediction"] - it["target"]).abs())
    wrong = wrong.sort_values(["error", "gap"], ascending=False, kind="stable")
    return wrong.groupby("embryo").head(OF_ONE_EMBRYO).head(WORST)


def disputed(samples: pd.DataFrame, copies: pd.DataFrame) -> pd.DataFrame:
    """Returns the copies whose labels differ, each at one sample where they do, in the order of their `set`."""
    embryos = Selected(samples={"": samples}).disputed(copies).get("", [])
    rows = samples[samples["embryo"].isin(embryos)].dropna(subset="target").merge(copies)
    sets = [
        max((own for _, own in alike.groupby("sample", dropna=False)), key=lambda own: own["target"].nunique())
        for _, alike in rows.groupby("original")
    ]
    return pd.concat([alike.assign(set=number) for number, alike in enumerate(sets or [rows])])
