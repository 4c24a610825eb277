"""The store never serves what is stale or damaged, and commands replace only their own results."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.engine.cache import KeyedStep
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.disk import DiskBackend
from tests.support import blastocyst, command, create_run, run_in_process, worked, write, write_recipe

NAMES = [f"e{number}00" for number in range(20)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a recipe that only crops. Its files have one size and one time, as after unzip."""
    for seed, name in enumerate(NAMES):
        path = write(tmp_path / f"a/{name}/photo.bmp", cv2.imencode(".bmp", blastocyst(seed))[1].tobytes())
        os.utime(path, (1e9, 1e9))
    write_recipe(tmp_path, "pattern = '{embryo}/*'")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def swap(first, second):
    for source, target in ((first, "spare"), (second, first), ("spare", second)):
        Path(source).rename(target)


@pytest.mark.parametrize(
    "change",
    [
        lambda: swap("a/e100/photo.bmp", "a/e200/photo.bmp"),
        lambda: swap("a/e100", "a/e200"),
        lambda: shutil.copy2("a/e100/photo.bmp", "a/e200/photo.bmp"),
    ],
)
def test_a_changed_file_is_read_again_although_its_size_and_time_are_the_same(folder, change):
    before = run_in_process("study.toml", until="crop")
    assert not worked(run_in_process("study.toml", until="crop"))
    change()
    with pytest.raises(EmbryoflowError, match="has changed since normalize read it"):
        api.rerun(before.id, "crop", quiet=True)
    after = run_in_process("study.toml", until="crop")
    assert after.artifact(("crop",), "crops").digest != before.artifact(("crop",), "crops").digest


@pytest.mark.parametrize("error", [FileNotFoundError(2, "Away"), PermissionError(13, "Away"), OSError(5, "Away")])
def test_a_file_that_cannot_be_read_fails_the_step_and_is_never_cached_as_a_status(folder, monkeypatch, error):
    read = DiskBackend.read

    def failing(disk, path):
        if "e700" in path:
            raise error
        return read(disk, path)

    with monkeypatch.context() as patch, pytest.raises(EmbryoflowError, match=r"e700/photo.bmp cannot be read: Away"):
        patch.setattr(DiskBackend, "read", failing)
        run_in_process("study.toml", until="normalize")
    assert run_in_process("study.toml", until="normalize").manifest("normalize").counts == {"ok": 20}


def test_the_newest_attempt_wins(folder):
    first = run_in_process("study.toml", until="normalize")
    for _ in range(2):
        again = api.rerun(first.id, "normalize", quiet=True)
        assert (
            run_in_process("study.toml", until="normalize").manifest("normalize").folder
            == again.manifest("normalize").folder
        )


def test_pretraining_in_another_precision_is_not_cached(study):
    keys = {
        precision: [KeyedStep.within(run, run.node(step)).key for step in ("crop", "pretrain-mae")]
        for precision in ("float32", "bfloat16")
        for run in [run_in_process("study.toml", Site(resources={"precision": precision}), until="select")]
    }
    assert [first == second for first, second in zip(*keys.values(), strict=True)] == [True, False]


def test_a_damaged_run_is_named_and_can_be_pruned_and_hides_no_other(folder):
    whole, damaged = run_in_process("study.toml"), create_run("study.toml", overrides=["name=other"])
    write(folder / f".embryoflow/runs/{damaged.id}/plan.json", "")
    listed = command("runs")
    assert (listed.returncode, whole.id in listed.stdout, "plan.json is damaged" in listed.stderr) == (0, True, True)
    for attempt in (lambda: api.show(damaged.id), lambda: api.prune([whole.id])):
        with pytest.raises(EmbryoflowError, match=f"{damaged.id}/plan.json is damaged"):
            attempt()
    api.prune([damaged.id])
    write(folder / f".embryoflow/runs/{whole.id}/steps/split.json", "{")
    assert "split.json is damaged" in command("show", "last").stderr


def test_crop_leaves_nothing_of_an_image_that_is_gone_or_of_a_command_that_was_killed(folder):
    api.crop("a", "out")
    shutil.rmtree("a/e100")
    write(folder / "out/.partial-killed/crops.csv", "")
    notes = write(folder / "out/crops/notes.txt", "mine")
    api.crop("a", "out")
    assert not [*folder.glob("out/**/e100"), *folder.glob("out/.partial*")]
    assert (len(list(folder.glob("out/crops/*/*.jpg"))), notes.exists()) == (19, True)


def test_no_command_replaces_what_is_not_its_own(folder):
    results = api.export(run_in_process("study.toml"), "results").parent
    rows = "".join(f"t,m,0,{it},{it},{it % 2},{it}\n" for it in range(20))
    predictions = write(folder / "p.csv", f"task,model,fold,patient,embryo,target,prediction\n{rows}")
    write(folder / "mine/crops.csv", "mine")
    before = {
        path: path.read_bytes() for path in (*results.glob("*.*"), folder / "mine/crops.csv", folder / "study.toml")
    }
    attempts = [
        lambda: api.compare(predictions, results),
        lambda: api.crop("a", "mine"),
        lambda: api.compile("study.toml", "study.toml"),
    ]
    for attempt in attempts:
        with pytest.raises(EmbryoflowError, match="Choose another"):
            attempt()
    assert before == {path: path.read_bytes() for path in before}


def test_steps_run_from_a_python_whose_path_has_a_space(folder):
    (folder / "My Work").symlink_to(sys.prefix)
    python = folder / "My Work/bin/python"
    assert (
        subprocess.run([python, "-m", "embryoflow.pipelines", "run", "study.toml", "--until", "ingest"]).returncode == 0
    )
