"""The store's files on a disk."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.common import NOT_DATA, Entry

MARK = ".embryoflow-"  # begins the name of the file in which a command lists the results that it wrote


def read_mark(mark: Path) -> set[str]:
    return set(mark.read_text("utf-8", "surrogateescape").split("\n")) - {""} if mark.exists() else set()


class DiskBackend:
    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
            return file.read()

    def open(self, path: str, size: int) -> BinaryIO:
        return Path(path).open("rb")

    @contextmanager
    def _replacing(self, path: str) -> Iterator[Path]:
        partial = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def write(self, path: str, data: bytes) -> None:
        with self._replacing(path) as partial, partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def copy_in(self, source: Path, path: str) -> None:
        with self._replacing(path) as partial:
            shutil.copyfile(source, partial)

    def move_in(self, source: Path, path: str) -> None:
        with self._replacing(path) as partial:
            partial.touch()
            shutil.copymode(partial, source)  # as the umask says: safetensors writes for its owner alone
            shutil.move(source, partial)

    def fetch(self, path: str, copy: Path) -> Path:
        return Path(path)

    def list(
        self,
        folder: str,
        prefix: str = "",
        above: frozenset[str] = frozenset(),
        store: str | None = None,
        ours: frozenset[str] = frozenset(),
    ) -> Iterator[Entry]:
        """Lists every file; or with `store`, the real path of one, only what could be a user's data."""
        real = os.path.realpath(folder)
        if real in above or not Path(folder).is_dir():  # links are followed, but not round a loop
            return
        try:
            entries = [*os.scandir(folder)]
        except PermissionError as error:
            raise EmbryoflowError(f"The folder {folder} may not be read. Allow that, or move it away.") from error
        if prefix and real == store:
            return
        for mark in (entry for entry in entries if store and entry.name.startswith(MARK) and entry.is_file()):
            ours |= {prefix + name for name in read_mark(Path(mark.path))}
        for entry in entries:
            if store and (NOT_DATA.match(entry.name) or prefix + entry.name in ours):
                continue
            if entry.is_dir():
                yield from self.list(entry.path, f"{prefix}{entry.name}/", above | {real}, store, ours)
                continue
            with suppress(FileNotFoundError):  # renamed since it was listed
                status = entry.stat(follow_symlinks=entry.is_file())
                # Renaming a file, or copying one over it, can leave its size and modification time as they were.
                stamp = f"{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
                yield Entry(prefix + entry.name, status.st_size, stamp)

    def folders(self, folder: str) -> Iterator[str]:
        return (path.name for path in Path(folder).glob("*/"))

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
