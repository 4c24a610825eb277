"""An exported model's answers for new frames, by the same code that made the run's own predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from embryoflow.components.crop.cropper import Cropper
from embryoflow.components.finetune.batches import frames_of
from embryoflow.components.finetune.model import TaskModel
from embryoflow.components.finetune.search import usual_batch
from embryoflow.components.rank import model
from embryoflow.components.smooth.integrate import moving_average
from embryoflow.components.smooth.spec import SmoothSettings
from embryoflow.pipelines.inference.bundle import Scoring
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.imaging import OK
from embryoflow.shared.models.segmenter import Segmenter
from embryoflow.shared.models.weights import AGE, TENSORS
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.progress import progress
from embryoflow.shared.storage.store import Store
from embryoflow.shared.tasks.frames import central_frames, hours_asked, task_frames, with_planes
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.features import as_images

NO_FRAME = "no frame at the hours asked"
NOT_A_STILL = "several frames, but the model is of stills"


class Footage:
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
        done = []
        with progress("crop", len(frames), "frames") as bar:
            for batch in cropper.crop(frames):
                done += batch
                bar.update(len(batch))
        self.crops = frames[tables.POSITION.names].join(pd.DataFrame(done).set_index("row"))
        self.central = central_frames([self.crops.drop(columns="jpeg")], planes=True)

    def images(self, frames: np.ndarray) -> torch.Tensor:
        return as_images(self.crops["jpeg"][frames.ravel()].tolist()).unflatten(0, frames.shape)

    def failures(self) -> pd.Series:
        """By embryo, what was wrong with its first frame that could not be used."""
        return self.crops[self.crops["status"] != OK].groupby("embryo")["status"].first()

    def failed_stacks(self) -> pd.DataFrame:
        """Returns a sample for each moment that has no usable central plane, with its `failure`."""
        stacks = self.crops.sort_values("focal", key=abs, kind="stable").drop_duplicates(["embryo", "moment"])
        failed = stacks[stacks["status"] != OK]
        return failed[["embryo", "hours"]].assign(sample=failed["moment"].astype("str"), failure=failed["status"])


@torch.no_grad()
def _task_answers(
    learner: TaskModel, folds: list[torch.nn.Module], samples: pd.DataFrame, footage: Footage
) -> np.ndarray:
    """(folds, samples, answers)."""
    task, frames, found = learner.description.task, frames_of(samples, learner.description.model.view), []
    for rows in in_batches(np.arange(len(samples)), usual_batch(task)):
        inputs = learner.frozen(footage.images(frames[rows]))
        ages = torch.tensor(samples["age"].to_numpy(np.float32)[rows], device=device())
        answers = torch.stack([learner.answer(model(inputs, ages)) for model in folds])
        if task.kind == "witnessing":
            answers = (answers[:, :, 0] * answers[:, :, 1]).sum(dim=-1)
        elif task.kind == "components":
            answers = (answers > 0.5).sum(dim=(3, 4))
        found.append(answers.reshape(len(folds), len(rows), -1).cpu().numpy())
    return np.concatenate(found, axis=1)


def _score_task(
    folder: Path, frames: pd.DataFrame, embryos: pd.DataFrame, cropper: Cropper
) -> tuple[pd.DataFrame, pd.Series, bool]:
    """Each fold's answers, why other embryos have none, and whether lower is better."""
    learner, folds = TaskModel.load(folder)
    task, model = learner.description.task, learner.description.model
    asked, each_frame = hours_asked(task), task.kind in ("stage", "components")
    span = None if asked is None or each_frame else (asked.min() - task.tolerance, asked.max() + task.tolerance)
    footage = Footage(frames, span, cropper)
    reasons, samples = footage.failures(), footage.central
    unscored = [footage.failed_stacks()] if each_frame else []
    if each_frame:
        samples = samples.assign(
            frames=samples["frame"].to_numpy()[:, None].tolist(), sample=samples["moment"].astype("str")
        )
    else:
        filmed = samples["embryo"].duplicated(keep=False) & (asked is None)
        reasons = pd.Series(NOT_A_STILL, samples["embryo"][filmed].unique()).combine_first(reasons)
        samples = task_frames(task, samples[~filmed], "this model").assign(sample="")
    samples = (with_planes(samples) if model.view == "planes" else samples).join(embryos["age"], on="embryo")
    if task.age or model.backbone == AGE:
        reasons = pd.Series("no age in the sheet", embryos.index[embryos["age"].isna()]).combine_first(reasons)
        samples = samples.dropna(subset="age")
    answered = [samples.head(0).assign(prediction=np.nan), *unscored]
    for answers in _task_answers(learner, folds, samples, footage) if len(samples) else ():
        labels = [f"{name} " for name in task.masks] if task.kind == "components" else [""]
        answered += [
            samples.assign(sample=label + samples["sample"], prediction=column)
            for label, column in zip(labels, answers.T, strict=True)
        ]
    return pd.concat(answered), reasons, task.better == "lower"


def _score_rounds(
    folder: Path, smoothing: SmoothSettings, frames: pd.DataFrame, cropper: Cropper
) -> tuple[pd.DataFrame, pd.Series]:
    """Each fold's integrated score at every frame."""
    description, backbone, rankers = model.load(folder)
    footage = Footage(frames, smoothing.hours, cropper)
    central = footage.central.sort_values("hours", ignore_index=True)
    heads = model.head_of(central["hours"].to_numpy(), description.ranking)
    scores = np.full((len(rankers), len(central)), np.nan)
    for rows in in_batches(np.arange(len(central)), 32):
        frozen = backbone.frozen(footage.images(central["frame"].to_numpy()[rows, None]))
        scores[:, rows] = [ranker.score(frozen, heads[rows]) for ranker in rankers]
    scored = pd.concat(central.assign(fold=fold, score=score) for fold, score in enumerate(scores))
    untaught = pd.Series("no frame of these hours was trained on", scored["embryo"][scored["score"].isna()].unique())
    integrated = moving_average(scored.dropna(subset="score"), smoothing.alpha)
    return integrated.rename(columns={"score": "prediction"}).assign(sample=""), untaught.combine_first(
        footage.failures()
    )


def _over_folds(answers: pd.DataFrame) -> pd.DataFrame:
    answers = answers.reindex(columns=["embryo", "sample", "hours", "failure", "prediction"])
    grouped = answers.groupby(["embryo", "sample", "hours", "failure"], dropna=False, sort=False)["prediction"]
    return grouped.agg(prediction="mean", spread="std").reset_index()


def score_frames(
    folder: Path, scoring: Scoring, frames: pd.DataFrame, embryos: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The scores, and a ranking model's by hour. An embryo that cannot be scored has a status, and no number."""
    cropper = Cropper(Segmenter.load(folder / "segmenter" / TENSORS), scoring.cropping, Store("/"))
    by_hour, lower_first = None, False
    if scoring.smoothing:
        answers, reasons = _score_rounds(folder, scoring.smoothing, frames, cropper)
        by_hour = _over_folds(answers).drop(columns=["sample", "failure"])
        answers = answers[answers["hours"] <= scoring.smoothing.test_hours].drop_duplicates(
            ["fold", "embryo"], keep="last"
        )
    else:
        answers, reasons, lower_first = _score_task(folder, frames, embryos, cropper)
    scores = embryos[["cycle"]].reset_index().merge(_over_folds(answers), how="left", on="embryo")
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
