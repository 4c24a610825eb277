"""Reads `embryos`, `split`, `labels`, `stages`, `masks`, `boxes`, `copies` and, to guard `weights/NAME`, `sketches`.
Writes `samples-TASK`, `frames-SELECTION`, `size-SELECTION`, `outcomes-ROUNDS`, `scores-ROUNDS`, `left_out`, `evidence`,
and where there are covariates or subgroups, `baseline-NAME` or `subgroups-NAME`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from embryoflow.components.select import reuse
from embryoflow.components.select.covariates import covariates_alone, with_checked_covariates
from embryoflow.components.select.outcomes import outcome_table, outside_scores, testable
from embryoflow.components.select.samples import require_learnable, task_samples
from embryoflow.components.select.spec import SelectSettings
from embryoflow.components.select.subgroups import subgroup_table
from embryoflow.components.select.where import narrowed
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError, Problems
from embryoflow.shared.models.auto import size_class
from embryoflow.shared.patients import copies
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.step import Step
from embryoflow.shared.tasks.frames import central_frames, with_planes
from embryoflow.shared.tasks.kinds.binary import BinaryTask
from embryoflow.shared.tasks.scope import Scope
from embryoflow.shared.tasks.study import Funnel, Study

KID = BinaryTask(kind="binary", column="KID")  # what the first round learns


@dataclass
class Selected:
    """By task or rounds."""

    samples: dict[str, pd.DataFrame] = field(default_factory=dict)
    scores: dict[str, pd.DataFrame] = field(default_factory=dict)
    subgroups: dict[str, pd.DataFrame] = field(default_factory=dict)
    funnels: dict[str, Funnel] = field(default_factory=dict)

    def lost(self) -> list[tuple[str, str, int]]:
        """Lists each task's reasons for leaving embryos out, and how many it left."""
        return [(name, why, count) for name, funnel in self.funnels.items() for why, count in funnel.lost.items()]

    def notes(self) -> list[str]:
        return [note for funnel in self.funnels.values() for note in funnel.notes]

    def disputed(self, alike: pd.DataFrame) -> dict[str, pd.Series]:
        """Returns by task the embryos whose label is not that of another embryo with the same pictures."""
        found = {}
        for name, samples in self.samples.items():
            labelled = samples.reindex(columns=["embryo", "sample", "target"]).dropna(subset="target").merge(alike)
            differing = labelled.groupby(["original", "sample"], dropna=False)["target"].transform("nunique") > 1
            if differing.any():
                found[name] = labelled["embryo"][differing].drop_duplicates()
        return found


def describe_disputes(disputed: dict[str, pd.Series]) -> list[str]:
    return [
        f"In {name}, the labels of {len(embryos):,} embryos disagree with those of copies of their pictures."
        for name, embryos in disputed.items()
    ]


@contextmanager
def _problems_of(heading: str) -> Iterator[None]:
    """Puts the heading of a recipe's table before each problem."""
    try:
        yield
    except EmbryoflowError as error:
        raise EmbryoflowError(*(f"[{heading}] {problem}" for problem in error.problems)) from error


def _of_task(name: str, settings: SelectSettings, study: Study, funnel: Funnel) -> pd.DataFrame:
    task = settings.tasks[name]
    samples, _ = task_samples(name, task, study, funnel)
    if name in settings.with_planes:  # every model of the task then sees the same samples
        samples = with_planes(samples)
        funnel.require(samples["embryo"], "no planes at -15 and 15")
    require_learnable(f"tasks.{name}", task, samples, funnel, settings.folds)
    return samples


def _of_rounds(name: str, settings: SelectSettings, study: Study, funnel: Funnel) -> pd.DataFrame:
    outcomes = settings.rounds[name]
    table, _ = outcome_table(name, outcomes, study, funnel)
    usable = may_learn_from(table["part"]) | table.index.isin(testable(table, outcomes).index)
    funnel.require(table["embryo"][usable], f"a test patient's film that ends before {outcomes.test_hours:g} h")
    require_learnable(f"rounds.{name}", KID, table[usable].dropna(subset="target"), funnel, settings.folds)
    return table[usable]


