"""An exported model's predictions for new frames, by the same code that made the run's own predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from embryoflow.components.crop.cropper import Cropper
from embryoflow.components.rank import model as ranking
from embryoflow.components.smooth.adjustment import Adjustment
from embryoflow.components.smooth.spec import SmoothSettings
from embryoflow.pipelines.inference.bundle import Scoring
from embryoflow.pipelines.inference.covariates import read_covariates
from embryoflow.pipelines.inference.inputs import Inputs
from embryoflow.pipelines.inference.models import cropper_of, load_task_model
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames.planes import central_planes
from embryoflow.shared.imaging import OK
from embryoflow.shared.linear.smoothing import latest, moving_average
from embryoflow.shared.models.weights import AGE
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.tasks.classes import probabilities_by_sample
from embryoflow.shared.tasks.frames import central_frames, frame_samples, frames_at, with_planes
from embryoflow.shared.tasks.task import Task
from embryoflow.shared.training.features import as_images

NO_FRAME = "no frame at the hours asked"
NOT_A_STILL = "several frames, but the model is of stills"
PROBABILITY = "probability "  # before a class's name, as a column


class CroppedFrames:
    """The frames within some hours, cropped."""

    def __init__(self, frames: pd.DataFrame, hours: tuple[float, float] | None, cropper: Cropper) -> None:
        if hours and frames["hours"].isna().all():
            raise EmbryoflowError(
                "This model needs hours. Give a --pattern with {hours}, an --hours-table, "
                "or --start-hours and --interval-minutes."
            )
        frames = frames[frames["hours"].between(*hours)] if hours else frames
        if frames.empty:
            raise EmbryoflowError(
                "This model needs frames from {:g} to {:g} h, and there are none.".format(*hours or ())
            )
        done = cropper.crop(frames, ProgressBar("crop", len(frames), "frames"))
        self.crops = frames[tables.POSITION.names].join(pd.DataFrame(done).set_index("row"))
        self.central = central_frames([self.crops.drop(columns="jpeg")], planes=True)

    def images(self, frames: np.ndarray) -> torch.Tensor:
        return as_images(self.crops["jpeg"][frames.ravel()].tolist()).unflatten(0, frames.shape)

    def failures(self) -> pd.Series:
        """Returns by embryo what was wrong with its first frame that could not be used."""
        return self.crops[self.crops["status"] != OK].groupby("embryo")["status"].first()

    def failed_stacks(self) -> pd.DataFrame:
        """Returns a sample for each moment that has no usable central plane, with its `failure`."""
        stacks = central_planes(self.crops)
        failed = stacks[stacks["status"] != OK]
        return failed[["embryo", "hours"]].assign(sample=failed["moment"].astype("str"), failure=failed["status"])


def _score_task(folder: Path, new: Inputs, cropper: Cropper) -> tuple[pd.DataFrame, pd.Series, Task]:
    """Returns each fold's predictions, and why other embryos have none."""
    model, frames, embryos = load_task_model(folder), new.frames, new.embryos
    task, network = model.config.task, model.config.model
    known = read_covariates(model.config.covariates, new, needs_age := task.needs_age or network.backbone == AGE)
    cropped = CroppedFrames(frames, task.timing.span if task.timing else None, cropper)
    reasons, samples, unscored = cropped.failures(), cropped.central, []
    if task.per_frame:
        samples, unscored = frame_samples(samples), [cropped.failed_stacks()]
    else:
        filmed = samples["embryo"].duplicated(keep=False) & (task.timing is None)
        reasons = pd.Series(NOT_A_STILL, samples["embryo"][filmed].unique()).combine_first(reasons)
        samples = frames_at(task.timing, samples[~filmed], "this model").assign(sample="")
    samples = (with_planes(samples) if network.view == "planes" else samples).merge(known, on="embryo")
    if needs_age:
        reasons = pd.Series("no age in the sheet", embryos.index[embryos["age"].isna()]).combine_first(reasons)
        samples = samples.dropna(subset="age")
    rows = model.predictions(samples, cropped.images) if len(samples) else [samples.assign(prediction=np.nan)]
    return pd.concat([*rows, *unscored], ignore_index=True), reasons, task


