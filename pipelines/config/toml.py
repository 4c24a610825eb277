"""Reading a TOML file into settings, with overrides from the command line and errors in the user's words."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from embryoflow.components.toy.spec import TOY
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Settings
from embryoflow.shared.storage.common import S3


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise EmbryoflowError(f"{path} cannot be read: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise EmbryoflowError(f"{path} is not TOML in UTF-8: {error}.") from error


def override(data: dict[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Applies each KEY=VALUE. The value is TOML, or else plain text; `sources.0` is the first source."""
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        malformed = EmbryoflowError(f'"{assignment}" sets nothing. Write --set KEY=VALUE, such as split.seed=1.')
        if not equals:
            raise malformed
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        *path, last = key.strip().split(".")
        table: Any = data
        try:
            for name in path:
                table = table[int(name)] if isinstance(table, list) else table.setdefault(name, {})
            table[last] = value
        except (AttributeError, IndexError, TypeError, ValueError):
            raise malformed from None
    return data


def validate[S: Settings](kind: type[S], data: dict[str, Any], name: str) -> S:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for fault in error.errors():
            if fault["type"] == "too_short" and len(fault["input"]) >= fault["ctx"]["min_length"]:
                continue  # pydantic counts only the valid items, and the others have faults of their own
            where = ".".join(str(part) for part in fault["loc"] if not any(mark in str(part) for mark in "[-"))
            message = fault["msg"].removeprefix("Value error, ").replace("Field required", "This key is missing")
            unfit_to_show = isinstance(fault["input"], dict) or "@" in str(fault["input"])  # may hold a password
            found = "" if unfit_to_show else f" (found {fault['input']!r})"
            problems.setdefault(where, f"{name}{where and ', '}{where}: {message.rstrip('.')}{found}")
        raise EmbryoflowError(*problems.values()) from error


def resolve_path(path: str, folder: Path) -> str:
    return path if path.startswith((S3, TOY)) else str((folder / Path(path).expanduser()).resolve())


def stated(**values: Any) -> dict[str, Any]:
    """Keeps the options that were given."""
    return {key: value for key, value in values.items() if value not in (None, (), [])}


def as_toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
