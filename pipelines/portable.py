"""What an exported model needs, besides its weights, to score embryos far from the run that made it."""

from pathlib import Path
from typing import Any

from embryoflow.components.smooth.spec import SmoothSettings
from embryoflow.pipelines.graph import Node
from embryoflow.pipelines.runs import Run
from embryoflow.shared.artifact import FORMAT, Record
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Cropping

SCORING = "scoring.json"
CONVENTIONS = ("layout", "pattern", "encoding", "columns", "start_hours", "interval_minutes")


class Scoring(Record):
    format: int = FORMAT
    cropping: Cropping
    smoothing: SmoothSettings | None  # of a ranking model
    conventions: list[dict[str, Any]]  # how each source named its files and columns; no path and no patient


def scoring_of(run: Run, node: Node) -> Scoring:
    return Scoring(
        cropping=Cropping(**run.plan.recipe.get("crop", {})),
        smoothing=SmoothSettings(**node.settings) if node.component == "smooth" else None,
        conventions=[
            {key: source[key] for key in CONVENTIONS if key in source} for source in run.plan.recipe["sources"]
        ],
    )


def read_scoring(folder: Path) -> Scoring:
    if not (folder / SCORING).is_file():
        raise EmbryoflowError(f"{folder} is not an exported model: it has no {SCORING}. They are in models/TASK/MODEL.")
    return Scoring.model_validate_json((folder / SCORING).read_bytes())