def _score_rounds(
    folder: Path, smoothing: SmoothSettings, adjustment: Adjustment | None, new: Inputs, cropper: Cropper
) -> tuple[pd.DataFrame, pd.Series]:
    """Returns each fold's integrated score at every frame, and why other embryos have none."""
    _, backbone, rankers = ranking.load_rankers(folder)
    known = read_covariates(adjustment.covariates if adjustment else [], new)
    cropped = CroppedFrames(new.frames, smoothing.hours, cropper)
    central = cropped.central.sort_values("hours", ignore_index=True)

    if central.empty:
        return central.assign(prediction=np.nan, sample="", fold=0), cropped.failures()
    hours, scores = central["hours"].to_numpy(), list[list[np.ndarray]]([] for _ in rankers)
    for rows in in_batches(np.arange(len(central)), 32):
        frozen = backbone.frozen(cropped.images(central["frame"].to_numpy()[rows, None]))
        for found, ranker in zip(scores, rankers, strict=True):
            found.append(ranker.score(frozen, hours[rows]))
    scored = pd.concat(
        central.assign(fold=fold, score=ranker.over_films(central, np.concatenate(scores[fold])))
        for fold, ranker in enumerate(rankers)
    )
    untrained = pd.Series("no frame of these hours was trained on", scored["embryo"][scored["score"].isna()].unique())
    assert smoothing.alpha is not None  # an export holds the one that was chosen
    integrated = moving_average(scored.dropna(subset="score"), smoothing.alpha).rename(columns={"score": "prediction"})
    if adjustment:
        integrated["prediction"] = adjustment(integrated.merge(known, "left", "embryo"))
    return integrated.assign(sample=""), untrained.combine_first(cropped.failures())


def _over_folds(predictions: pd.DataFrame) -> pd.DataFrame:
    predictions = predictions.reindex(columns=["embryo", "sample", "hours", "failure", "prediction"])
    grouped = predictions.groupby(["embryo", "sample", "hours", "failure"], dropna=False, sort=False)["prediction"]
    return grouped.agg(prediction="mean", spread="std", order="mean").reset_index()


def _classes_over_folds(predictions: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Gives the class by name, and the folds' mean probabilities. `spread` is the SD of that class's."""
    columns = [f"{PROBABILITY}{name}" for name in task.class_names]
    if predictions.empty:
        return _over_folds(predictions).assign(**dict.fromkeys([*columns, "order"], np.nan))
    folds = probabilities_by_sample(predictions, ["embryo", "sample", "hours"])
    means, rows = folds.mean().set_axis(columns, axis=1), np.arange(folds.ngroups)
    places, order = task.decide(means.to_numpy()), means.to_numpy() @ np.arange(len(columns))
    named, spread = np.array(task.class_names)[places], folds.std().to_numpy()[rows, places]
    return means.assign(prediction=named, spread=spread, order=order, failure=None).reset_index()


def predict(folder: Path, scoring: Scoring, new: Inputs) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Returns the scores, and a ranking model's by hour. An embryo that cannot be scored has only a status."""
    cropper, by_hour, task = cropper_of(folder, scoring), None, None
    if scoring.smoothing:
        predictions, reasons = _score_rounds(folder, scoring.smoothing, scoring.adjustment, new, cropper)
        by_hour = _over_folds(predictions).drop(columns=["sample", "failure", "order"])
        predictions = latest(predictions, scoring.smoothing.test_hours)
    else:
        predictions, reasons, task = _score_task(folder, new, cropper)
    averaged = _classes_over_folds(predictions, task) if task and task.names_its_answer else _over_folds(predictions)
    scores = new.embryos[["cycle"]].reset_index().merge(averaged, how="left", on="embryo")
    reason = scores["failure"].astype("str").fillna(scores["embryo"].map(reasons).astype("str")).fillna(NO_FRAME)
    scores["status"] = reason.where(scores["prediction"].isna(), OK)
    columns = ["embryo", "status", "prediction", "spread", *(name for name in scores if name.startswith(PROBABILITY))]
    if scores["hours"].notna().any():
        columns.append("hours")
    if scores["sample"].fillna("").any():
        moment = pd.to_numeric(scores["sample"].str.extract(r"(\d+)$", expand=False))
        scores = scores.assign(moment=moment).sort_values(["embryo", "moment"], kind="stable", ignore_index=True)
        columns.insert(1, "sample")
    elif scores["cycle"].notna().any() and not (task and task.family == "unordered"):
        lower_first = bool(task and task.lower_is_better)
        scores["rank"] = scores.groupby("cycle")["order"].rank("min", ascending=lower_first).astype("Int64")
        scores["first"] = "lowest" if lower_first else "highest"
        columns += ["cycle", "rank", "first"]
    return scores[columns], by_hour
