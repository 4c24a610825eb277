"""What the user sees of a run: a line for each step as it ends, and the progress of the one under way."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from embryoflow.pipelines.engine.runs import Run
from embryoflow.shared.errors import some
from embryoflow.shared.progress import Progress, progress_sent_to

LOGGED_EVERY = 30  # seconds between progress lines, where they cannot overwrite each other


def step_line(run: Run, step: str) -> Text:
    record, manifest = run.status(step), run.manifest(step)
    status = record.status if record else "not run"
    line = Text.assemble((f"{status:8}", {"done": "green", "failed": "red"}.get(status, "dim")))
    line.append(step.ljust(max(len(node.name) for node in run.plan.nodes)))
    if manifest:
        counts = some((f"{count:,} {name}" for name, count in manifest.counts.items()), 4)
        line.append(f" {manifest.seconds:7.1f} s  {counts}", "dim")
    return line


class ProgressLine(Live):
    """One line that a terminal overwrites, and that a log gets now and then."""

    def __init__(self, console: Console) -> None:
        super().__init__(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        self.logged = time.monotonic()

    def show(self, progress: Progress | str) -> None:
        self.update(line := Text(f"running {progress}", no_wrap=True))
        if not self.console.is_terminal and time.monotonic() - self.logged > LOGGED_EVERY:
            self.console.print(line, soft_wrap=True)
            self.logged = time.monotonic()


@contextmanager
def progress_shown() -> Iterator[None]:
    """Shows on standard error the progress of work in this process."""
    with ProgressLine(Console(stderr=True)) as line, progress_sent_to(line.show):
        yield


class RunConsole:
    """Follows a run through its records in the store."""

    def __init__(self, run: Run, quiet: bool) -> None:
        self.run, self.waiting = run, deque(run.plan.wanted)
        self.line = ProgressLine(Console(quiet=quiet))

    def say(self, text: Text | str) -> None:
        self.line.console.print(text, soft_wrap=True, markup=False)

    def refresh(self) -> None:
        while self.waiting and self.run.manifest(self.waiting[0]):
            self.say(step_line(self.run, self.waiting.popleft()))
        if self.waiting:
            self.line.show(self.run.progress(self.waiting[0]) or self.waiting[0])
