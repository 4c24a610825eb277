"""Files on a disk or behind an S3 endpoint, through one small interface."""

import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import urlsplit

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.progress import Item, Result, cores, in_threads

S3 = "s3://"
CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
SESSION_TOKEN, CA_FILE = "AWS_SESSION_TOKEN", "SSL_CERT_FILE"
RETRIES = 16  # which wait a little over a minute in all
REQUESTS = 32  # under way at once, so that waiting for one answer holds nothing up


class Entry(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    stamp: str  # changes when the content does: a modification time or an ETag


@dataclass(frozen=True)
class Store:
    """A location is a key under `root`, an absolute path, or an s3:// URL. Every write is atomic."""

    root: str
    endpoint: str | None = None

    def locate(self, location: str) -> str:
        return location if location.startswith((S3, "/")) else f"{self.root}/{location}"

    def _find(self, location: str) -> tuple["_Disk | _Bucket", str]:
        located = self.locate(location)
        return (self._bucket if located.startswith(S3) else _Disk()), located

    @cached_property
    def _bucket(self) -> "_Bucket":
        return _Bucket(self.endpoint, RETRIES)

    def require_reachable(self) -> None:
        """With little patience, so that a wrong address, key or bucket is named at once."""
        if self.root.startswith(S3):
            next(_Bucket(self.endpoint, retries=3).folders(self.root), None)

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

    def stamp(self, folder: str) -> str:
        """A digest of the names, sizes and stamps below a folder, in any order and in constant memory."""
        entries = (f"{name}\0{size}\0{stamp}".encode(errors="replace") for name, size, stamp in self.list(folder))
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

    def list(self, folder: str, prefix: str = "", above: frozenset[str] = frozenset()) -> Iterator[Entry]:
        real = os.path.realpath(folder)
        if real in above or not Path(folder).is_dir():  # links are followed, but not round a loop
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    yield from self.list(entry.path, f"{prefix}{entry.name}/", above | {real})
                else:
                    with suppress(FileNotFoundError):  # renamed since it was listed, or a dangling link
                        status = entry.stat(follow_symlinks=entry.is_file())
                        yield Entry(prefix + entry.name, status.st_size, str(status.st_mtime_ns))

    def folders(self, folder: str) -> Iterator[str]:
        return (path.name for path in Path(folder).glob("*/"))

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)


class _Bucket:
    def __init__(self, endpoint: str | None, retries: int) -> None:
        import certifi
        from minio import Minio
        from urllib3 import PoolManager, Retry, Timeout

        if endpoint is None:
            raise EmbryoflowError('An s3:// location needs its server: set endpoint = "https://..." in the site.')
        if not all(name in os.environ for name in CREDENTIALS):
            raise EmbryoflowError(f"Set {' and '.join(CREDENTIALS)} in the environment to use {endpoint}.")
        address = urlsplit(endpoint)
        access, secret = (os.environ[name] for name in CREDENTIALS)
        self.endpoint = endpoint
        self.client: Minio = Minio(
            address.netloc,
            access_key=access,
            secret_key=secret,
            session_token=os.environ.get(SESSION_TOKEN),
            secure=address.scheme == "https",
            http_client=PoolManager(
                maxsize=2 * REQUESTS,
                timeout=Timeout(connect=10, read=300),
                ca_certs=os.environ.get(CA_FILE) or certifi.where(),
                retries=Retry(retries, backoff_factor=0.2, backoff_max=6, status_forcelist=[500, 502, 503, 504]),
            ),
        )

    @contextmanager
    def _at(self, url: str) -> Iterator[tuple[str, str]]:
        """Splits a URL into bucket and key, and gives the client's errors the form of a disk's."""
        from minio.error import MinioException, S3Error
        from urllib3.exceptions import HTTPError

        bucket, _, key = url.removeprefix(S3).partition("/")
        try:
            yield bucket, key
        except S3Error as error:
            if error.code == "NoSuchKey":
                raise FileNotFoundError(2, "No such object", url) from error
            raise EmbryoflowError(f"{self.endpoint} refused {url}: {error.message} ({error.code}).") from error
        except (HTTPError, MinioException) as error:
            raise EmbryoflowError(f"The S3 server {self.endpoint} did not answer for {url}: {error}") from error

    def read(self, url: str, offset: int = 0, length: int = 0) -> bytes:
        with self._at(url) as (bucket, key), self.client.get_object(bucket, key, offset, length) as response:
            return response.read()

    def open(self, url: str, size: int) -> Any:
        return _RangedFile(self, url, size)

    def write(self, url: str, data: bytes) -> None:
        with self._at(url) as (bucket, key):
            self.client.put_object(bucket, key, io.BytesIO(data), len(data))

    def copy_in(self, source: Path, url: str) -> None:
        with self._at(url) as (bucket, key):
            self.client.fput_object(bucket, key, str(source))

    def move_in(self, source: Path, url: str) -> None:
        self.copy_in(source, url)
        source.unlink()

    def fetch(self, url: str, copy: Path) -> Path:
        with self._at(url) as (bucket, key):
            self.client.fget_object(bucket, key, str(copy))
        return copy

    def _objects(self, folder: str, recursive: bool) -> Iterator[Entry]:
        with self._at(folder + "/") as (bucket, prefix):
            for found in self.client.list_objects(bucket, prefix, recursive):
                yield Entry(str(found.object_name).removeprefix(prefix), found.size or 0, found.etag or "")

    def list(self, folder: str) -> Iterator[Entry]:
        return (entry for entry in self._objects(folder, True) if entry.name and not entry.name.endswith("/"))

    def folders(self, folder: str) -> Iterator[str]:
        return (entry.name[:-1] for entry in self._objects(folder, False) if entry.name.endswith("/"))

    def delete(self, url: str) -> None:
        with self._at(url) as (bucket, key):
            self.client.remove_object(bucket, key)

    def remove(self, folder: str) -> None:
        list(in_threads(self.delete, [f"{folder}/{entry.name}" for entry in self.list(folder)], REQUESTS))


class _RangedFile(io.RawIOBase):
    def __init__(self, bucket: _Bucket, url: str, size: int) -> None:
        self.bucket, self.url, self.size, self.position = bucket, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def read(self, size: int = -1) -> bytes:
        left = self.size - self.position
        length = left if size < 0 else min(size, left)
        data = self.bucket.read(self.url, self.position, length) if length > 0 else b""
        self.position += len(data)
        return data
