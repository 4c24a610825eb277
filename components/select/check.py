"""Draws each task's samples, and guards reused weights if the pictures were read."""

from collections.abc import Mapping

import pandas as pd

from embryoflow.components.select import reuse
from embryoflow.components.select.run import Selected, describe_disputes, select
from embryoflow.components.select.spec import SelectSettings
from embryoflow.shared.check import Check, Outputs
from embryoflow.shared.data.tables import SUBGROUP
from embryoflow.shared.errors import some
from embryoflow.shared.imaging import OK
from embryoflow.shared.linear.covariates import FEW_VALUES
from embryoflow.shared.tasks.frames import central_frames
from embryoflow.shared.tasks.study import Study
from embryoflow.shared.tasks.task import Task


def _described(targets: pd.Series, task: Task | None) -> str:
    if targets.isna().all():
        return f"{len(targets):,}"
    targets = targets.dropna()
    if task and task.names_its_answer:
        counts = targets.value_counts().sort_index().items()
        return f"{len(targets):,} ({some(f'{task.class_names[int(place)]}: {count:,}' for place, count in counts)})"
    summary = f"{targets.sum():,.0f}+" if targets.isin([0, 1]).all() else f"mean {targets.mean():.3g}"
    return f"{len(targets):,} ({summary})"


def _samples(selected: Selected, tasks: Mapping[str, Task]) -> pd.DataFrame:
    by_part = {
        name: samples.groupby("part")["target"].agg(_described, tasks.get(name))
        for name, samples in selected.samples.items()
    }
    return pd.DataFrame(by_part).T.fillna("0").rename_axis("Task").reset_index()


def _spread(values: pd.Series) -> str:
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.count() == values.count() and numbers.nunique() > FEW_VALUES:
        return f"{numbers.min():g} to {numbers.max():g}"
    return some((f"{value} ({count:,})" for value, count in values.value_counts().sort_index().items()), FEW_VALUES)


def _subgroups(selected: Selected) -> pd.DataFrame:
    rows = [
        (name, str(column).removeprefix(SUBGROUP), _spread(values), values.isna().sum())
        for name, table in selected.subgroups.items()
        for column, values in table.drop(columns="embryo").items()
    ]
    return pd.DataFrame(rows, columns=["Task", "Subgroup", "Values (embryos)", "With none"])


def _copy_sets(copies: pd.DataFrame, disputed: dict[str, pd.Series]) -> pd.DataFrame:
    rows = [
        (some(sorted(embryos)), some(task for task, own in disputed.items() if embryos.isin(own).any()))
        for _, embryos in copies.groupby("original")["embryo"]
    ]
    rows.sort(key=lambda row: (not row[1], row[0]))
    table = pd.DataFrame(rows[:10], columns=["Embryos", "Their labels disagree in"])
    return table if disputed else table[["Embryos"]]


def check(step: Check[SelectSettings]) -> Outputs:
    embryos, split, boxes, copies = (step.table(alias) for alias in ("embryos", "split", "boxes", "copies"))
    findings = step.findings
    weights = {name: step.artifact(alias) for name, alias in step.named("weights").items() if step.inputs[alias]}
    if (reused := reuse.lists_of_patients(weights)) and "sketch" in step.table("sketches"):
        pictures = step.table("sketches")[boxes["status"] == OK].dropna(subset="sketch")
        with findings.problems.gather():
            findings.evidence += reuse.refuse_leaks(reused, embryos, split, pictures, step.secret)
    central = central_frames([boxes], bool(step.settings.with_planes))
    study = Study(Study.subjects_of(embryos, split), central, *map(step.table, ("labels", "stages", "masks")))
    selected = select(step.settings, study)
    disputed = selected.disputed(copies)
    findings.evidence += describe_disputes(disputed) + selected.notes()
    findings.tables["Identical or copied pictures (kept in one part)"] = _copy_sets(copies, disputed)
    findings.tables["Samples by part (+ positive)"] = _samples(selected, step.settings.tasks)
    if selected.subgroups:
        findings.tables["Subgroups"] = _subgroups(selected)
    findings.left_out += [(f"embryos of {task}", why, count, "") for task, why, count in selected.lost()]
    return {}
