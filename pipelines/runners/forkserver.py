"""A process that imports torch once, and forks for each step. Importing takes longer than most steps of a small study.

Run as a module, it takes a listening socket as its standard input, and the components to import as its arguments.
"""

import json
import os
import socket
import subprocess
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from embryoflow.pipelines import cli
from embryoflow.pipelines.runners import watchdog

LONGEST_ADDRESS = 107  # of a Unix socket


def can_serve(address: str) -> bool:
    """Elsewhere than on Linux, system libraries do not survive a fork."""
    return sys.platform == "linux" and len(os.fsencode(address)) <= LONGEST_ADDRESS


def start(address: str, components: Iterable[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    """It ends with the lifeline in `environment`."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        return subprocess.Popen(
            [sys.executable, "-u", "-m", __name__, *components],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # A library that asks for a GPU as it is imported must not start CUDA, which a fork cannot use.
            env=os.environ | environment | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
        )


def _become_step(arguments: list[str], output: int) -> NoReturn:
    for stream in (1, 2):
        os.dup2(output, stream)
    sys.argv[1:], status = arguments, 1
    try:
        cli.main()
    except SystemExit as ending:
        status = int(bool(ending.code))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _serve(listener: socket.socket) -> NoReturn:
    """Each caller sends a command line and where to print, and hears whether it failed."""
    while True:
        with listener.accept()[0] as caller:
            message, (output,), *_ = socket.recv_fds(caller, 2**16, 1)
            if not (child := os.fork()):
                _become_step(json.loads(message), output)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status < 0:
                os.write(output, f"Ended by signal {-status}.\n".encode())
            os.close(output)
            caller.send(b"1" if status else b"0")


if __name__ == "__main__":
    try:
        watchdog.attach()
        for module in ("torch._dynamo", *(f"embryoflow.components.{name}.run" for name in sys.argv[1:])):
            with suppress(Exception):  # the step's own import says why
                import_module(module)
        _serve(socket.socket(fileno=0))
    finally:
        os._exit(0)
