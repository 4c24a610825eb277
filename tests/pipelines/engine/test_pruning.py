import subprocess

import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.engine import execute, pruning
from tests.support import EMBRYOFLOW, command, create_run, run_in_process, worked

OTHER = ["tasks.icm.rate=0.01"]


@pytest.fixture(params=["disk", "s3"])
def site(request, study, tmp_path):
    """A store of its own, with the study's steps and no run."""
    steps_used = {it.folder.rsplit("/", 1)[0] for it in run_in_process("study.toml").finished().values()}
    site = Site(store=str(tmp_path / "store"))
    if request.param == "s3":
        site = Site(store=f"s3://study/{tmp_path.name}", endpoint=request.getfixturevalue("minio"))
    store, source = site.open_store(), Site().open_store()
    for name in (f"{folder}/{entry.name}" for folder in steps_used for entry in source.list(folder)):
        store.write(name, source.read(name))
    return site


def size(site):
    return sum(entry.size for entry in site.open_store().list("steps"))


def test_only_what_no_other_run_uses_is_freed(site, tmp_path):
    kept, other = run_in_process("study.toml", site), run_in_process("study.toml", site, OTHER)
    before, own = size(site), other.manifest("finetune-icm-mae").folder
    assert api.prune([other.id], site, dry_run=True).bytes > 0
    assert size(site) == before
    assert api.prune(["last"], site).bytes == before - size(site)
    assert [run.id for run in api.runs(site)] == [kept.id]
    assert not list(kept.store.list(own))
    assert api.export(kept.id, tmp_path / "out", site).exists()
    again = run_in_process("study.toml", site)
    assert not worked(again)
    api.prune([kept.id, again.id], site)
    assert not list(kept.store.list(kept.store.root))


def test_a_running_run_is_not_pruned_and_keeps_all_that_it_may_yet_use(site):
    finished, running = run_in_process("study.toml", site), create_run("study.toml", site, done="select")
    with pytest.raises(api.EmbryoflowError, match="--killed"):
        api.prune([running.id], site)
    running.store.write(unfinished := "steps/pretrain/key/attempt/encoder", b"half")
    assert api.prune([finished.id], site).spared_for == [running.id]
    assert running.store.read(unfinished) == b"half"
    for node in running.pending():
        execute.execute(running, node)
    assert not worked(running)
    assert api.prune([create_run("study.toml", site).id], site, killed=True).bytes > 0


def test_a_checkpoint_stays_while_a_kept_run_could_resume_from_it(site):
    other, stopped = run_in_process("study.toml", site), create_run("study.toml", site, done="select")
    stopped.end("")
    stopped.store.write(checkpoint := "steps/pretrain/key/checkpoints/checkpoint.safetensors", b"days of work")
    api.prune([other.id], site)
    assert [f"steps/pretrain/{entry.name}" for entry in stopped.store.list("steps/pretrain")] == [checkpoint]


def test_a_run_that_begins_while_pruning_keeps_its_steps(site, monkeypatch):
    old, looked = run_in_process("study.toml", site), pruning._unused

    def then_a_run_begins(*arguments):
        found = looked(*arguments)
        run_in_process("study.toml", site)
        return found

    monkeypatch.setattr(pruning, "_unused", then_a_run_begins)
    api.prune([old.id], site)
    assert not worked(run_in_process("study.toml", site))


def test_the_command_asks_first(study):
    last, site = run_in_process("study.toml").id, Site()
    declined = subprocess.run([*EMBRYOFLOW, "prune", "last"], input="n\n", capture_output=True, text=True)
    assert f"Forget {last} and delete" in declined.stdout
    assert api.show("last", site).id == last
    assert "Freed" in command("prune", "last", "--yes").stdout
    assert api.show("last", site).id != last
