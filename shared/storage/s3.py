"""The store's files behind an S3 endpoint."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import certifi
from minio import Minio
from minio.error import MinioException, S3Error
from tenacity import retry, retry_if_exception, stop_after_attempt
from urllib3 import PoolManager, Retry, Timeout
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.parallel import in_threads
from embryoflow.shared.storage.common import CA_FILE, CREDENTIALS, REQUESTS, S3, SESSION_TOKEN, Entry

RETRIES = 16  # which wait a little over a minute in all

# The client retries a request until the answer begins, but not an answer that breaks off.
_again_if_broken = retry(
    retry=retry_if_exception(lambda error: isinstance(error.__cause__, ProtocolError | ReadTimeoutError)),
    stop=stop_after_attempt(4),
    reraise=True,
)


class S3Backend:
    def __init__(self, endpoint: str | None, retries: int = RETRIES) -> None:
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
                retries=Retry(
                    retries,
                    backoff_factor=0.2,
                    backoff_max=6,
                    status_forcelist=[500, 502, 503, 504],
                    respect_retry_after_header=False,  # MinIO asks for a minute whenever it is starting
                ),
            ),
        )

    @contextmanager
    def _at(self, url: str) -> Iterator[tuple[str, str]]:
        """Splits a URL into bucket and key, and gives the client's errors the form of a disk's."""
        bucket, _, key = url.removeprefix(S3).partition("/")
        try:
            yield bucket, key
        except S3Error as error:
            if error.code == "NoSuchKey":
                raise FileNotFoundError(2, "No such object", url) from error
            raise EmbryoflowError(f"{self.endpoint} refused {url}: {error.message} ({error.code}).") from error
        except (HTTPError, MinioException) as error:
            raise EmbryoflowError(f"The S3 server {self.endpoint} did not answer for {url}: {error}") from error

    @_again_if_broken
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

    @_again_if_broken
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
    def __init__(self, bucket: S3Backend, url: str, size: int) -> None:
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
