"""How each kind of predictions is reported: those of the tasks, and those of the ranking rounds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.spec import ROUNDS
from embryoflow.components.evaluate.stats.cohorts import kidp_against
from embryoflow.shared.errors import EmbryoflowError, some, suggest
from embryoflow.shared.evaluation.reporting import error_in_rank
from embryoflow.shared.patients.parts import VALIDATION
from embryoflow.shared.tasks.kinds import KINDS
from embryoflow.shared.tasks.kinds.binary import BinaryTask, probability_charts
from embryoflow.shared.tasks.labels import is_binary
from embryoflow.shared.tasks.outcomes import KIDP


def _contrasts(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for name, contrast in kidp_against(rows):
        yield name, contrast
        if contrast["cohort"].nunique() > 1:  # a group may come from one clinic alone
            yield from ((f"{name}, clinic {clinic}", within) for clinic, within in contrast.groupby("cohort"))


RANKING = replace(
    BinaryTask.reporting,
    charts=probability_charts,  # its section draws the others, since they need more than the averages
    error=error_in_rank,
    subgroups=_contrasts,
    recognises=lambda rows: is_binary(rows) and (rows["group"] == KIDP).any(),
)
REPORTINGS = {ROUNDS: RANKING} | {kind: task.reporting for kind, task in KINDS.items()}


def kind_of(task: str, rows: pd.DataFrame, told: str | None) -> str:
    """Returns the kind that was told or that the predictions state, if they fit; else the first to know them."""
    told = told or next((kind for kind in rows["kind"].unique() if kind in REPORTINGS), None)
    rows = rows[rows["part"] != VALIDATION]
    targets = np.sort(rows["target"].dropna().unique())
    written = (f"{target:g}" for target in targets)
    if not len(targets):
        raise EmbryoflowError(f"The task {task} has no test row with a target.")
    if told and told not in REPORTINGS:
        raise EmbryoflowError(f'There is no kind "{told}". {suggest(told, REPORTINGS)}')
    if told and not REPORTINGS[told].accepts(rows):
        raise EmbryoflowError(
            f"The task {task} cannot be of the kind {told}: its targets are {some(written)}, "
            f"and its predictions run from {rows['prediction'].min():g} to {rows['prediction'].max():g}."
        )
    two_codes = len(targets) == 2 and (targets % 1 == 0).all() and rows["overlap"].isna().any()
    if two_codes and not told and not is_binary(rows):
        raise EmbryoflowError(
            f"The targets of {task} are {some(written)}. If they code an outcome, "
            "write them as 0 and 1, with 1 for the event. If they are grades, give --kind ordinal or regression."
        )
    return told or next(kind for kind, reporting in REPORTINGS.items() if reporting.recognises(rows))
