"""Whatever happens to a run, it recovers or says why, leaves no process, and keeps what it had finished."""

import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site, load_site
from tests.servers import CREDENTIALS, eventually, free_port, minio_server
from tests.support import EMBRYOFLOW, as_in_a_terminal, command, run_in_process, table, worked, write

LONGER = "pretrain.mae.epochs=12"


def site_in(folder, lines='store = "store"'):
    return write(folder / "site.toml", f"{lines}\n[resources]\ncheckpoint_minutes = 0.005\n")


def members(group):
    """The living processes of a group, each with its parent."""
    listed = subprocess.run(["ps", "-eo", "pgid=,stat=,pid=,ppid="], capture_output=True, text=True).stdout
    rows = map(str.split, listed.splitlines())
    return {int(pid): int(parent) for own, state, pid, parent in rows if own == str(group) and state[0] != "Z"}


@contextmanager
def started(site, recipe=("study.toml", "--set", LONGER)):
    arguments = [*EMBRYOFLOW, "run", *recipe, "--site", site]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, start_new_session=True, preexec_fn=as_in_a_terminal, **pipes) as process:
        try:
            yield process
            process.wait(240)
            eventually(lambda: not members(process.pid), 30)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def status(site, step):
    runs = api.runs(site)
    return runs and (status := runs[-1].status(step)) and status.status


def predictions(run):
    return table(run, "evaluate", "predictions")


@pytest.fixture(scope="module")
def uninterrupted(_finished_study, tmp_path_factory):
    """Its predictions, and its steps' manifests."""
    site = site_in(tmp_path_factory.mktemp("whole"))
    assert command("run", "study.toml", "--site", site, "--set", LONGER, cwd=_finished_study).returncode == 0
    run = api.show("last", site)
    return predictions(run), run.finished()


def assert_goes_on(site, uninterrupted):
    finished = {name for run in api.runs(site) for name in run.finished()}
    run = run_in_process("study.toml", load_site(site), [LONGER])
    assert not worked(run) & finished
    pd.testing.assert_frame_equal(predictions(run), uninterrupted[0], check_exact=True)
    return run


@pytest.mark.parametrize("seed", range(int(os.environ.get("EMBRYOFLOW_KILLS", 2))))
def test_a_run_killed_at_any_moment_ends_with_the_same_predictions(study, uninterrupted, tmp_path, seed):
    """By turns, all of its processes are killed, or only the first."""
    chance = random.Random(seed)
    step = chance.choice(["ingest", "normalize", "split", "crop", "select", "pretrain-mae", "finetune-expansion-mae"])
    with started(site := site_in(tmp_path)) as process:
        eventually(lambda: list(tmp_path.glob(f"store/runs/*/steps/{step}.json")))
        time.sleep(chance.uniform(0, uninterrupted[1][step].seconds))
        (os.kill if seed % 2 else os.killpg)(process.pid, signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL
    assert api.show("last", site).unfinished()
    assert_goes_on(site, uninterrupted)


def test_a_step_killed_under_its_workers_fails_the_run(tmp_path):
    with started(site_in(tmp_path), (api.SMOKE, "--until", "toy")) as process:
        eventually(lambda: next(tmp_path.glob("store/steps/toy/**/*.jpg"), None))
        parents = members(process.pid)
        workers = [pid for pid in parents if b"multiprocessing-fork" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        (step,) = set(workers) & {parents[pid] for pid in workers}
        os.kill(step, signal.SIGKILL)
        assert "Was it killed, or out of memory?" in process.communicate(timeout=60)[1]


def test_ctrl_c_writes_a_checkpoint_and_says_how_to_go_on(study, uninterrupted, tmp_path, copy_early_steps):
    copy_early_steps(load_site(site := site_in(tmp_path)))
    with started(site) as process:
        eventually(lambda: list(tmp_path.glob("store/steps/pretrain/*/checkpoints/*.safetensors")))
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 130
    assert "To go on: embryoflow run study.toml" in errors
    assert "Traceback" not in errors
    stopped = api.show("last", site)
    assert "a checkpoint holds step" in stopped.status("pretrain-mae").error
    assert not stopped.is_running()
    assert not list(tmp_path.glob("store/scratch/*"))
    assert assert_goes_on(site, uninterrupted).manifest("pretrain-mae").counts["resumed at step"] > 0


def test_two_runs_at_once_both_finish(study, uninterrupted, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")  # or each run's idle threads spin on the other's core
    with started(site := site_in(tmp_path)) as first, started(site) as second:
        errors = [process.communicate()[1] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), errors
    assert [predictions(run).equals(uninterrupted[0]) for run in api.runs(site)] == [True, True]


def test_a_run_waits_for_an_s3_server_that_is_away_for_30_seconds(
    study, uninterrupted, tmp_path, monkeypatch, copy_early_steps
):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    port = free_port()
    site = site_in(tmp_path, f'store = "s3://study/away"\nendpoint = "http://127.0.0.1:{port}"')
    with minio_server(tmp_path, port):
        copy_early_steps(load_site(site))
    with started(site) as process:
        with minio_server(tmp_path, port):
            eventually(lambda: status(site, "pretrain-mae") == "running")
        time.sleep(30)
        assert process.poll() is None
        with minio_server(tmp_path, port):
            errors = process.communicate()[1]
            assert process.returncode == 0, errors
            assert predictions(api.show("last", site)).equals(uninterrupted[0])


@pytest.mark.parametrize("megabytes", [0.5, 3])
def test_a_full_disk_is_named_and_nothing_finished_is_lost(study, uninterrupted, tmp_path, megabytes):
    """The store is a small disk that only the run sees, and is then copied to a larger one."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    site, disk = site_in(tmp_path), tmp_path / "store"
    disk.mkdir()
    script = f'mount -t tmpfs -o size={int(megabytes * 2**20)} none "$0" && "$@"; cp -a "$0" "$0-copy"'
    arguments = [*EMBRYOFLOW, "run", "study.toml", "--site", site, "--set", LONGER]
    failed = subprocess.run([*unshare, "sh", "-c", script, disk, *arguments], capture_output=True, text=True)
    assert "No space left on device" in failed.stderr
    assert "Traceback" not in failed.stderr
    Path(f"{disk}-copy").replace(disk)
    assert api.show("last", site).finished()
    assert_goes_on(site, uninterrupted)


def test_a_truncated_output_or_manifest_is_redone_and_a_corrupt_one_is_never_read(study):
    seed = ["split.seed=3"]
    run = run_in_process("study.toml", overrides=seed, until="split")
    for is_manifest in (False, True):
        location = run.status("split").manifest if is_manifest else f"{run.manifest('split').folder}/split.parquet"
        os.truncate(run.store.locate(location), 100)
        run = run_in_process("study.toml", overrides=seed, until="split")
        assert worked(run) == {"split"}
    path = Path(run.store.locate(f"{run.manifest('split').folder}/split.parquet"))
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(api.EmbryoflowError, match="is damaged"):
        run_in_process("study.toml", Site(), seed, until="select")
