"""The store's files behind an S3 endpoint."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

from minio import Minio
from minio.credentials import Credentials, Provider
from minio.error import MinioException, S3Error
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential
from urllib3 import PoolManager, ProxyManager, Retry, Timeout
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError

from embryoflow.shared.certificates import trusted_authorities
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.parallel import in_threads
from embryoflow.shared.storage.common import REQUESTS, S3, Entry, S3Access
from embryoflow.shared.storage.credentials import Keys, find_keys

RETRIES = 16  # which wait a little over a minute in all


class UploadFailed(MinioException):
    """The server answered 200 to the end of a multipart upload, and then sent an error."""


def _is_transient(error: BaseException) -> bool:
    cause = error.__cause__
    if isinstance(cause, S3Error):  # an upload is also unknown once a request whose answer was lost has ended it
        return cause.code in ("RequestTimeout", "NoSuchUpload")
    return isinstance(cause, ProtocolError | ReadTimeoutError | ParseError | UploadFailed)


# The client retries a request until an answer other than 5xx begins. This retries what goes wrong after that.
_retried = retry(
    retry=retry_if_exception(_is_transient), stop=stop_after_attempt(5), wait=wait_exponential(0.1), reraise=True
)


class _KeyProvider(Provider):
    def __init__(self, current: Callable[[], Keys]) -> None:
        self.current = current

    def retrieve(self) -> Credentials:
        return Credentials(*self.current())


class S3Backend:
    def __init__(self, endpoint: str | None, access: S3Access, retries: int = RETRIES) -> None:
        if endpoint is None:
            raise EmbryoflowError('An s3:// location needs its server: set endpoint = "https://..." in the site.')
        self.endpoint, self.access, address = endpoint, access, urlsplit(endpoint)
        pool = partial(ProxyManager, access.proxy) if access.proxy else PoolManager
        connections = pool(
            maxsize=2 * REQUESTS,
            timeout=Timeout(connect=10, read=300),
            ca_certs=trusted_authorities(),
            retries=Retry(
                retries,
                allowed_methods=None,  # POST too, which begins and ends a multipart upload
                backoff_factor=0.2,
                backoff_max=6,
                status_forcelist=[500, 502, 503, 504],
                respect_retry_after_header=False,  # MinIO asks for a minute whenever it is starting
            ),
        )
        self.client: Minio = Minio(
            address.netloc,
            credentials=_KeyProvider(find_keys(access, endpoint)),
            region=access.region,
            secure=address.scheme == "https",
            http_client=connections,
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
        except (HTTPError, MinioException, ParseError) as error:
            raise EmbryoflowError(f"The S3 server {self.endpoint} did not answer for {url}: {error}") from error

    @_retried
    def read(self, url: str, offset: int = 0, length: int = 0) -> bytes:
        with self._at(url) as (bucket, key), self.client.get_object(bucket, key, offset, length) as response:
            return response.read()

    def open(self, url: str, size: int) -> Any:
        return _RangedFile(self, url, size)

    @_retried
    def _upload(self, file: BinaryIO, url: str) -> None:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        with self._at(url) as (bucket, key):
            if not self.client.put_object(bucket, key, file, size, metadata=dict(self.access.upload_headers)).etag:
                raise UploadFailed("it took the upload's parts, and failed to join them")

    def write(self, url: str, data: bytes) -> None:
        self._upload(io.BytesIO(data), url)

    def copy_in(self, source: Path, url: str) -> None:
        with source.open("rb") as file:
            self._upload(file, url)

    def move_in(self, source: Path, url: str) -> None:
        self.copy_in(source, url)
        source.unlink()

    @_retried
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
