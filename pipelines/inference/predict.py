"""An exported model's predictions for new frames, by the same code that made the run's own predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from embryoflow.components.crop.cropper import Cropper
from embryoflow.components.finetune.batches import BatchLoader
from embryoflow.components.finetune.model import TaskModel
from embryoflow.components.rank import model as ranking
from embryoflow.components.smooth.integrate import latest, moving_average
from embryoflow.components.smooth.spec import SmoothSettings
from embryoflow.pipelines.inference.bundle import Scoring
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames.planes import central_planes
from embryoflow.shared.imaging import OK
from embryoflow.shared.models.segmenter import Segmenter
from embryoflow.shared.models.weights import AGE, TENSORS
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.storage.store import Store
from embryoflow.shared.tasks.frames import central_frames, frame_samples, frames_at, with_planes
from embryoflow.shared.training.features import as_images

NO_FRAME = "no frame at the hours asked"
NOT_A_STILL = "several frames, but the model is of stills"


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


def _score_task(
    folder: Path, frames: pd.DataFrame, embryos: pd.DataFrame, cropper: Cropper
) -> tuple[pd.DataFrame, pd.Series, bool]:
    """Returns each fold's predictions, why other embryos have none, and whether lower is better."""
    model, folds = TaskModel.load(folder)
    task, network = model.task, model.config.model
    cropped = CroppedFrames(frames, task.timing.span if task.timing else None, cropper)
    reasons, samples, unscored = cropped.failures(), cropped.central, []
    if task.per_frame:
        samples, unscored = frame_samples(samples), [cropped.failed_stacks()]
    else:
        filmed = samples["embryo"].duplicated(keep=False) & (task.timing is None)
        reasons = pd.Series(NOT_A_STILL, samples["embryo"][filmed].unique()).combine_first(reasons)
        samples = frames_at(task.timing, samples[~filmed], "this model").assign(sample="")
    samples = (with_planes(samples) if network.view == "planes" else samples).join(embryos["age"], on="embryo")
    if task.uses_age or network.backbone == AGE:
        reasons = pd.Series("no age in the sheet", embryos.index[embryos["age"].isna()]).combine_first(reasons)
        samples = samples.dropna(subset="age")
    rows = [samples.head(0).assign(prediction=np.nan), *unscored]
    if len(samples):
        loader = BatchLoader(samples.assign(target=np.nan), model, cropped.images)
        rows += [task.predictions(samples, values) for values in loader.predict(folds, np.arange(len(samples)))]
    return pd.concat(rows), reasons, task.lower_is_better


def _score_rounds(
    folder: Path, smoothing: SmoothSettings, frames: pd.DataFrame, cropper: Cropper
) -> tuple[pd.DataFrame, pd.Series]:
    """Returns each fold's integrated score at every frame, and why other embryos have none."""
    settings, backbone, rankers = ranking.load_rankers(folder)
    cropped = CroppedFrames(frames, smoothing.hours, cropper)
    central = cropped.central.sort_values("hours", ignore_index=True)

    def frozen(rows: np.ndarray) -> torch.Tensor:
        return backbone.frozen(cropped.images(central["frame"].to_numpy()[rows, None]))

    heads = ranking.head_of(central["hours"].to_numpy(), settings)
    scores = ranking.score_frames(rankers, frozen, heads, np.arange(len(central)), batch=32)
    scored = pd.concat(central.assign(fold=fold, score=score) for fold, score in enumerate(scores))
    untrained = pd.Series("no frame of these hours was trained on", scored["embryo"][scored["score"].isna()].unique())
    integrated = moving_average(scored.dropna(subset="score"), smoothing.alpha).rename(columns={"score": "prediction"})
    return integrated.assign(sample=""), untrained.combine_first(cropped.failures())


def _over_folds(predictions: pd.DataFrame) -> pd.DataFrame:
    predictions = predictions.reindex(columns=["embryo", "sample", "hours", "failure", "prediction"])
    grouped = predictions.groupby(["embryo", "sample", "hours", "failure"], dropna=False, sort=False)["prediction"]
    return grouped.agg(prediction="mean", spread="std").reset_index()


def predict(
    folder: Path, scoring: Scoring, frames: pd.DataFrame, embryos: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Returns the scores, and a ranking model's by hour. An embryo that cannot be scored has only a status."""
    cropper = Cropper(Segmenter.load(folder / "segmenter" / TENSORS), scoring.cropping, Store("/"))
    by_hour, lower_first = None, False
    if scoring.smoothing:
        predictions, reasons = _score_rounds(folder, scoring.smoothing, frames, cropper)
        by_hour = _over_folds(predictions).drop(columns=["sample", "failure"])
        predictions = latest(predictions, scoring.smoothing.test_hours)
    else:
        predictions, reasons, lower_first = _score_task(folder, frames, embryos, cropper)
    scores = embryos[["cycle"]].reset_index().merge(_over_folds(predictions), how="left", on="embryo")
    reason = scores["failure"].astype("str").fillna(scores["embryo"].map(reasons).astype("str")).fillna(NO_FRAME)
    scores["status"] = reason.where(scores["prediction"].isna(), OK)
    columns = ["embryo", "status", "prediction", "spread"]
    if scores["hours"].notna().any():
        columns.append("hours")
    if scores["sample"].fillna("").any():
        moment = pd.to_numeric(scores["sample"].str.extract(r"(\d+)$", expand=False))
        scores = scores.assign(moment=moment).sort_values(["embryo", "moment"], kind="stable", ignore_index=True)
        columns.insert(1, "sample")
    elif scores["cycle"].notna().any():
        scores["rank"] = scores.groupby("cycle")["prediction"].rank("min", ascending=lower_first).astype("Int64")
        scores["first"] = "lowest" if lower_first else "highest"
        columns += ["cycle", "rank", "first"]
    return scores[columns], by_hour
