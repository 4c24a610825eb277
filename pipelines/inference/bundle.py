"""What an exported model needs, besides its weights, to score embryos far from the run that made it."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from embryoflow.components.crop.spec import CropSettings
from embryoflow.components.ingest.spec import CONVENTIONS, IngestSettings
from embryoflow.components.smooth.adjustment import Adjustment
from embryoflow.components.smooth.spec import SmoothSettings
from embryoflow.pipelines.engine.runs import Run
from embryoflow.pipelines.graph import project
from embryoflow.shared.errors import Damaged, EmbryoflowError
from embryoflow.shared.linear.covariates import OOCYTE_AGE
from embryoflow.shared.models.weights import AGE, DESCRIPTION
from embryoflow.shared.settings import Cropping
from embryoflow.shared.storage.artifact import FORMAT, Record, checksum
from embryoflow.shared.storage.store import Store
from embryoflow.shared.tasks.kinds import parse_task

SCORING = "scoring.json"


class Scoring(Record):
    format: int = FORMAT
    cropping: Cropping
    smoothing: SmoothSettings | None  # of a ranking model
    adjustment: Adjustment | None = None  # of one that has covariates
    conventions: list[dict[str, Any]]  # how each source named its files and columns; no path and no patient
    checksums: dict[str, str] = {}  # of the weights' files


def scoring_of(run: Run, smoother: str | None, folder: Path) -> Scoring:
    """Describes the model whose weights are in `folder`. A ranking model has a smooth step."""
    smoothing = run.node(smoother).settings_as(SmoothSettings) if smoother else None
    if smoother and smoothing and smoothing.alpha is None:
        smoothing = SmoothSettings.model_validate_json(run.artifact((smoother,), "smoothing").read())
    adjustment = (
        run.artifact((smoother,), "adjustment").read() if smoother and smoothing and smoothing.covariates else None
    )
    settled = run.artifact(("ingest",), "conventions")
    sources = run.node("ingest").settings_as(IngestSettings).sources  # format 1 settled nothing beyond these
    as_written = [source.model_dump(mode="json", include=set(CONVENTIONS), exclude_defaults=True) for source in sources]
    crop = next(node for node in run.plan.nodes if node.component == "crop")
    return Scoring(
        cropping=project(Cropping, crop.settings_as(CropSettings)),
        smoothing=smoothing,
        adjustment=Adjustment.model_validate_json(adjustment) if adjustment else None,
        conventions=json.loads(settled.read()) if settled.files else as_written,
        checksums={
            path.relative_to(folder).as_posix(): checksum(path) for path in sorted(folder.rglob("*.safetensors"))
        },
    )


def read_scoring(folder: Path) -> Scoring:
    """Reads a model's settings, and makes sure that its files are whole."""
    if not (folder / SCORING).is_file():
        raise EmbryoflowError(f"{folder} is not an exported model: it has no {SCORING}. They are in models/TASK/MODEL.")
    scoring = Scoring.read(Store("/"), str(folder.resolve() / SCORING))
    for path in (folder / DESCRIPTION, *folder.rglob("*.safetensors"), *(folder / name for name in scoring.checksums)):
        if not _is_whole(path):
            raise Damaged(f"{path} is missing or damaged. Copy or export the model again.")
    for name, expected in scoring.checksums.items():
        if checksum(folder / name) != expected:
            raise Damaged(f"{folder / name} is not the file that was exported. Copy or export the model again.")
    return scoring


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            return any(key in json.loads(path.read_bytes()) for key in ("architecture", "encoders"))
        with safe_open(path, "numpy"):
            return True
    except (FileNotFoundError, ValueError, TypeError, SafetensorError):
        return False


def covariate_names(folder: Path, scoring: Scoring) -> tuple[str, ...]:
    """Returns what the model must be told of each embryo, without loading it."""
    if scoring.smoothing:
        return scoring.smoothing.covariates
    description = json.loads((folder / DESCRIPTION).read_bytes())
    return (OOCYTE_AGE,) if description["model"]["backbone"] == AGE else parse_task(description["task"]).covariate_names
