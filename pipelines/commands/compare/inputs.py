"""What `compare` reads: files of predictions, and the folders that `export` writes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

import pandas as pd

from embryoflow.components.evaluate.predictions_file import read_parquet, read_predictions
from embryoflow.components.evaluate.spec import ROUNDS, EvaluateSettings, ReportedTask
from embryoflow.pipelines.commands.compare.labels import labels_of
from embryoflow.shared.data import tables
from embryoflow.shared.data.tables import subgroup_columns
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.evaluation.baselines import AGE_ALONE, COVARIATES_ALONE
from embryoflow.shared.models.weights import AGE, DESCRIPTION
from embryoflow.shared.tasks.kinds import parse_task

PREDICTIONS, CURVES, TASKS = "predictions.parquet", "curves.parquet", "tasks.json"
SYNTHETIC = b"These embryos are synthetic"  # in the report of a release that wrote no tasks.json


@dataclass(frozen=True)
class Input:
    label: str
    predictions: pd.DataFrame
    curves: pd.DataFrame | None = None
    cards: dict[str, ReportedTask] = field(default_factory=dict)  # of the tasks that it describes
    synthetic: bool = False


def _cards_of_models(folder: Path) -> dict[str, ReportedTask]:
    """Describes an earlier release's tasks by what their exported models say."""
    cards: dict[str, ReportedTask] = {}
    for path in sorted(folder.glob(f"models/*/*/{DESCRIPTION}")):
        name, description = path.parent.parent.name, json.loads(path.read_bytes())
        if description.get("task"):
            task = parse_task(description["task"])
            blind = cards[name].without_picture if name in cards else ()
            if description["model"]["backbone"] == AGE:
                blind += (path.parent.name,)
            cards[name] = ReportedTask(
                kind=task.kind, stages=task.class_names, covariates=task.covariate_names, without_picture=blind
            )
    return cards


def _cards_of_rounds(predictions: pd.DataFrame, curves: pd.DataFrame) -> dict[str, ReportedTask]:
    """Describes an earlier release's rounds. A score that has no curve came from the sheet."""
    cards = {}
    for name, own in curves.groupby("task"):
        models = predictions["model"][predictions["task"] == name].unique()
        known = {*own["model"].unique(), AGE_ALONE, COVARIATES_ALONE}
        cards[name] = ReportedTask(kind=ROUNDS, outside=tuple(it for it in models if it not in known))
    return cards


def _read_folder(folder: Path, label: str) -> Input:
    predictions, curves = read_predictions(folder / PREDICTIONS, exported=True), None
    if (folder / CURVES).exists():
        curves = read_parquet(folder / CURVES).reindex(columns=tables.PREDICTIONS.names)
    try:
        if (folder / TASKS).exists():
            settings = EvaluateSettings.model_validate_json((folder / TASKS).read_bytes())
            return Input(label, predictions, curves, settings.tasks, settings.synthetic)
        cards = _cards_of_models(folder) | ({} if curves is None else _cards_of_rounds(predictions, curves))
    except (ValueError, KeyError) as error:
        raise EmbryoflowError(
            f"{folder} describes its tasks in a way that is damaged, or of a later embryoflow. "
            f"Export the run again, or upgrade.\n{error}"
        ) from error
    report = folder / "report.html"
    return Input(label, predictions, curves, cards, report.exists() and SYNTHETIC in report.read_bytes())


def _read(path: Path, label: str, encoding: str) -> Input:
    return _read_folder(path, label) if path.is_dir() else Input(label, read_predictions(path, encoding))


def _file_of(path: Path) -> Path:
    if not path.exists():
        raise EmbryoflowError(f"There is no file or folder {path}.")
    if path.is_dir() and not (path / PREDICTIONS).exists():
        raise EmbryoflowError(f"{path} has no {PREDICTIONS}. Give a folder that `embryoflow export` or `-o` wrote.")
    return path / PREDICTIONS if path.is_dir() else path


def read_inputs(paths: Sequence[Path], encoding: str) -> list[Input]:
    """Reads each input. A subgroup column is called as the first input to have it calls it."""
    if not paths:
        raise EmbryoflowError("Give a file of predictions or a folder of results.")
    for (first, one), (second, other) in combinations([(path, _file_of(path)) for path in paths], 2):
        if one.samefile(other):
            raise EmbryoflowError(f"{first} and {second} are the same predictions. Give each once.")
    inputs: list[Input] = []
    titles: dict[str, str] = {}
    for path, label in zip(paths, labels_of(paths), strict=True):
        try:
            read = _read(path, label, encoding)
        except EmbryoflowError as error:
            if len(paths) == 1:
                raise
            raise EmbryoflowError(*(f"{label}: {problem}" for problem in error.problems)) from error
        renamed = {name: titles.setdefault(plain(name), name) for name in subgroup_columns(read.predictions)}
        inputs.append(replace(read, predictions=read.predictions.rename(columns=renamed)))
    return inputs
