"""Loading the parts of an exported model, whichever way it was made."""

import json
from pathlib import Path

from embryoflow.components.crop.cropper import Cropper
from embryoflow.components.finetune.auto.model import AutoModel
from embryoflow.components.finetune.finished import FinishedNetwork
from embryoflow.pipelines.inference.bundle import Scoring
from embryoflow.shared.models.segmenter import Segmenter
from embryoflow.shared.models.weights import AUTO, DESCRIPTION, TENSORS
from embryoflow.shared.storage.store import Store


def cropper_of(folder: Path, scoring: Scoring) -> Cropper:
    return Cropper(Segmenter.load(folder / "segmenter" / TENSORS), scoring.cropping, Store("/"))


def load_task_model(folder: Path) -> AutoModel | FinishedNetwork:
    is_auto = json.loads((folder / DESCRIPTION).read_bytes())["model"]["backbone"] == AUTO
    return AutoModel.load(folder) if is_auto else FinishedNetwork.load(folder)
