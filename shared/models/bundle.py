"""A finished model's folder: its configuration, the trunk that its folds share, and each fold's own weights."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torch import nn

from embryoflow.shared.models.backbone import Backbone, saved_state
from embryoflow.shared.models.encoders import read_tensors
from embryoflow.shared.models.weights import DESCRIPTION, TRUNK
from embryoflow.shared.patients.fingerprints import SEEN_FILE, patients_seen_by, seen_file
from embryoflow.shared.step import Step
from embryoflow.shared.storage.artifact import Record


def write_description(step: Step[Any], config: Record, backbone: Backbone | None, folder: str = "model") -> None:
    step.write(f"{folder}/{DESCRIPTION}", config.model_dump_json(indent=2))
    if backbone:
        step.write_weights(f"{folder}/{TRUNK}", saved_state(backbone.trunk))


def write_shared_files(step: Step[Any], config: Record, backbone: Backbone | None, patients: Iterable[str]) -> None:
    """Writes all of the output `model` but its folds. `patients` are those that it learned from."""
    inherited = patients_seen_by(step.inputs["encoder"]) if "encoder" in step.inputs else []
    step.write(f"model/{SEEN_FILE}", seen_file(patients, inherited))
    write_description(step, config, backbone)


def write_fold(step: Step[Any], fold: int, network: nn.Module, folder: str = "model") -> None:
    step.write_weights(f"{folder}/fold{fold}.safetensors", saved_state(network))


def load_folds[Network: nn.Module](folder: Path, count: int, build: Callable[[], Network]) -> list[Network]:
    """Returns the fold models, ready for inference."""
    folds = [build().eval() for _ in range(count)]
    for fold, network in enumerate(folds):
        network.load_state_dict(read_tensors(folder / f"fold{fold}.safetensors"))
    return folds
