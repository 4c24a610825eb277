"""Real servers for the tests, on loopback. `tests/install-servers` installs them."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

INSTALLED = Path(__file__).parents[1] / ".servers"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=120, pause=0.05):
    """The first true answer."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return answer


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    found = shutil.which(name, path=f"{INSTALLED / 'conda/bin'}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"no {name}; `make test` installs it where there is micromamba")


@contextmanager
def serving(*arguments, log, environment=None):
    with log.open("a") as file:
        server = subprocess.Popen(
            [*map(str, arguments)], env=os.environ | (environment or {}), stdout=file, stderr=file
        )
    try:
        yield server
    finally:
        server.terminate()
        server.wait()


@contextmanager
def minio_server(folder, port):
    """With the bucket `study`. It speaks TLS if the folder has `certs/public.crt` and `certs/private.key`."""
    (folder / "data/study").mkdir(parents=True, exist_ok=True)
    environment = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    environment["MINIO_ROOT_USER"], environment["MINIO_ROOT_PASSWORD"] = CREDENTIALS.values()
    options = ["--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs"]
    with serving(program("minio"), "server", folder / "data", *options, log=folder / "log", environment=environment):
        eventually(lambda: listens(port))
        yield f"127.0.0.1:{port}"
