"""The list that weights carry of the patients whom they were trained on."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from embryoflow.shared.errors import Damaged
from embryoflow.shared.patients.identity import spelling
from embryoflow.shared.storage.artifact import Artifact

SEEN_FILE = "patients.json"


def fingerprint(patient: str) -> str:
    return hashlib.sha256(f"embryoflow patient:{spelling(patient)}".encode()).hexdigest()[:20]


def seen_file(patients: Iterable[str], inherited: Iterable[str] = ()) -> str:
    """Writes what weights carry to say whom they were trained on, their starting weights' patients included."""
    return json.dumps(sorted({*map(fingerprint, patients), *inherited}))


def _parse(data: bytes, where: object) -> list[str]:
    try:
        return TypeAdapter(list[str]).validate_json(data)
    except ValidationError as error:
        raise Damaged(f"{where} is damaged. Export or copy those weights again.") from error


def patients_seen(folder: Path | None) -> list[str]:
    """Returns the list of whom the weights were trained on, if embryoflow trained them."""
    if not (folder and (folder / SEEN_FILE).exists()):
        return []
    return _parse((folder / SEEN_FILE).read_bytes(), folder / SEEN_FILE)


def patients_seen_by(weights: Artifact) -> list[str]:
    """Returns the same list of a step's input, without fetching the weights themselves."""
    for name, (location, _) in weights.files.items():
        if Path(name).name == SEEN_FILE:
            return _parse(weights.read(name), weights.store.locate(location))
    return []
