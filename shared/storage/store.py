"""Files on a disk or behind an S3 endpoint, through one small interface."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from embryoflow.shared.parallel import cores, in_threads
from embryoflow.shared.storage.common import NOT_DATA, REQUESTS, S3, Entry, S3Access
from embryoflow.shared.storage.disk import DiskBackend

if TYPE_CHECKING:
    from embryoflow.shared.storage.s3 import S3Backend


@dataclass(frozen=True)
class Store:
    """A location is a key under `root`, an absolute path, or an s3:// URL. Every write is atomic."""

    root: str
    endpoint: str | None = None
    access: S3Access = field(default_factory=S3Access)

    def locate(self, location: str) -> str:
        return location if location.startswith((S3, "/")) else f"{self.root}/{location}"

    def _find(self, location: str) -> tuple["DiskBackend | S3Backend", str]:
        located = self.locate(location)
        return (self._bucket if located.startswith(S3) else DiskBackend()), located

    @cached_property
    def _bucket(self) -> "S3Backend":
        from embryoflow.shared.storage.s3 import S3Backend

        return S3Backend(self.endpoint, self.access)

    def require_reachable(self) -> None:
        """Asks the store with little patience, so that a wrong address, key or bucket is named at once."""
        if self.root.startswith(S3):
            from embryoflow.shared.storage.s3 import S3Backend

            next(S3Backend(self.endpoint, self.access, retries=3).folders(self.root), None)

    def each[Item, Result](self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Maps work that reads or writes files: on every core, and with a server on more threads than that."""
        return in_threads(work, items, max(cores(), REQUESTS if self.endpoint else 1))

    def read(self, location: str) -> bytes:
        backend, located = self._find(location)
        return backend.read(located)

    def open(self, location: str, size: int) -> BinaryIO:
        """Opens a seekable file that fetches only what is read."""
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
        """Returns a path at which the file can be read: its own if it is on a disk, else `copy`."""
        backend, located = self._find(location)
        return backend.fetch(located, copy)

    def list(self, folder: str) -> Iterator[Entry]:
        """Lists every file below the folder, in no set order; none if there is no such folder."""
        backend, located = self._find(folder)
        return backend.list(located.rstrip("/"))

    def list_data(self, folder: str) -> Iterator[Entry]:
        """Lists a user's folder, without system files, this store, or results that were written below it."""
        located = self.locate(folder).rstrip("/")
        if located.startswith(S3):
            own = f"{self.root}/".removeprefix(f"{located}/") or S3  # no name begins so, unless the store lies below
            return (it for it in self.list(located) if not (NOT_DATA.search(it.name) or it.name.startswith(own)))
        return DiskBackend().list(located, store=os.path.realpath(self.root))

    def stamp(self, folder: str) -> str:
        """Returns a digest of the names, sizes and stamps in a user's folder, in any order and in constant memory."""
        entries = (f"{name}\0{size}\0{stamp}".encode(errors="replace") for name, size, stamp in self.list_data(folder))
        return hex(sum(int.from_bytes(hashlib.blake2s(entry).digest()) for entry in entries))

    def folders(self, folder: str) -> Iterator[str]:
        """Lists the names of the folders directly inside one."""
        backend, located = self._find(folder)
        return backend.folders(located.rstrip("/"))

    def delete(self, location: str) -> None:
        """Deletes a file, if it is there."""
        backend, located = self._find(location)
        backend.delete(located)

    def remove(self, folder: str) -> None:
        backend, located = self._find(folder)
        backend.remove(located.rstrip("/"))
