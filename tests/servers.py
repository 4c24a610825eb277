"""Real servers for the tests, on loopback. `tests/install-servers` installs them."""

import hashlib
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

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


def listens(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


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


def certificate(folder, host="127.0.0.1"):
    """A self-signed one, with its key beside it under the names that MinIO reads."""
    folder.mkdir(exist_ok=True)
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={folder.name} -addext subjectAltName=IP:{host}"
    subprocess.run([*request.split(), "-keyout", "private.key", "-out", "public.crt"], cwd=folder, check=True)
    return folder / "public.crt"


@contextmanager
def minio_server(folder, port, host="127.0.0.1"):
    """With the bucket `study`. It speaks TLS if the folder has `certs/public.crt` and `certs/private.key`."""
    (folder / "data/study").mkdir(parents=True, exist_ok=True)
    environment = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    environment["MINIO_ROOT_USER"], environment["MINIO_ROOT_PASSWORD"] = CREDENTIALS.values()
    options = ["--address", f"{host}:{port}", "--certs-dir", folder / "certs"]
    with serving(program("minio"), "server", folder / "data", *options, log=folder / "log", environment=environment):
        eventually(lambda: listens(port, host))
        yield f"{host}:{port}"


@contextmanager
def hub(folder, caches):
    """Serves the folder's files as any repository but timm's, and yields the environment that points to it."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = folder / self.path.rpartition("/")[2]
            data = path.read_bytes() if path.is_file() and not self.path.startswith("/timm/") else b""
            self.send_response(200 if data else 404)
            headers = {"X-Repo-Commit": "c" * 40, "ETag": hashlib.sha1(data).hexdigest(), "Content-Length": len(data)}
            for name, value in (headers | ({} if data else {"X-Error-Code": "EntryNotFound"})).items():
                self.send_header(name, value)
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        places = {name: str(caches / name) for name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE", "TORCH_HOME")}
        yield os.environ | places | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        server.shutdown()
