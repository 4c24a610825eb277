"""Each task's samples, and the reasons why embryos have none."""

import numpy as np
import pandas as pd

from embryoflow.shared import imaging
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients.parts import EXTERNAL, TEST, fold_of, may_learn_from, trains
from embryoflow.shared.settings import Cropping
from embryoflow.shared.tasks.frames import NO_HOURS, STACK, task_frames
from embryoflow.shared.tasks.labels import Label, read_label
from embryoflow.shared.tasks.study import Funnel, Study
from embryoflow.shared.tasks.task import Task


def _by_label(name: str, task: Task, study: Study, funnel: Funnel) -> pd.DataFrame:
    targets = pd.Series(np.nan, funnel.embryos)
    if task.column:
        targets = read_label(task, study.labels, f"tasks.{name}", binary=task.kind == "binary")
        funnel.require(targets.index, "no label")
    if task.age:
        funnel.require(study.subjects["embryo"][study.subjects["age"].notna()], "no age")
    funnel.require(study.central["embryo"], "no usable frame")
    samples = task_frames(task, funnel.of(study.central), name)
    funnel.require(samples["embryo"], f"no frame within {task.tolerance:g} h of the hours asked")
    return samples.assign(target=samples["embryo"].map(targets))


def _onsets(times: pd.DataFrame, ranks: dict[str, int]) -> pd.DataFrame:
    """Returns embryo, stage, onset, and whether the stage `has_end`.

    A blank time may mean that the stage never came, or that no one noted it. So the frames between the times on
    either side of a blank could be of either stage, and are not used.
    """
    onsets = times.rename_axis("embryo").reset_index().melt("embryo", var_name="stage", value_name="onset").dropna()
    onsets = onsets.assign(place=onsets["stage"].map({stage: place for place, stage in enumerate(ranks)}))
    following = onsets.groupby("embryo")["place"].shift(-1, fill_value=len(ranks))
    rank = np.array([*ranks.values()])
    has_end = rank[following.to_numpy(int) - 1] == rank[onsets["place"].to_numpy(int)]
    return onsets.drop(columns="place").assign(has_end=has_end).astype({"embryo": "str"})


def _by_stage(name: str, task: Task, study: Study, funnel: Funnel) -> pd.DataFrame:
    ranks = {stage: rank for rank, names in enumerate(task.stages) for stage in names}
    if task.stage_times:
        if study.central["hours"].isna().all():
            raise EmbryoflowError(f"[tasks.{name}] places frames by their hours, but none has any. {NO_HOURS}")
        times = pd.DataFrame({stage: read_label(Label(column=stage), study.labels, f"tasks.{name}") for stage in ranks})
        by_stage = times.T.groupby(ranks).min().T
        disordered = times.index[(by_stage < by_stage.cummax(axis=1)).any(axis=1)]
        funnel.require(funnel.embryos.difference(disordered), "stage times that are out of order")
        onsets = _onsets(times.drop(disordered), ranks)
        timed = study.central.dropna(subset="hours").sort_values("hours")
        staged = pd.merge_asof(
            timed, onsets.sort_values("onset", kind="stable"), left_on="hours", right_on="onset", by="embryo"
        )
        staged = staged[staged["has_end"].eq(True)]
    else:
        staged = study.central.merge(study.stages, on=STACK)
    known = {plain(stage): rank for stage, rank in (ranks | dict.fromkeys(task.ignore or (), np.nan)).items()}
    found = {stage: plain(stage) for stage in staged["stage"].unique()}
    if unknown := [stage for stage, key in found.items() if key not in known]:
        raise EmbryoflowError(
            f"Frames have the stages {some(unknown, 20)}. List each in `stages` or `ignore` under [tasks.{name}]."
        )
    staged = staged.assign(target=staged["stage"].map(found).map(known).astype(float)).dropna(subset="target")
    funnel.require(staged["embryo"], "no frame of a known stage")
    # Within each part, every stage that occurs gets as many frames as the rarest, or `per_stage`.
    staged = staged.merge(study.subjects[["embryo", "part"]])
    staged = staged.iloc[np.argsort(pd.util.hash_pandas_object(staged[STACK], index=False).to_numpy())]
    stages = staged.groupby(["part", "target"])
    limit = task.per_stage or stages["frame"].transform("size").groupby(staged["part"]).transform("min")
    chosen = staged[stages.cumcount() < limit].drop(columns="part")
    return chosen.assign(frames=chosen["frame"].to_numpy()[:, None].tolist(), sample=chosen["moment"].astype("str"))