def _add(selected: Selected, name: str, settings: SelectSettings, study: Study) -> None:
    outcomes, scope, funnel = settings.rounds.get(name), settings.scopes.get(name, Scope()), Funnel(study.subjects)
    heading = f"rounds.{name}" if outcomes else f"tasks.{name}"
    with _problems_of(heading):
        study = narrowed(study, scope, funnel)
    if outcomes:
        samples, covariates = _of_rounds(name, settings, study, funnel), outcomes.covariates
        selected.scores[name] = outside_scores(name, outcomes, samples, study.labels)
    else:
        samples, covariates = _of_task(name, settings, study, funnel), settings.tasks[name].covariate_names
    with _problems_of(heading):
        selected.samples[name], selected.funnels[name] = with_checked_covariates(samples, covariates, study), funnel
        if scope.subgroups:
            selected.subgroups[name] = subgroup_table(scope.subgroups, samples["embryo"], study)


def select(settings: SelectSettings, study: Study) -> Selected:
    selected, problems = Selected(), Problems()
    for name in (*settings.tasks, *settings.rounds):
        with problems.gather():
            _add(selected, name, settings, study)
    problems.raise_any()
    return selected


def _write_selection(step: Step[SelectSettings], name: str, samples: pd.DataFrame) -> None:
    """Writes the frames, and roughly how many may be learned from: another split then needs no other features."""
    frames = samples.explode("frames").drop_duplicates("frames")
    step.write_table(
        f"frames-{name}", pd.DataFrame({"frame": np.sort(frames["frames"].to_numpy(int))}), tables.SELECTION
    )
    step.write(f"size-{name}.json", json.dumps(size_class(may_learn_from(frames["part"]).sum())))


def run(step: Step[SelectSettings]) -> None:
    settings, split = step.settings, step.inputs["split"].table()
    embryos, evidence = step.inputs["embryos"].table(), []
    if reused := reuse.lists_of_patients(step.named("weights")):
        frames = copies.usable(step.inputs["boxes"], [])
        frames = frames[frames["embryo"].isin(split["embryo"][~may_learn_from(split["part"])])]
        pictures = copies.read_sketches(step.inputs["sketches"], copies.sample(frames, copies.MAX_COMPARED))
        evidence = reuse.refuse_leaks(reused, embryos, split, pictures, step.secret)
    columns = [name for name in tables.BOXES.names if name != "certainty"]
    study = Study(
        Study.subjects_of(embryos, split),
        central_frames(step.inputs["boxes"].parts(columns), bool(settings.with_planes)),
        *(step.inputs[name].table() for name in ("labels", "stages", "masks")),
    )
    selected, selections = select(settings, study), defaultdict(list)
    for name, task in settings.tasks.items():
        samples = task.with_pixel_targets(selected.samples[name], study, settings.cropping)
        step.write_table(f"samples-{name}", samples, tables.SAMPLES)
        if task.covariate_names:
            baseline = covariates_alone(task, task.covariate_names, samples)
            step.write_table(f"baseline-{name}", baseline.assign(task=name), tables.PREDICTIONS)
        selections[task.selection].append(samples[["frames", "part"]])
    for selection, found in selections.items():
        _write_selection(step, selection, pd.concat(found))
    for name, outcomes in settings.rounds.items():
        if outcomes.covariates:
            baseline = testable(covariates_alone(KID, outcomes.covariates, selected.samples[name]), outcomes)
            step.write_table(f"baseline-{name}", baseline.dropna(subset="group").assign(task=name), tables.PREDICTIONS)
        step.write_table(f"outcomes-{name}", selected.samples[name], tables.OUTCOMES)
        step.write_table(f"scores-{name}", selected.scores[name], tables.PREDICTIONS)
    for name, table in selected.subgroups.items():
        step.write_table(f"subgroups-{name}", table, tables.of_subgroups(settings.scopes[name].subgroups))
    step.write_table("left_out", pd.DataFrame(selected.lost(), columns=tables.UNUSED.names), tables.UNUSED)
    disputed = selected.disputed(step.inputs["copies"].table_or_empty(tables.COPIES))
    step.write("evidence.json", json.dumps(evidence + describe_disputes(disputed) + selected.notes()))
    step.counts.update({name: len(samples) for name, samples in selected.samples.items()})
