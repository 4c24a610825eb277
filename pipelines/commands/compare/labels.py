"""A short name for each input, which gives away no more of its path than tells it from the others."""

import os
from collections.abc import Sequence
from pathlib import Path

from embryoflow.shared.errors import EmbryoflowError, some


def _pieces(path: Path) -> list[str]:
    """Lists every run of a path's names: the shorter first, and of one length the later first."""
    names = path.parts[1:]
    return [
        "/".join(names[start : start + length])
        for length in range(1, len(names) + 1)
        for start in range(len(names) - length, -1, -1)
    ]


def _name(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _label(path: Path, others: Sequence[Path]) -> str:
    if _name(path) not in map(_name, others):
        return _name(path)
    taken = {piece for other in others for piece in (_name(other), *_pieces(other))}
    return next((piece for piece in _pieces(path) if piece not in taken), path.name)


def labels_of(paths: Sequence[Path]) -> list[str]:
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]  # a link keeps the name that it was given by
    labels = [_label(path, [*whole[:place], *whole[place + 1 :]]) for place, path in enumerate(whole)]
    if len(set(labels)) < len(labels):
        raise EmbryoflowError(f"No part of their paths tells {some(paths)} apart. Rename one.")
    return labels
