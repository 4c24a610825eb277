"""The user's secret key, with which exports hash the IDs of the patients that their weights have seen."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import typer


def key_path() -> Path:
    return Path(typer.get_app_dir("embryoflow")) / "key"


def find_key() -> str | None:
    with suppress(FileNotFoundError, PermissionError):
        return key_path().read_text().strip()
    return None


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
