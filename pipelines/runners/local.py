"""Steps in processes on this machine."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from embryoflow.pipelines.engine.console import RunConsole
from embryoflow.pipelines.engine.runs import Run
from embryoflow.pipelines.graph import component_of
from embryoflow.pipelines.runners import launcher, watchdog
from embryoflow.pipelines.runners.launcher import Call, Job
from embryoflow.pipelines.runners.runner import Runner, SiteSettings

WORKER = "embryoflow.pipelines.runners.worker:main"
LONGEST_FOLDER = 50  # characters, so that the address of a Unix socket below it fits in 107
LAST_LINES = 30


class Local(Runner):
    def execute(self, run: Run, site: SiteSettings, console: RunConsole) -> str:
        calls, preload = [], list[str]()
        for node in run.pending():
            # The steps before the first that needs torch run while it is being imported.
            if preload or component_of(node).image == "torch":
                preload.append(f"embryoflow.components.{node.component}.run")
            arguments = [node.name, run.id, run.store.root, run.store.endpoint, run.store.access.model_dump_json()]
            calls.append(Call(function=WORKER, arguments=arguments, forked=bool(preload)))
        return run_in_order(calls, console, ["torch._dynamo", WORKER.partition(":")[0], *preload])


def run_in_order(calls: Sequence[Call], console: RunConsole, preload: Sequence[str] = ()) -> str:
    """Makes each call in a process of its own, up to the first that fails, and returns what the last one printed."""
    parent = None if len(tempfile.gettempdir()) < LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="embryoflow-", dir=parent) as name:
        folder = Path(name)
        (folder / launcher.JOB).write_text(Job(calls=list(calls), preload=list(preload)).model_dump_json(), "utf-8")
        with (folder / "log").open("a") as log, watchdog.supervising(folder) as environment:
            # A library that asks for a GPU as it is preloaded must not start CUDA, which a fork cannot use.
            environment |= {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", "PYTHONUNBUFFERED": "1"}
            command = [sys.executable, "-m", launcher.__name__, name]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.25)
                console.refresh()
        return "\n".join((folder / "log").read_text(errors="replace").splitlines()[-LAST_LINES:])
