"""Progress as data. Long loops log it, and whoever runs them decides where it goes."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from embryoflow.shared.storage.artifact import Record

LOGGER = logging.getLogger("embryoflow.progress")
SLOWEST = 15  # seconds between reports, once the work has lasted some minutes


class Progress(Record):
    label: str
    done: int = 0
    total: int = 0  # none while the work waits to begin
    unit: str = ""
    rate: float = 0  # units a second
    note: str = ""

    def __str__(self) -> str:
        if not self.total:
            return f"{self.label}: {self.note}"
        left = timedelta(seconds=round((self.total - self.done) / self.rate))
        line = f"{self.label}: {self.done:,}/{self.total:,} {self.unit}, {self.rate:,.1f} a second, {left} left"
        return f"{line}, {self.note}" if self.note else line


class ProgressBar:
    """Counts finished work. It first reports after two seconds, and less often the longer it has run."""

    def __init__(self, label: str, total: int, unit: str, done: int = 0) -> None:
        self.label, self.total, self.unit, self.note = label, total, unit, ""
        self.done = self.done_before = done
        self.started, self.due = time.monotonic(), 2.0

    def update(self, count: int = 1) -> None:
        self.done += count
        elapsed = time.monotonic() - self.started
        if count and elapsed >= self.due:
            self.due = elapsed + min(1 + elapsed / 30, SLOWEST)
            rate = (self.done - self.done_before) / elapsed
            LOGGER.debug(
                Progress(label=self.label, done=self.done, total=self.total, unit=self.unit, rate=rate, note=self.note)
            )

    def over[Item](self, items: Iterable[Item], size: Callable[[Item], int] = lambda item: 1) -> Iterator[Item]:
        """Yields the items, and counts each once the caller is done with it."""
        for item in items:
            yield item
            self.update(size(item))


@contextmanager
def progress_sent_to(listener: Callable[[Progress], None]) -> Iterator[None]:
    """Calls the listener with each report that is made within the block."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            assert isinstance(record.msg, Progress)
            listener(record.msg)

    LOGGER.setLevel(logging.DEBUG)
    LOGGER.propagate = False
    LOGGER.addHandler(handler := Handler())
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
