"""Weights from outside a run, as inputs of its steps: where their files are, and what those hold."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from embryoflow.shared.errors import Problems
from embryoflow.shared.models import weights
from embryoflow.shared.patients.fingerprints import SEEN_FILE
from embryoflow.shared.storage.artifact import Artifact, File, Record, checksum, digest
from embryoflow.shared.storage.store import Store

FOLDER = "weights"  # in the store


class StartingWeights(Record):
    licence: str | None
    location: str | None = None  # a folder on this machine, or in the store; format 1 noted only the second
    files: dict[str, File] = {}  # format 1 did not list them

    @property
    def is_stored(self) -> bool:
        return bool(self.location and self.location.startswith(f"{FOLDER}/"))

    def artifact(self, store: Store) -> Artifact:
        return Artifact(store, {name: (f"{self.location}/{name}", file) for name, file in self.files.items()})

    def in_store(self, store: Store) -> "StartingWeights":
        """Copies the files to where containers and pods can read them. Equal weights are stored once."""
        if self.is_stored:
            return self
        location = f"{FOLDER}/{digest([file.sha256 for file in self.files.values()])[:32]}"
        sizes = {entry.name: entry.size for entry in store.list(location)}
        for name, file in self.files.items():
            if sizes.get(name) != file.size:
                store.copy_in(Path(f"{self.location}/{name}"), f"{location}/{name}")
        return self.model_copy(update={"location": location})

    def with_files(self, store: Store) -> "StartingWeights":
        """Lists the files of a stored copy, if its plan did not."""
        if self.files:
            return self
        with tempfile.TemporaryDirectory() as scratch:
            names = [entry.name for entry in store.list(str(self.location))]
            paths = [store.fetch(f"{self.location}/{name}", Path(scratch, name)) for name in names]
            return self.model_copy(update={"files": _describe(paths)})


def _describe(paths: Iterable[Path]) -> dict[str, File]:
    return {path.name: File(size=path.stat().st_size, sha256=checksum(path)) for path in sorted(paths) if path.exists()}


def find_weights(names: Iterable[str], problems: Problems) -> dict[str, StartingWeights]:
    """Finds or downloads each set of weights. One that cannot be had adds a problem instead."""
    found = {}
    for name in names:
        with problems.gather():
            folder = weights.find(name)
            files = _describe(folder / file for file in (weights.CONFIG, weights.TENSORS, SEEN_FILE))
            found[name] = StartingWeights(licence=weights.licence(folder), location=str(folder.absolute()), files=files)
    return found
