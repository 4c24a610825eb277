"""Our images under a Docker engine of our own, in a network that has nothing but loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from embryoflow.shared.errors import EmbryoflowError, StepFailed
from tests.servers import CREDENTIALS, INSTALLED, eventually, program, serving
from tests.support import CLUSTER, EMBRYOFLOW, as_in_a_terminal, run_in_process, table, worked, write

ROOT = Path(__file__).parents[3]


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


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    if os.geteuid() or not (INSTALLED / "wheels").exists():
        pytest.skip("a Docker engine needs root; `make test` then installs one on Debian")
    folder = tmp_path_factory.mktemp("docker")
    if shutil.disk_usage(folder).free < 20e9:
        pytest.skip("building the images needs 20 GB of free disk")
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
            engine("make", "images", f"BUILD=--network host --build-arg BASE=base {offline}")
        yield engine


@pytest.fixture
def composed(engine, tmp_path):
    """The compose file's store, from an image that holds the MinIO at hand."""
    shutil.copy(program("minio"), write(tmp_path / "image/Dockerfile", "FROM base\nCOPY minio /usr/bin/\n").parent)
    engine("docker", "build", "--tag", "minio", tmp_path / "image")
    compose = ["env", "MINIO_IMAGE=minio", program("docker-compose"), "--file", "docker/compose.yaml"]
    engine(*compose, "up", "--wait", "--pull", "never")
    yield
    engine(*compose, "down", "--volumes")


def test_the_demo_runs_in_containers_on_an_empty_bucket_with_the_same_metrics(engine, composed, results, tmp_path):
    example = CLUSTER.with_name("workstation.toml").read_text()
    site = write(tmp_path / "site.toml", example.replace("unix:///var/run/docker.sock", engine.host))
    printed = engine(*EMBRYOFLOW, "demo", "--site", site, "-o", tmp_path / "out")
    assert "cached" not in printed
    assert CREDENTIALS["AWS_SECRET_ACCESS_KEY"] not in printed
    pd.testing.assert_frame_equal(*(pd.read_csv(folder / "metrics.csv") for folder in (results, tmp_path / "out")))


def test_the_light_image_has_no_torch_and_neither_runs_as_root(engine):
    probe = "import importlib.util, os; print(os.getuid(), bool(importlib.util.find_spec('torch')))"
    found = [engine("docker", "run", "--rm", f"embryoflow:{it}", "python", "-c", probe) for it in ("light", "torch")]
    assert found == ["1000 False\n", "1000 True\n"]


@pytest.mark.parametrize("ending", ["false", "true"])
def test_a_container_that_fails_or_does_nothing_always_fails_the_run(engine, study, ending):
    engine("docker", "build", "--tag", ending, "-", input=f"FROM base\nRUN ln -s {ending} /usr/bin/embryoflow")
    site, parent = Site(docker=engine.site(), images={"light": ending}), run_in_process("study.toml").id
    for _ in range(5):
        with pytest.raises(StepFailed, match="ended with status 1" if ending == "false" else "left no record"):
            api.rerun(parent, "split", site, quiet=True)
    assert not engine("docker", "ps", "--all", "--quiet")


def test_a_rerun_in_a_container_reads_the_users_folders_and_writes_as_the_user(engine, study, tmp_path):
    umask = os.umask(0)  # we are root, and the container is not
    try:
        parent = run_in_process("study.toml", site := Site(store=str(tmp_path / "store")), until="crop")
        site = Site(store=site.store, docker=engine.site(user="4321:4321"))
        child = api.rerun(parent.id, "crop", site, quiet=True)
    finally:
        os.umask(umask)
    assert worked(child) == {"crop"}
    assert table(child, "crop", "boxes").equals(table(parent, "crop", "boxes"))
    assert {path.stat().st_uid for path in (tmp_path / "store" / child.manifest("crop").folder).rglob("*")} == {4321}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_its_run(engine, study, tmp_path, stop):
    site = write(tmp_path / "site.toml", f'[docker]\nhost = "{engine.host}"\nnetwork = "none"')
    endless = ["--set", "pretrain.mae.epochs=99999", "--set", "pretrain.mae.patience=99999"]
    arguments = ["rerun", run_in_process("study.toml").id, "pretrain", *endless, "--site", site]
    with subprocess.Popen([*EMBRYOFLOW, *arguments], preexec_fn=as_in_a_terminal) as process:
        try:
            eventually(lambda: engine("docker", "ps", "--quiet"))
        finally:
            process.send_signal(stop)
            with suppress(subprocess.TimeoutExpired):
                process.wait(90)
            process.kill()
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    eventually(lambda: not engine("docker", "ps", "--all", "--quiet"), 60)


def test_a_missing_image_or_engine_is_named_before_any_step(engine, study, tmp_path):
    runs, changed = len(api.runs()), ["tasks.icm.seed=7"]
    with pytest.raises(EmbryoflowError, match=r"no image absent:1\. Build it"):
        api.run("study.toml", Site(docker=engine.site(), images={"torch": "absent:1"}), changed)
    with pytest.raises(EmbryoflowError, match="No Docker engine answers"):
        api.run("study.toml", Site(docker={"host": f"unix://{tmp_path}/none"}), changed)
    assert len(api.runs()) == runs
