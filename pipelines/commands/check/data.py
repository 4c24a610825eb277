"""What a recipe's files hold and what is wrong with them, found quickly and without writing anything."""

from collections import Counter
from dataclasses import dataclass, field

import pandas as pd

from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.run import IngestedStudy, in_export, read_sources
from embryoflow.components.pretrain import frames as pretraining
from embryoflow.components.select import reuse
from embryoflow.components.select.run import Selected, describe_disputes, select
from embryoflow.components.split.pictures import Found, find_copies, sketch_withdrawn
from embryoflow.components.split.run import assign
from embryoflow.pipelines import graph
from embryoflow.pipelines.config.recipe import Recipe
from embryoflow.pipelines.engine.secret import key_for
from embryoflow.shared.errors import Problems, some
from embryoflow.shared.frames.reader import measure
from embryoflow.shared.imaging import OK
from embryoflow.shared.models import weights
from embryoflow.shared.patients.fingerprints import patients_seen
from embryoflow.shared.storage.store import Store
from embryoflow.shared.tasks.frames import central_frames
from embryoflow.shared.tasks.study import Study

MAX_READ = 3000  # pictures that a check reads; of more, only the run does


@dataclass
class Findings:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    problems: Problems = field(default_factory=Problems)
    evidence: list[str] = field(default_factory=list)  # of who is who
    steps: dict[str, bool] = field(default_factory=dict)  # whether each is cached


def _cohorts(intake: IngestedStudy, embryos: pd.DataFrame) -> pd.DataFrame:
    frames = intake.frames.groupby("embryo").agg(
        frames=("frame", "size"), first=("hours", "min"), last=("hours", "max")
    )
    planes = intake.frames[["embryo", "focal"]].drop_duplicates().merge(intake.embryos[["embryo", "cohort"]])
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
        for cohort, own in embryos.join(frames, on="embryo").groupby("cohort")
    ]
    return pd.DataFrame(rows)


def _samples(selected: Selected) -> pd.DataFrame:
    def described(targets: pd.Series) -> str:
        if targets.isna().all():
            return f"{len(targets):,}"
        targets = targets.dropna()
        return (
            f"{len(targets):,} ({targets.sum():,.0f}+)"
            if targets.isin([0, 1]).all()
            else f"{len(targets):,} (mean {targets.mean():.3g})"
        )

    by_part = {name: samples.groupby("part")["target"].agg(described) for name, samples in selected.samples.items()}
    return pd.DataFrame(by_part).T.fillna("0").rename_axis("Task").reset_index()


def _left_out(left: LeftOut, selected: Selected) -> pd.DataFrame:
    rows = [
        (what, why, len(items), "; ".join(items[:2]))
        for (what, why), items in left.table().groupby(["subject", "reason"])["item"]
    ]
    rows += [
        (f"embryos of {name}", why, count, "")
        for name, funnel in selected.funnels.items()
        for why, count in funnel.lost.items()
    ]
    return pd.DataFrame(rows, columns=["What", "Why", "Count", "Such as"])


def _copy_sets(found: Found, disputed: dict[str, pd.Series]) -> pd.DataFrame:
    rows = [
        (some(sorted(embryos)), some(task for task, own in disputed.items() if embryos.isin(own).any()))
        for _, embryos in found.copies.groupby("original")["embryo"]
    ]
    rows.sort(key=lambda row: (not row[1], row[0]))
    table = pd.DataFrame(rows[:10], columns=["Embryos", "Their labels disagree in"])
    return table if disputed else table[["Embryos"]]


def check_data(recipe: Recipe, store: Store, toy: str | None = None, look: bool = False) -> Findings:
    """Every frame is taken to be usable; a run checks again once it knows. `toy` is where the toy's export lies.

    With `look`, or where reused weights have seen patients, a small study's pictures are searched for copies.
    """
    findings, left, selected = Findings(), LeftOut(), Selected()
    guarded = []
    for name in recipe.outside_weights:
        with findings.problems.gather():
            if patients_seen(weights.find(name)):
                guarded.append(name)
    if recipe.toy and toy is None:
        return findings
    with findings.problems.gather():
        intake = read_sources(in_export(graph.ingest_settings(recipe), toy), store, left)
        findings.evidence, embryos, found = intake.evidence, intake.embryos, None
        if (look or guarded) and len(intake.frames) <= MAX_READ and intake.frames["size"].any():
            pictures = measure(intake.frames[intake.frames["size"] > 0], store)
            for status, paths in pictures[pictures["status"] != OK].groupby("status")["path"]:
                left.add("frames", status, paths)
            pictures = pictures[pictures["status"] == OK]
            withdrawn = sketch_withdrawn(intake.withdrawn[intake.withdrawn["size"] > 0], store)
            found = find_copies(embryos, pictures, withdrawn)
            embryos, pictures = found.embryos, pictures[~pictures["frame"].isin(found.placeholders)]
            findings.evidence += found.describe(found.compared)
        else:
            findings.evidence.append("The run will search the pictures for copies, and check any reused weights.")
        findings.tables["Found"] = _cohorts(intake, embryos)
        split = assign(embryos, recipe.split, store)
        with findings.problems.gather():
            if found:
                findings.evidence += reuse.refuse_leaks(guarded, embryos, split, pictures, key_for(guarded))
        boxes = intake.frames[["frame", "embryo", "moment", "hours", "focal"]].assign(status=OK)
        for name, settings in recipe.pretrain.items():
            with findings.problems.gather():
                roles = pretraining.embryo_roles(split, settings)
                counts = Counter(
                    {role: len(pretraining.wanted_rows(boxes, own, settings)) for role, own in roles.items()}
                )
                pretraining.require_enough(counts, settings, f"[pretrain.{name}]")
        selecting = graph.select_settings(recipe)
        central = central_frames([boxes], bool(selecting.with_planes))
        study = Study(Study.subjects_of(intake.embryos, split), central, intake.labels, intake.stages, intake.masks)
        selected = select(selecting, study)
        if found:
            disputed = selected.disputed(found.copies)
            findings.evidence += describe_disputes(disputed)
            findings.tables["Identical or copied pictures (kept in one part)"] = _copy_sets(found, disputed)
    findings.tables |= {"Samples by part (+ positive)": _samples(selected), "Left out": _left_out(left, selected)}
    return findings
