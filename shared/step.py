"""The step contract: what a component declares, and what it is handed when it runs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pandas as pd
import pyarrow as pa

from embryoflow.shared.data.tables import write_parquet
from embryoflow.shared.data.text import strip_prefix
from embryoflow.shared.settings import Resources, Settings
from embryoflow.shared.storage.artifact import Artifact, File, Manifest, checksum
from embryoflow.shared.storage.store import Store

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Component[S: Settings]:
    """A stage. Raise `revision` whenever the same settings and inputs would give other outputs."""

    settings: type[S]
    image: Literal["light", "torch"] = "light"
    revision: int = 1
    fingerprint: Callable[[S, Store], str] | None = None  # a digest of what it reads from outside the store
    distributed: bool = False  # it runs on every rank of a torchrun job
    guards: bool = False  # it reads `Step.secret`
    referenced: bool = False  # later steps' tables hold the locations of its files, which must stay as long as those


@dataclass
class Step[S: Settings]:
    """One attempt at a step. What it writes stays invisible until the manifest is published."""

    name: str
    settings: S
    inputs: dict[str, Artifact]
    store: Store
    folder: str
    checkpoints: str  # shared by every attempt with the same key, and removed when one finishes
    scratch: Path
    resources: Resources = field(default_factory=Resources)
    earlier: Callable[[], dict[str, Manifest]] = dict  # the run's finished steps, for provenance alone
    secret: str | None = None  # the key that opens the IDs which reused weights have seen
    run: str = ""  # its name, for provenance alone
    counts: Counter[str] = field(default_factory=Counter)
    files: dict[str, File] = field(default_factory=dict)

    @contextmanager
    def output(self, name: str) -> Iterator[Path]:
        """Yields a local path to write to; the file then moves into the store."""
        path = self.scratch / "outputs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
        self.files[name] = File(size=path.stat().st_size, sha256=checksum(path))
        self.store.move_in(path, f"{self.folder}/{name}")

    def write(self, name: str, data: bytes | str) -> None:
        with self.output(name) as path:
            path.write_bytes(data.encode() if isinstance(data, str) else data)

    def write_table(self, name: str, table: pd.DataFrame, schema: pa.Schema, group: int | None = None) -> None:
        with self.output(f"{name}.parquet") as path:
            write_parquet(table, schema, path, group)

    def write_weights(self, name: str, state: "Mapping[str, Tensor]") -> None:
        from safetensors.torch import save_file

        with self.output(name) as path:
            save_file({key: value.cpu().contiguous() for key, value in state.items()}, path)

    def write_folder(self, name: str, folder: Path) -> None:
        for path in sorted(folder.iterdir()):
            with self.output(f"{name}/{path.name}") as target:
                path.rename(target)

    def local_folder(self, alias: str) -> Path | None:
        """Fetches an optional input that is a folder, such as starting weights."""
        return self.inputs[alias].folder(self.scratch) if alias in self.inputs else None

    def named(self, prefix: str) -> dict[str, Artifact]:
        """Returns the inputs called `prefix/NAME`, by NAME."""
        return strip_prefix(f"{prefix}/", self.inputs)


class Sharded(Settings):
    """A step that takes every `shards`-th part of a table."""

    shard: int = 0
    shards: int = 1

    def share(self, table: Artifact) -> list[str]:
        return table.names[self.shard :: self.shards]
