"""The certificate authorities to trust: the public ones, and the user's own."""

import os
import tempfile
from functools import cache
from pathlib import Path
from typing import IO

import certifi

from embryoflow.shared.errors import EmbryoflowError

CA_FILE = "SSL_CERT_FILE"


@cache
def _with_public_ones(private: bytes) -> IO[bytes]:
    """Returns a file that lasts as long as this process."""
    bundle = tempfile.NamedTemporaryFile(prefix="embryoflow-", suffix=".pem")  # noqa: SIM115
    bundle.write(private + b"\n" + certifi.contents().encode())
    bundle.flush()
    Path(bundle.name).chmod(0o644)  # a container's user may be another
    return bundle


def trusted_authorities() -> str:
    """Returns the file that holds them all, and points SSL_CERT_FILE at it, since libraries trust that file alone."""
    if not os.environ.get(CA_FILE):
        return certifi.where()
    try:
        stated = Path(os.environ[CA_FILE]).read_bytes()
    except OSError as error:
        raise EmbryoflowError(f"{CA_FILE} names {error.filename}, which cannot be read: {error.strerror}.") from error
    if certifi.contents().encode() not in stated:
        os.environ[CA_FILE] = _with_public_ones(stated).name
    return os.environ[CA_FILE]
