"""split: each patient's one part, which every step that learns honours."""

import hashlib
from typing import Annotated

from pydantic import Field

from embryoflow.shared.data.sheets import read_file
from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Component
from embryoflow.shared.storage.store import Store


class SplitSettings(Settings):
    test: Annotated[float, Field(ge=0, lt=1)] = 0.25
    folds: Annotated[int, Field(ge=2, le=20)] = 4
    seed: int = 0
    file: str | None = None  # columns `embryo` and `part`, in place of the hash


def _fingerprint(settings: SplitSettings, store: Store) -> str:
    return hashlib.sha256(read_file(store, settings.file)).hexdigest() if settings.file else ""


COMPONENT = Component(SplitSettings, revision=2, fingerprint=_fingerprint)
