"""One line for each step of a run, as it ends, and its progress until then."""

import io
import re
import time
from collections import deque

from rich.console import Console
from rich.live import Live
from rich.text import Text

from embryoflow.pipelines.engine.runs import Run, StepStatus
from embryoflow.shared.errors import some
from embryoflow.shared.storage.artifact import Manifest

LOGGED_EVERY = 30  # seconds between progress lines, where they cannot overwrite each other
BEGINS = "The step begins."  # kfp's wrapper says so; what comes before is kfp's own talk
PROGRESS = re.compile(r": \d+/\d+ \w+, .* left")


def step_line(run: Run, step: str, ending: StepStatus | None, manifest: Manifest | None) -> Text:
    status = ending.status if ending else "not run"
    line = Text.assemble((f"{status:8}", {"done": "green", "failed": "red"}.get(status, "dim")))
    line.append(step.ljust(max(len(node.name) for node in run.plan.nodes)))
    if manifest:
        counts = some((f"{count:,} {name}" for name, count in manifest.counts.items()), 4)
        line.append(f" {manifest.seconds:7.1f} s  {counts}", "dim")
    return line


class Watch(io.StringIO):
    """Takes the place of standard output while kfp runs the steps, one after another."""

    def __init__(self, run: Run, console: Console) -> None:
        super().__init__()
        self.run, self.console = run, console
        self.waiting = deque(run.plan.wanted)
        self.output: deque[str] = deque(maxlen=30)  # of the step under way
        self.live = Live(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        self.logged = time.monotonic()

    def report_ended(self) -> None:
        while self.waiting and (manifest := self.run.manifest(self.waiting[0])):
            step = self.waiting.popleft()
            self.console.print(step_line(self.run, step, self.run.ending(step), manifest), soft_wrap=True)
        self.live.update(Text(f"running {self.waiting[0]}" if self.waiting else ""))

    def write(self, text: str) -> int:
        line = text.strip()
        if PROGRESS.search(line):
            self.live.update(Text(f"running {line}", no_wrap=True))
            if not self.console.is_terminal and time.monotonic() - self.logged > LOGGED_EVERY:
                self.console.print(Text(f"running {line}"), soft_wrap=True)
                self.logged = time.monotonic()
        elif line == BEGINS:
            self.output.clear()
        elif line.strip("-"):
            self.output.append(text.rstrip())
        elif text == "\n":
            self.report_ended()
        return len(text)