def _by_masks(task: Task, study: Study, funnel: Funnel, cropping: Cropping) -> pd.DataFrame:
    masks = study.masks.pivot(index="frame", columns="name", values="png").reindex(columns=list(task.masks)).dropna()
    samples = study.central[study.central["frame"].isin(masks.index)]
    funnel.require(samples["embryo"], f"no usable frame with masks of {some(task.masks)}")

    def cropped(png: bytes, box: list[int]) -> bytes:
        return imaging.png(
            imaging.square_crop(imaging.decode_stored(png), box, cropping.size, cropping.margin, fill=False)
        )

    samples = samples.assign(
        target=np.nan, frames=samples["frame"].to_numpy()[:, None].tolist(), sample=samples["moment"].astype("str")
    )
    if "x0" not in samples:  # a check, before there are boxes
        return samples
    boxes = samples[["x0", "y0", "x1", "y1"]].astype(int).to_numpy().tolist()
    pngs = masks.loc[samples["frame"]].to_numpy()
    return samples.assign(masks=[[cropped(png, box) for png in row] for row, box in zip(pngs, boxes, strict=True)])


def task_samples(name: str, task: Task, study: Study, cropping: Cropping) -> tuple[pd.DataFrame, Funnel]:
    funnel = Funnel(study.subjects)
    if task.kind == "stage":
        samples = _by_stage(name, task, study, funnel)
    elif task.kind == "components":
        samples = _by_masks(task, study, funnel, cropping)
    else:
        samples = _by_label(name, task, study, funnel)
    samples = samples.merge(study.subjects, on="embryo").sort_values(STACK, ignore_index=True)
    samples["dish"] = samples["cycle"].fillna(samples["patient"])
    if task.bands:
        banded = samples["target"]
        if task.band_column:
            banded = samples["embryo"].map(read_label(Label(column=task.band_column), study.labels, f"tasks.{name}"))
        inside = [banded.between(*limits) for limits in task.bands.values()]
        samples["band"] = np.select(inside, list(task.bands), default=None)  # type: ignore[call-overload]
    return samples, funnel


def require_learnable(where: str, kind: str, samples: pd.DataFrame, funnel: Funnel, folds: int) -> None:
    def refusal(cause: str) -> EmbryoflowError:
        return EmbryoflowError(f"[{where}] {cause} Embryos left out: {funnel}.")

    training = samples[may_learn_from(samples["part"])]
    labelled = kind not in ("components", "witnessing")
    if training.empty:
        raise refusal("has nothing to learn from.")
    if labelled and training["target"].nunique() < 2:
        only = (
            {1: "positive", 0: "negative"}[training["target"].iloc[0]]
            if kind == "binary"
            else training["target"].iloc[0]
        )
        raise refusal(f"has one class only: all {len(training):,} training samples are {only}.")
    for fold in range(folds):
        alike = labelled and training["target"][trains(fold, training["part"])].nunique() < 2
        if alike or (training["part"] == fold_of(fold)).sum() < 1 + (kind == "witnessing"):
            raise refusal(
                f"has too few patients for the folds: {training['patient'].nunique()} have samples, which leaves "
                f"{fold_of(fold)} with {'one class to train on' if alike else 'too little to validate on'}. "
                "Add patients, or lower `folds` under [split]."
            )
    if not samples["part"].isin([TEST, EXTERNAL]).any():
        raise refusal("has no test patient. Add patients, or raise `test` under [split].")
