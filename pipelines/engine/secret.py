"""The user's secret key, with which exports hash the IDs of the patients that their weights have seen."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import typer

from embryoflow.shared.errors import Damaged
from embryoflow.shared.patients.fingerprints import patients_seen_by
from embryoflow.shared.storage.artifact import Artifact


def key_path() -> Path:
    return Path(typer.get_app_dir("embryoflow")) / "key"


def find_key() -> str | None:
    with suppress(FileNotFoundError, PermissionError):
        if not re.fullmatch(rb"[0-9a-f]{64}", key := key_path().read_bytes().strip()):
            raise Damaged(f"{key_path()} is damaged. Restore it, or delete it to have a new key made.")
        return key.decode()
    return None


def key_for(starts: Iterable[Artifact]) -> str | None:
    """Returns the key if any of these starting weights holds IDs that it might open."""
    entries = [entry for weights in starts for entry in patients_seen_by(weights)]
    return find_key() if any(entry.startswith("id:") for entry in entries) else None


def own_key() -> str:
    """Returns the key, which is made on first use. Where it cannot be kept, it is one that no one will have again."""
    key = secrets.token_hex(32)
    if not find_key():
        with suppress(OSError):
            key_path().parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=key_path().parent) as file:
                print(key, file=file, flush=True)
                os.link(file.name, key_path())  # of two first exports, one wins
    return find_key() or key
