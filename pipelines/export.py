"""A finished run's result files and models, in a folder."""

import io
import shutil
import tempfile
from pathlib import Path

import pandas as pd

from embryoflow.pipelines.cards import model_card
from embryoflow.pipelines.graph import Node
from embryoflow.pipelines.portable import SCORING, scoring_of
from embryoflow.pipelines.runs import Run
from embryoflow.shared.artifact import Artifact
from embryoflow.shared.csv_text import as_csv
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.weights import CARD

MARK = ".embryoflow-export"  # lists what the last export wrote, which is all that the next may replace
RESULTS = ("report", "metrics", "comparisons", "predictions", "curves")


def _copy(artifact: Artifact, folder: Path) -> None:
    """Without the output's own folder name."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in artifact.names:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            shutil.copyfile(artifact.fetch(Path(scratch), name), folder / name.rpartition("/")[2])


def _export_model(run: Run, node: Node, folder: Path, metrics: pd.DataFrame) -> None:
    """Of a finetune step, or of a smooth step with the rank step before it."""
    trainer = node if node.component == "finetune" else run.node(node.inputs["scores"].steps[0])
    folder = folder / "models" / node.settings["task_name"] / node.settings["model_name"].replace(" ", "-")
    _copy(run.artifact((trainer.name,), "model"), folder)
    _copy(run.artifact(("segment",), "segmenter"), folder / "segmenter")
    (folder / SCORING).write_text(scoring_of(run, node).model_dump_json(indent=2), "utf-8")
    if node.component == "smooth":
        for output in ("teacher", "theta"):
            tables = folder.parents[2] / "rounds" / folder.parent.name
            tables.mkdir(parents=True, exist_ok=True)
            (tables / f"{folder.name}-{output}.csv").write_text(
                as_csv(run.artifact((node.name,), output).table()), "utf-8"
            )
    (folder / CARD).write_text(model_card(run, node, trainer, metrics), "utf-8")


def _write(run: Run, folder: Path) -> None:
    for output in RESULTS:
        _copy(run.artifact(("evaluate",), output), folder)
    split = run.artifact(("split",), "split").table(["embryo", "patient", "part"])
    (folder / "split.csv").write_text(as_csv(split), "utf-8")
    (folder / "left_out.csv").write_text(as_csv(run.artifact(("ingest",), "left_out").table()), "utf-8")
    metrics = pd.read_csv(
        io.BytesIO(run.artifact(("evaluate",), "metrics").read()), dtype={"task": "str", "model": "str"}
    )
    if run.node("segment").settings["method"] != "shipped":
        _copy(run.artifact(("segment",), "segmenter"), folder / "segmenter")
    scorers = [node for node in run.plan.nodes if node.component in ("finetune", "smooth")]
    list(run.store.each(lambda node: _export_model(run, node, folder, metrics), scorers))
    for step in (node.name for node in run.plan.nodes if node.component == "pretrain"):
        for output, name in (("encoder", "timm"), ("huggingface", "huggingface")):
            if (weights := run.artifact((step,), output)).files:
                _copy(weights, folder / "encoders" / step.removeprefix("pretrain-") / name)


def export_run(run: Run, folder: Path) -> Path:
    """Replaces an earlier export, and refuses to replace any other file. Returns the report's path."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        _write(run, staged := Path(temporary))
        names = sorted(path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file())
        earlier = set((folder / MARK).read_text().splitlines()) if (folder / MARK).exists() else set()
        if foreign := [name for name in names if name not in earlier and (folder / name).exists()]:
            raise EmbryoflowError(
                f"{folder / foreign[0]} is not from an earlier export. Export run {run.id} to another folder."
            )
        (folder / MARK).write_text("\n".join(sorted(earlier | set(names))))
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(folder / name)
    for path in [path for path in folder.rglob("*") if path.relative_to(folder).as_posix() in earlier - set(names)]:
        path.unlink()
    (folder / MARK).write_text("\n".join(names))
    return folder / "report.html"
