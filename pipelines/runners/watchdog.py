"""Ties a step's process to the run that started it, so that none outlives the run however that ends."""

import fcntl
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

VARIABLE = "EMBRYOFLOW_WATCHDOG"


@contextmanager
def supervising(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the steps' environment, and holds a lock that they watch. The kernel drops it even on SIGKILL."""
    with (folder / "steps").open("w") as steps:
        try:
            with (folder / "run").open("w") as run:
                fcntl.flock(run, fcntl.LOCK_EX)
                yield os.environ | {VARIABLE: str(folder)}
        finally:
            fcntl.flock(steps, fcntl.LOCK_EX)  # waits until the last step has cleaned up


def _interrupt(*_: object) -> None:
    """Raises KeyboardInterrupt, unless in a clean-up, and again each second, since a library may swallow it."""
    signal.alarm(1)
    if sys.exception() is None:
        raise KeyboardInterrupt


def _stop_when_released(folder: str) -> None:
    fcntl.flock(os.open(f"{folder}/run", os.O_RDONLY), fcntl.LOCK_SH)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)  # nobody reads them now
    os.kill(os.getpid(), signal.SIGTERM)


def attach() -> None:
    """Makes SIGTERM and the end of the run interrupt this process as Ctrl-C does."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(stop, _interrupt)
    if folder := os.environ.get(VARIABLE):
        fcntl.flock(os.open(f"{folder}/steps", os.O_RDONLY), fcntl.LOCK_SH)
        Thread(target=_stop_when_released, args=(folder,), daemon=True).start()
