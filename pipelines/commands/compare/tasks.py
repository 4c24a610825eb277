"""The inputs' tasks, matched by name, each as one table of all their models."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.pipelines.commands.compare import cards, facts, patients
from embryoflow.pipelines.commands.compare.inputs import Input
from embryoflow.shared.data.tables import subgroup_columns
from embryoflow.shared.errors import EmbryoflowError, Problems, some


class ComparedTask(NamedTuple):
    card: ReportedTask
    predictions: pd.DataFrame
    curves: pd.DataFrame | None
    notes: list[str]  # for the report: where the inputs differ, and what was done about it


def _rows(task: str, inputs: Sequence[Input]) -> pd.DataFrame:
    """Returns the task's predictions and curves, with the `input` of each row and whether it is of a `curve`."""
    found = [
        table[table["task"] == task].assign(input=it.label, curve=table is it.curves)
        for it in inputs
        for table in (it.predictions, it.curves)
        if table is not None
    ]
    rows = pd.concat([table for table in found if len(table)], ignore_index=True)
    return rows.drop(columns=[name for name in subgroup_columns(rows) if rows[name].isna().all()])


def _joined(task: str, rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    labels = list(rows["input"].unique())
    rows = facts.agreed(task, rows, notes)
    rows = patients.on_one_side(rows.assign(patient=patients.same_patients(rows)), notes)
    patients.require_common_samples(task, rows, labels, notes)
    return rows


def _task(task: str, inputs: Sequence[Input], told: str | None) -> ComparedTask:
    rows = _rows(task, inputs)
    described = {it.label: it.cards[task] for it in inputs if task in it.cards}
    labels, notes = rows["input"].unique(), []
    if len(labels) < len(inputs):
        notes.append(f"Only in {some(labels)}.")
    if len(labels) > 1:
        cards.refuse_other_tasks(task, rows, described, told)
        rows = _joined(task, rows, notes)
    predictions, curves = rows[~rows["curve"]], rows[rows["curve"]]
    kind = cards.kind_among(task, predictions, described, told)
    card = next(iter(described.values()), ReportedTask(kind=kind))
    if len(inputs) > 1:
        names = cards.model_names(predictions, kind, described)
        card = cards.joint_card(predictions, kind, described, names)
        predictions, curves = _renamed(predictions, names), _renamed(curves, names)
        predictions = predictions.drop_duplicates(["model", "fold", "embryo", "sample"])  # of the models they share
    predictions, curves = (table.drop(columns=["input", "curve"]) for table in (predictions, curves))
    return ComparedTask(card, predictions, curves if len(curves) else None, notes)


def _renamed(rows: pd.DataFrame, names: cards.Names) -> pd.DataFrame:
    return rows.assign(model=rows.set_index(["input", "model"]).index.map(names))


def tasks_of(inputs: Sequence[Input], told: str | None) -> dict[str, ComparedTask]:
    """Returns every task of any input. `told` is the kind of those that no folder describes."""
    own = {it.label: it.predictions["task"].drop_duplicates() for it in inputs}
    names = pd.concat(own.values())
    if len(inputs) > 1 and names.is_unique:
        each = "; ".join(f"{some(tasks)} in {label}" for label, tasks in own.items())
        raise EmbryoflowError(f"The inputs have no task in common: {each}. Tasks are matched by name.")
    tasks, problems = {}, Problems()
    for name in names.unique():
        with problems.gather():
            tasks[name] = _task(name, inputs, told)
    problems.raise_any()
    return tasks


def notes_of(tasks: dict[str, ComparedTask]) -> list[str]:
    """Returns each note once, after the tasks that it is true of."""
    notes = dict.fromkeys(note for task in tasks.values() for note in task.notes)
    return [f"{', '.join(name for name in tasks if note in tasks[name].notes)}: {note}" for note in notes]
