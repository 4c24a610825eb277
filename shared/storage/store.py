"""Files on a disk or behind an S3 endpoint, through one small interface."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.parallel import Item, Result, cores, in_threads

if TYPE_CHECKING:
    pass

S3 = "s3://"
CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
SESSION_TOKEN, CA_FILE = "AWS_SESSION_TOKEN", "SSL_CERT_FILE"
REQUESTS = 32  # under way at once, so that waiting for one answer holds nothing up

# Hidden files, and what operating systems and file servers keep beside the data.
NOT_DATA = re.compile(
    r"(?i)(?:^|/)(?:\.|~\$|(?:__MACOSX|@eaDir|[#@$]recycle(?:\.bin)?|[#@~]snapshot|lost\+found"
    r"|System Volume Information|Thumbs\.db|desktop\.ini)(?:/|$))"
)
MARK = ".embryoflow-"  # begins the name of the file in which a command lists the results that it wrote


def read_mark(mark: Path) -> set[str]:
    return set(mark.read_text("utf-8", "surrogateescape").split("\n")) - {""} if mark.exists() else set()


class Entry(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    stamp: str  # changes when the content does: an ETag, or a file's times and inode


@dataclass(frozen=True)
class Store:
    """A location is a key under `root`, an absolute path, or an s3:// URL. Every write is atomic."""

    root: str
    endpoint: str | None = None

    def locate(self, location: str) -> str:
        return location if location.startswith((S3, "/")) else f"{self.root}/{location}"

    def _find(self, location: str) -> tuple["_Disk | S3Backend", str]:
        located = self.locate(location)
        return (self._bucket if located.startswith(S3) else _Disk()), located

    @cached_property
    def _bucket(self) -> "S3Backend":
        from embryoflow.shared.storage.s3 import S3Backend

        return S3Backend(self.endpoint)

    def require_reachable(self) -> None:
        """With little patience, so that a wrong address, key or bucket is named at once."""
        if self.root.startswith(S3):
            from embryoflow.shared.storage.s3 import S3Backend

            next(S3Backend(self.endpoint, retries=3).folders(self.root), None)

    def each(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map` for work that reads or writes files: on every core, and with a server on more threads than that."""
        return in_threads(work, items, max(cores(), REQUESTS if self.endpoint else 1))

    def read(self, location: str) -> bytes:
        backend, located = self._find(location)
        return backend.read(located)

    def open(self, location: str, size: int) -> BinaryIO:
        """A seekable file that fetches only what is read."""
        backend, located = self._find(location)
        return backend.open(located, size)

    def write(self, location: str, data: bytes) -> None:
        backend, located = self._find(location)
        backend.write(located, data)

    def copy_in(self, path: Path, location: str) -> None:
        backend, located = self._find(location)
        backend.copy_in(path, located)

    def move_in(self, path: Path, location: str) -> None:
        backend, located = self._find(location)
        backend.move_in(path, located)

    def fetch(self, location: str, copy: Path) -> Path:
        """A path at which the file can be read: its own if it is on a disk, else `copy`."""
        backend, located = self._find(location)
        return backend.fetch(located, copy)

    def list(self, folder: str) -> Iterator[Entry]:
        """Every file below the folder, in no set order; none if there is no such folder."""
        backend, located = self._find(folder)
        return backend.list(located.rstrip("/"))

    def list_data(self, folder: str) -> Iterator[Entry]:
        """Lists a user's folder, without system files, this store, or results that were written below it."""
        located = self.locate(folder).rstrip("/")
        if located.startswith(S3):
            own = f"{self.root}/".removeprefix(f"{located}/") or S3  # no name begins so, unless the store lies below
            return (it for it in self.list(located) if not (NOT_DATA.search(it.name) or it.name.startswith(own)))
        return _Disk().list(located, store=os.path.realpath(self.root))

    def stamp(self, folder: str) -> str:
        """A digest of the names, sizes and stamps in a user's folder, in any order and in constant memory."""
        entries = (f"{name}\0{size}\0{stamp}".encode(errors="replace") for name, size, stamp in self.list_data(folder))
        return hex(sum(int.from_bytes(hashlib.blake2s(entry).digest()) for entry in entries))

    def folders(self, folder: str) -> Iterator[str]:
        """The names of the folders directly inside one."""
        backend, located = self._find(folder)
        return backend.folders(located.rstrip("/"))

    def delete(self, location: str) -> None:
        """A file, if it is there."""
        backend, located = self._find(location)
        backend.delete(located)

    def remove(self, folder: str) -> None:
        backend, located = self._find(folder)
        backend.remove(located.rstrip("/"))


class _Disk:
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
