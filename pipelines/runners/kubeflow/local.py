"""A run's steps under kfp.local, as a chain: they run one at a time, in the plan's order, each on all the cores."""

import io
import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Listener
from pathlib import Path
from threading import Thread

from kfp import dsl, local


def _ask_for_step(place: int) -> None:
    """Has the launcher run a step, and fails if that does. kfp runs this function's text in a process of its own."""
    import os
    from multiprocessing.connection import Client

    with Client(os.environ["EMBRYOFLOW_LAUNCHER"]) as launcher:
        launcher.send_bytes(str(place).encode())
        if launcher.recv_bytes() != b"done":
            raise SystemExit(1)


def _serve(listener: Listener, run_step: Callable[[int], bool]) -> None:
    with suppress(EOFError, BrokenPipeError), listener:
        while True:
            with listener.accept() as task:
                task.send_bytes(b"done" if run_step(int(task.recv_bytes())) else b"failed")


def run_chain(count: int, run_step: Callable[[int], bool], folder: Path) -> None:
    """Calls `run_step` with 0, 1... up to the first failure. What happened is in the run's records."""
    listener = Listener(str(folder / "launcher"))
    Thread(target=_serve, args=(listener, run_step), daemon=True).start()
    os.environ.update(EMBRYOFLOW_LAUNCHER=listener.address, EMBRYOFLOW_PYTHON=sys.executable)
    component = dsl.component(_ask_for_step, base_image="python:3.15", install_kfp_package=False)
    # kfp would put this Python's path into a shell's command line unquoted.
    container = component.component_spec.implementation.container
    container.command = [part.replace("python3", '"$EMBRYOFLOW_PYTHON"') for part in container.command]

    @dsl.pipeline(name="embryoflow")
    def pipeline() -> None:
        before: list[dsl.PipelineTask] = []
        for place in range(count):
            before = [component(place=place).set_caching_options(False).after(*before)]

    logging.disable(logging.ERROR)
    with redirect_stdout(io.StringIO()):
        runner = local.SubprocessRunner(use_venv=False)
        local.init(runner, f"{folder}/tasks", f"{folder}/workspace", raise_on_error=False)
        pipeline()
