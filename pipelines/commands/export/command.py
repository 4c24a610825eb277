"""Writes an export, with no ID or path in the files that are meant to be shared."""

import io
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pandas as pd

from embryoflow.components.segment.spec import SegmentSettings
from embryoflow.pipelines.commands import outputs
from embryoflow.pipelines.commands.export import ERRORS_PAGE
from embryoflow.pipelines.commands.export.errors.page import errors_page
from embryoflow.pipelines.commands.export.model_card import model_card
from embryoflow.pipelines.commands.export.models import TrainedModel, trained_models
from embryoflow.pipelines.commands.export.shards import of_all_shards
from embryoflow.pipelines.engine.runs import Run
from embryoflow.pipelines.engine.secret import own_key
from embryoflow.pipelines.inference.bundle import SCORING, scoring_of
from embryoflow.shared.data.csv_text import as_csv
from embryoflow.shared.data.text import without_paths
from embryoflow.shared.frames.video import AT
from embryoflow.shared.imaging import OK
from embryoflow.shared.models.weights import CARD, CONFIG, DESCRIPTION
from embryoflow.shared.patients import copies, seen
from embryoflow.shared.patients.fingerprints import SEEN_FILE, patients_seen
from embryoflow.shared.patients.identity import group_names
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.storage.artifact import Artifact

RESULTS = ("report", "metrics", "comparisons", "predictions", "curves", "tasks")
BEST = "best"  # among the models of a rounds table


def _copy(artifact: Artifact, folder: Path) -> None:
    """Copies an output's files into a folder, without the output's own folder name."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in artifact.names:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            (target := folder / (name.partition("/")[2] or name)).parent.mkdir(exist_ok=True)
            shutil.copyfile(artifact.fetch(Path(scratch), name), target)


def _folder_of(export: Path, task: str, model: str) -> Path:
    return export / "models" / task / model.replace(" ", "-")


def _export_model(run: Run, model: TrainedModel, export: Path, metrics: pd.DataFrame) -> None:
    folder = _folder_of(export, model.task, model.name)
    _copy(run.artifact((model.trainer,), "model"), folder)
    _copy(run.artifact(("segment",), "segmenter"), folder / "segmenter")
    (folder / SCORING).write_text(scoring_of(run, model.smoother, folder).model_dump_json(indent=2), "utf-8")
    (folder / CARD).write_text(model_card(run, model, metrics), "utf-8")
    if model.smoother:
        (tables := export / "rounds" / model.task).mkdir(parents=True, exist_ok=True)
        for output in ("teacher", "theta"):
            table = run.artifact((model.smoother,), output).table()
            (tables / f"{folder.name}-{output}.csv").write_text(as_csv(table), "utf-8")


def _left_out(run: Run) -> pd.DataFrame:
    """Lists what ingest did not use, and the frames that have no crop."""
    found = [run.artifact(("ingest",), "left_out").table()]
    parts = zip(
        of_all_shards(run, "crop", "boxes").parts(), run.artifact(("ingest",), "frames").parts(["path"]), strict=True
    )
    for boxes, files in parts:
        refused = boxes.join(files)[boxes["status"] != OK]
        in_video = refused["embryo"] + ", frame " + refused["moment"].astype("str")
        item = refused["path"].mask(refused["path"].str.contains(AT), in_video)
        found.append(pd.DataFrame({"subject": "frames", "reason": refused["status"], "item": item}))
    return pd.concat(found)


def _make_anonymous(run: Run, folder: Path) -> None:
    """Takes the paths out of the weights' settings, and the IDs out of their lists of patients."""
    for path in (*folder.rglob(DESCRIPTION), *folder.rglob(CONFIG)):
        path.write_text(json.dumps(without_paths(json.loads(path.read_bytes())), indent=2), "utf-8")
    lists = {path: patients_seen(path.parent) for path in folder.rglob(SEEN_FILE)}
    if not any(lists.values()):
        return
    split = run.artifact(("split",), "split").table()
    training = split[may_learn_from(split["part"])].merge(run.artifact(("ingest",), "embryos").table())
    frames = copies.usable(of_all_shards(run, "crop", "boxes"), [])
    frames = copies.sample(frames[frames["embryo"].isin(training["embryo"])], seen.MAX_PICTURES)
    pictures, key = copies.read_sketches(of_all_shards(run, "normalize", "sketches"), frames), own_key()
    exported = cache(lambda entries: json.dumps(seen.for_export(list(entries), training, pictures, key)))
    for path, entries in lists.items():
        path.write_text(exported(tuple(entries)), "utf-8")


def _write(run: Run, folder: Path) -> None:
    for output in RESULTS:
        _copy(run.artifact(("evaluate",), output), folder)
    if (figures := run.artifact(("evaluate",), "figures")).files:
        _copy(figures, folder / "figures")
    if run.artifact(("evaluate",), "leading").files:  # a run of an earlier release has none
        (folder / ERRORS_PAGE).write_text(errors_page(run), "utf-8")
    split = run.artifact(("split",), "split").table()
    split = split[["embryo", "patient", "part"]].assign(group=group_names(split))
    (folder / "split.csv").write_text(as_csv(split), "utf-8")
    (folder / "left_out.csv").write_text(as_csv(_left_out(run)), "utf-8")
    metrics = pd.read_csv(
        io.BytesIO(run.artifact(("evaluate",), "metrics").read()), dtype={"task": "str", "model": "str"}
    )
    if run.node("segment").settings_as(SegmentSettings).method != "shipped":
        _copy(run.artifact(("segment",), "segmenter"), folder / "segmenter")
    list(run.store.each(lambda model: _export_model(run, model, folder, metrics), trained_models(run)))
    chosen = run.artifact(("evaluate",), "chosen")
    for task, name in json.loads(chosen.read()).items() if chosen.files else ():
        shutil.copytree(_folder_of(folder, task, name), _folder_of(folder, task, BEST))
    for step in (node.name for node in run.plan.nodes if node.component == "pretrain"):
        for output, name in (("encoder", "timm"), ("huggingface", "huggingface")):
            if (weights := run.artifact((step,), output)).files:
                _copy(weights, folder / "encoders" / step.removeprefix("pretrain-") / name)


def export_run(run: Run, folder: Path) -> Path:
    """Replaces an earlier export, and refuses to replace any other file. Returns the report's path."""
    run.artifact(("evaluate",), "report")  # a run that has none leaves no empty folder
    with outputs.replacing(folder, "export") as staged:
        _write(run, staged)
        _make_anonymous(run, staged)
    return folder / "report.html"
