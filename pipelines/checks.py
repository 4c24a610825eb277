"""What a recipe's files hold and what is wrong with them, found quickly and without writing anything."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from embryoflow.components.ingest.embryos import LeftOut
from embryoflow.components.ingest.run import Intake, in_export, read_sources
from embryoflow.components.pretrain import frames as pretraining
from embryoflow.components.select.frames import central_frames
from embryoflow.components.select.run import Selected, select
from embryoflow.components.select.samples import Study
from embryoflow.components.split.run import assign
from embryoflow.pipelines import graph
from embryoflow.pipelines.recipe import Recipe
from embryoflow.shared import weights
from embryoflow.shared.errors import Problems, some
from embryoflow.shared.imaging import OK
from embryoflow.shared.pictures import read_picture
from embryoflow.shared.store import Store

MAX_COMPARED = 2000


@dataclass
class Findings:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    problems: Problems = field(default_factory=Problems)
    steps: dict[str, bool] = field(default_factory=dict)  # whether each is cached


def _cohorts(intake: Intake) -> pd.DataFrame:
    frames = intake.frames.groupby("embryo").agg(
        frames=("frame", "size"), first=("hours", "min"), last=("hours", "max")
    )
    planes = intake.frames[["embryo", "focal"]].drop_duplicates().merge(intake.embryos[["embryo", "cohort"]])
    rows = [
        {
            "Cohort": cohort,
            "Patients": own["patient"].nunique(),
            "Embryos": len(own),
            "Frames": own["frames"].sum(),
            "Hours": "none" if own["first"].isna().all() else f"{own['first'].min():g} to {own['last'].max():g}",
            "Planes": some(
                (f"{focal:g}" for focal in sorted(planes["focal"][planes["cohort"] == cohort].unique())), 11
            ),
        }
        for cohort, own in intake.embryos.join(frames, on="embryo").groupby("cohort")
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


def _copies(frames: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Byte-identical images, where few enough share a size to be read now. A run compares them all."""
    alike = frames[frames["size"].duplicated(keep=False) & (frames["size"] > 0)]
    alike = alike.head(0) if len(alike) > MAX_COMPARED else alike
    files = alike[["path", "size"]].to_numpy()
    pictures = list(store.each(lambda file: read_picture(store, *file)._replace(grey=None), files))
    alike = alike.assign(checksum=[it.checksum for it in pictures])[
        np.array([it.status == OK for it in pictures], bool)
    ]
    return alike[alike["checksum"].duplicated(keep=False)].sort_values(["checksum", "path"])


def check_data(recipe: Recipe, store: Store, toy: str | None = None) -> Findings:
    """Every frame is taken to be usable; a run checks again once it knows. `toy` is where the toy's export lies."""
    findings, left, selected = Findings(), LeftOut(), Selected()
    for name in recipe.outside_weights:
        with findings.problems.gather():
            weights.find(name)
    if recipe.toy and toy is None:
        return findings
    with findings.problems.gather():
        intake = read_sources(in_export(graph.ingest_settings(recipe), toy), store, left)
        findings.tables["Found"] = _cohorts(intake)
        copies = _copies(intake.frames, store)
        sets = copies.groupby("checksum").agg(Files=("path", "size"), Embryos=("embryo", lambda it: some(it.unique())))
        findings.tables["Identical images (their patients are kept in one part)"] = sets.head(20)
        split = assign(intake.embryos, copies, recipe.split, store)
        boxes = intake.frames[["frame", "embryo", "moment", "hours", "focal"]].assign(status=OK)
        for name, settings in recipe.pretrain.items():
            with findings.problems.gather():
                roles = pretraining.embryo_roles(split, settings)
                counts = Counter(
                    {role: len(pretraining.wanted_rows(boxes, embryos, settings)) for role, embryos in roles.items()}
                )
                pretraining.require_enough(counts, settings, f"[pretrain.{name}]")
        selecting = graph.select_settings(recipe)
        central = central_frames([boxes], bool(selecting.with_planes))
        study = Study(Study.subjects_of(intake.embryos, split), central, intake.labels, intake.stages, intake.masks)
        selected = select(selecting, study, split)
    findings.tables |= {"Samples by part (+ positive)": _samples(selected), "Left out": _left_out(left, selected)}
    return findings
