"""Our images under Docker."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.graph import COMPONENTS
from embryoflow.pipelines.runners.images import Images
from embryoflow.shared.errors import EmbryoflowError, StepFailed
from tests.servers import CREDENTIALS, eventually, program
from tests.support import CLUSTER, EMBRYOFLOW, as_in_a_terminal, run_in_process, table, worked, write


@pytest.fixture
def composed(engine, tmp_path):
    """The compose file's store, from an image that holds the MinIO at hand."""
    shutil.copy(program("minio"), write(tmp_path / "image/Dockerfile", "FROM base\nCOPY minio /usr/bin/\n").parent)
    engine("docker", "build", "--tag", "minio", tmp_path / "image")
    compose = ["env", "MINIO_IMAGE=minio", program("docker-compose"), "--file", "docker/compose.yaml"]
    engine(*compose, "up", "--wait", "--pull", "never")
    yield
    engine(*compose, "down", "--volumes")


def test_each_of_the_demos_components_runs_in_a_container_with_the_same_metrics(engine, composed, results, tmp_path):
    example = CLUSTER.with_name("workstation.toml").read_text()
    site = write(tmp_path / "site.toml", example.replace("unix:///var/run/docker.sock", engine.host))
    # One task and one ranking, since every container imports torch anew.
    tables = api.SMOKE.read_text().replace("window = 30", "rounds = 1\nwindow = 30").split("\n\n")
    shorter = [
        it for it in tables if not it.startswith(("[tasks.", "[models.auto]")) or it.startswith("[tasks.ploidy]")
    ]
    recipe = write(tmp_path / "smoke.toml", "\n\n".join(shorter))
    printed = engine(*EMBRYOFLOW, "run", recipe, "--site", site, "-o", tmp_path / "out")
    assert {component for component in COMPONENTS if f"done    {component}" not in printed} == {"unpack"}
    assert CREDENTIALS["AWS_SECRET_ACCESS_KEY"] not in printed
    keys = ["task", "model", "cohort", "subgroup", "metric"]
    here, there = (pd.read_csv(it / "metrics.csv").set_index(keys)["value"] for it in (results, tmp_path / "out"))
    assert {"mae", "resnet", "mae B"} <= set(there.index.get_level_values("model"))
    pd.testing.assert_series_equal(here[there.index], there)


def test_the_light_image_has_no_torch_and_neither_runs_as_root(engine):
    probe = "import importlib.util, os; print(os.getuid(), bool(importlib.util.find_spec('torch')))"
    found = [engine("docker", "run", "--rm", Images().named(it), "python", "-c", probe) for it in ("light", "torch")]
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
