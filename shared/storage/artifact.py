"""A finished step's manifest, and reading the files that it lists."""

import hashlib
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict, ValidationError

from embryoflow.shared.errors import Damaged, EmbryoflowError
from embryoflow.shared.storage.store import Store

FORMAT = 1


class Record(BaseModel):
    """Something that embryoflow writes and reads back."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def read(cls, store: Store, location: str) -> Self:
        try:
            record = cls.model_validate_json(store.read(location))
        except ValidationError as error:
            raise Damaged(f"{store.locate(location)} is damaged: {error.errors()[0]['msg']}.") from error
        if getattr(record, "format", FORMAT) > FORMAT:
            raise EmbryoflowError(f"{store.locate(location)} was written by a later embryoflow. Upgrade to read it.")
        return record


class File(Record):
    size: int
    sha256: str


class Manifest(Record):
    """Written after all of a step's files; nothing else makes them visible."""

    format: int = FORMAT
    component: str
    key: str
    folder: str
    files: dict[str, File]
    counts: dict[str, int]
    started: datetime
    seconds: float
    peak_bytes: int  # of the memory of its process
    versions: dict[str, str]
    device: str | None = None  # an earlier release did not note it

    def output(self, name: str) -> dict[str, tuple[str, File]]:
        """Lists an output's files. It is one file, named without its suffix, or a folder of them."""
        return {
            path: (f"{self.folder}/{path}", file)
            for path, file in self.files.items()
            if path.partition("/")[0].partition(".")[0] == name
        }


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Artifact:
    """One output of a step, or of all the shards of one."""

    store: Store
    files: dict[str, tuple[str, File]]

    @classmethod
    def of(cls, store: Store, manifests: Sequence[Manifest], output: str) -> "Artifact":
        files = {name: file for manifest in manifests for name, file in manifest.output(output).items()}
        return cls(store, dict(sorted(files.items())))

    @property
    def digest(self) -> str:
        return digest({name: file.sha256 for name, (_, file) in self.files.items()})

    @property
    def names(self) -> list[str]:
        return list(self.files)

    @property
    def location(self) -> str:
        """The location in the store of an output that is one step's folder."""
        name = self.names[0]
        return self.files[name][0].removesuffix(name) + name.partition("/")[0]

    def _entry(self, name: str | None) -> tuple[str, File]:
        return self.files[name or self.names[0]]

    def _verify(self, name: str | None, found: str) -> None:
        location, file = self._entry(name)
        if found != file.sha256 and location.startswith("/"):
            raise EmbryoflowError(f"{location} has changed since the run began. Use `embryoflow run`.")
        if found != file.sha256:
            raise EmbryoflowError(
                f"{self.store.locate(location)} is damaged: its checksum is not the one in its manifest. "
                "Delete it and run again, and its step will be redone."
            )

    def read(self, name: str | None = None) -> bytes:
        data = self.store.read(self._entry(name)[0])
        self._verify(name, hashlib.sha256(data).hexdigest())
        return data

    def fetch(self, scratch: Path, name: str | None = None) -> Path:
        """Returns a local path of one file. Files of one folder come to lie side by side."""
        location, _ = self._entry(name)
        path = self.store.fetch(location, scratch / "inputs" / location)
        self._verify(name, checksum(path))
        return path

    def fetch_all(self, scratch: Path) -> list[Path]:
        return list(self.store.each(lambda name: self.fetch(scratch, name), self.files))

    def folder(self, scratch: Path) -> Path:
        """Returns a local path of an output that is a flat folder."""
        return self.fetch_all(scratch)[0].parent

    def part(self, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return pq.ParquetFile(io.BytesIO(self.read(name))).read(columns).to_pandas()

    def parts(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        return self.store.each(lambda name: self.part(name, columns), self.files)

    def table(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return pd.concat(self.parts(columns), ignore_index=True)

    def table_or_empty(self, schema: pa.Schema) -> pd.DataFrame:
        """Reads a table that a step of an earlier release did not write."""
        return self.table() if self.files else schema.empty_table().to_pandas()
