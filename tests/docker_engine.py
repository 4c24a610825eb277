"""A Docker engine of our own, in a network that has nothing but loopback, with our images built in it."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.servers import CREDENTIALS, INSTALLED, eventually, serving
from tests.support import write

ROOT = Path(__file__).parents[1]


class Engine:
    def __init__(self, folder, network):
        self.folder, self.host = folder, f"unix://{folder}/docker.sock"
        self.inside = ["nsenter", f"--net=/proc/{network.pid}/ns/net"]
        programs = os.pathsep.join(
            [*(str(INSTALLED / f"docker/usr/{it}") for it in ("bin", "sbin")), os.environ["PATH"]]
        )
        self.environment = CREDENTIALS | {"PATH": programs, "DOCKER_HOST": self.host, "DOCKER_CONFIG": str(folder)}

    def call(self, *arguments, **options):
        options = {"capture_output": True, "text": True, "cwd": ROOT, "env": os.environ | self.environment} | options
        return subprocess.run([*self.inside, *map(str, arguments)], timeout=1200, **options)

    def __call__(self, *arguments, **options):
        done = self.call(*arguments, **options)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def serve(self, *arguments):
        return serving(*self.inside, *arguments, log=self.folder / "log", environment=self.environment)

    def settings(self):
        off = dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq", "userland-proxy"), False)
        places = {
            name: str(self.folder / name) for name in ("data-root", "exec-root", "pidfile", "deprecated-key-path")
        }
        return write(self.folder / "daemon.json", json.dumps(off | places | {"bridge": "none", "hosts": [self.host]}))

    def site(self, **settings):
        return {"host": self.host, "network": "none"} | settings


@contextmanager
def engine_with_images(folder):
    if os.geteuid() or not (INSTALLED / "wheels").exists():
        pytest.skip("a Docker engine needs root; `make test` then installs one on Debian")
    if shutil.disk_usage(folder).free < 35e9:
        pytest.skip("the images need 35 GB of free disk")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder / "data-root", ignore_errors=True)
        script = f"ip link set lo up && touch {folder}/network && exec sleep infinity"
        engine = Engine(
            folder, stack.enter_context(serving("unshare", "--net", "sh", "-c", script, log=folder / "log"))
        )
        eventually((folder / "network").exists)
        stack.enter_context(engine.serve("unshare", "--mount", "dockerd", "--config-file", engine.settings()))
        eventually(lambda: engine.call("docker", "version").returncode == 0)
        engine("docker", "import", INSTALLED / "base.tar", "base")
        with engine.serve(sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "-d", INSTALLED / "wheels", 8000):
            offline = "--build-arg PIP_NO_INDEX=1 --build-arg PIP_FIND_LINKS=http://127.0.0.1:8000"
            # BuildKit is the default since Docker 23. The older builder copies each layer that it has made.
            engine("make", "images", "DOCKER_BUILDKIT=1", f"BUILD=--network host --build-arg BASE=base {offline}")
        yield engine
