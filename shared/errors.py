"""The one kind of error that users see without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class EmbryoflowError(Exception):
    """Something that the user can put right. Each problem names its cause and, where there is one, the remedy."""

    @property
    def problems(self) -> list[str]:
        return [str(problem) for problem in self.args]

    def __str__(self) -> str:
        return "\n".join(self.problems)


class StepFailed(EmbryoflowError):
    """Finished steps are kept, so the same command goes on from this one."""


class Detached(EmbryoflowError):
    """The command has lost sight of a run that goes on elsewhere."""


class Damaged(EmbryoflowError):
    """A file that embryoflow wrote no longer holds what was written."""


class Problems(list[str]):
    """Gathers problems, so that the user hears of them all at once."""

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except EmbryoflowError as error:
            self.extend(error.problems)

    def raise_any(self) -> None:
        if self:
            raise EmbryoflowError(*dict.fromkeys(self))


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that names the nearest known word, or else lists them."""
    names = list(known)
    nearest = get_close_matches(word, names, n=1)
    return f'Did you mean "{nearest[0]}"?' if nearest else f"Known: {some(names, 30) or 'none'}."


def some(names: Iterable[object], limit: int = 5) -> str:
    """Lists the first few names, and how many more there are."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more
