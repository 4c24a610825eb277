"""Writing a command's results where the user asks. They replace its own earlier ones, and nothing else."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.disk import MARK, read_mark
from embryoflow.shared.storage.store import Store

PARTIAL = ".partial-"


def _files(folder: Path) -> set[str]:
    return {entry.name for entry in Store("/").list(str(folder.resolve()))}


def refuse_foreign(folder: Path, command: str, names: set[str]) -> None:
    for name in sorted(names - read_mark(folder / f"{MARK}{command}")):
        if (folder / name).exists():
            raise EmbryoflowError(f"{folder / name} is not from an earlier {command}. Choose another folder.")


@contextmanager
def replacing(folder: Path, command: str) -> Iterator[Path]:
    """Yields a folder to write in. Its files then take the place of those that the command last wrote in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    mark = folder / f"{MARK}{command}"
    for leftover in folder.glob(f"{PARTIAL}*/"):  # of a command that was killed
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as temporary:
        yield (staged := Path(temporary))
        names, earlier = _files(staged), read_mark(mark)
        refuse_foreign(folder, command, names)
        mark.write_text("\n".join(sorted(earlier | names)), "utf-8", "surrogateescape")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(folder / name)
    for name in (earlier - names) & _files(folder) if earlier - names else ():
        (folder / name).unlink()
        with suppress(OSError):  # up to the first folder that is not empty
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    mark.write_text("\n".join(sorted(names)), "utf-8", "surrogateescape")


def is_ours(path: Path, *beginnings: str) -> bool:
    """Tells whether a file begins as those that we write there do."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(100).startswith(tuple(beginning.encode() for beginning in beginnings))
    return False


def refuse_foreign_file(path: Path, what: str, *beginnings: str) -> None:
    if path.is_file() and path.stat().st_size and not is_ours(path, *beginnings):
        raise EmbryoflowError(f"{path} is there already, and does not hold {what}. Choose another file.")
