"""The graph under kfp.local, each task a thin wrapper that has a process started."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple, TextIO

from kfp import dsl, local


class Task(NamedTuple):
    """Arguments for Python; or, with the address of a process that forks, for embryoflow."""

    arguments: list[str]
    environment: dict[str, str]
    forks: str | None = None


def _wrapper(encoded: str) -> None:
    import json
    import os
    import socket
    import sys

    arguments, environment, forks = json.loads(bytes.fromhex(encoded))
    print("The step begins.", flush=True)
    if not forks:
        os.execve(sys.executable, [sys.executable, "-u", *arguments], os.environ | environment)
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(forks)
        socket.send_fds(server, [json.dumps(arguments).encode()], [sys.stdout.fileno()])
        if server.recv(1) != b"0":
            sys.exit(1)


def run_locally(tasks: Sequence[Task], folder: Path, log: TextIO) -> None:
    """In order, up to the first failure. What happened is in the run's records, not in kfp's exit statuses."""
    wrapper = dsl.component(_wrapper, base_image="python:3.11", install_kfp_package=False)
    # kfp would put this Python's path into a shell's command line unquoted.
    container = wrapper.component_spec.implementation.container
    container.command = [part.replace("python3", '"$EMBRYOFLOW_PYTHON"') for part in container.command]

    @dsl.pipeline(name="embryoflow")
    def pipeline() -> None:
        before: list[dsl.PipelineTask] = []
        for task in tasks:
            # In hex, because kfp rewrites "python3" wherever it stands in an argument.
            wrapped = wrapper(encoded=json.dumps(task).encode().hex()).set_caching_options(False)
            before = [wrapped.set_env_variable("EMBRYOFLOW_PYTHON", sys.executable).after(*before)]

    with redirect_stdout(log):
        runner = local.SubprocessRunner(use_venv=False)
        local.init(runner, f"{folder}/tasks", f"{folder}/workspace", raise_on_error=False)
        logging.disable(logging.ERROR)
        try:
            pipeline()
        finally:
            logging.disable(logging.NOTSET)
