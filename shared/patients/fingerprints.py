"""The list that weights carry of the patients whom they were trained on."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from embryoflow.shared.errors import Damaged
from embryoflow.shared.patients.identity import spelling

if TYPE_CHECKING:
    pass


SEEN_FILE = "patients.json"


def fingerprint(patient: str) -> str:
    return hashlib.sha256(f"embryoflow patient:{spelling(patient)}".encode()).hexdigest()[:20]


def seen_file(patients: Iterable[str], inherited: Iterable[str] = ()) -> str:
    """What weights carry to say whom they were trained on, their starting weights' patients included."""
    return json.dumps(sorted({*map(fingerprint, patients), *inherited}))


def patients_seen(folder: Path | None) -> list[str]:
    """Returns the list of whom the weights were trained on, if embryoflow trained them."""
    if not (folder and (folder / SEEN_FILE).exists()):
        return []
    try:
        return TypeAdapter(list[str]).validate_json((folder / SEEN_FILE).read_bytes())
    except ValidationError as error:
        raise Damaged(f"{folder / SEEN_FILE} is damaged. Export or copy those weights again.") from error
