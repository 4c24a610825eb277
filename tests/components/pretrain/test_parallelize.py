import signal
import subprocess
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load

from embryoflow.components.pretrain import trainer
from embryoflow.components.pretrain.checkpoint import Checkpoint
from embryoflow.components.pretrain.parallelize import Ranks
from embryoflow.components.pretrain.stream import FrameStream
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.engine import execute
from embryoflow.pipelines.engine.cache import KeyedStep
from embryoflow.pipelines.engine.runs import step_arguments
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Resources
from tests.components.pretrain.test_objectives import TINY, build
from tests.support import EMBRYOFLOW, create_run, on_nodes, run_in_process, table

STEP = "pretrain-mae"
LONGER = ["pretrain.mae.epochs=6", "pretrain.mae.batch=31"]


@pytest.fixture
def site(minio, tmp_path, copy_early_steps):
    return copy_early_steps(Site(store=f"s3://study/{tmp_path.name}", endpoint=minio))


def planned(site, **resources):
    """A run whose next step is pretraining."""
    site = site.model_copy(update={"resources": Resources(precision="float32", **resources)})
    return create_run("study.toml", site, LONGER, done="select")


def start(run, nodes=1):
    step = step_arguments(STEP, run.id, run.store)
    return on_nodes([*EMBRYOFLOW[1:], *step], nodes) if nodes > 1 else [subprocess.Popen([*EMBRYOFLOW, *step])]


def finish(processes):
    try:
        return [process.wait(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.terminate()


def weights(run):
    return load(run.artifact((STEP,), "encoder").read("encoder/model.safetensors"))


def assert_agree(run, reference):
    """Attention's key bias has no gradient but rounding, which Adam scales up, so it is left out."""
    expected, found = reference, weights(run)
    for name in [name for name in expected if not name.endswith("qkv.bias")]:
        torch.testing.assert_close(found[name], expected[name], atol=2e-4, rtol=0)


def checkpoints(run):
    return list(run.store.list(f"{KeyedStep.within(run, run.node(STEP)).folder}/checkpoints"))


def wait_for_checkpoint(run, processes):
    while not checkpoints(run):
        assert all(process.poll() is None for process in processes)
        time.sleep(0.05)


@pytest.fixture(scope="module")
def uninterrupted(_finished_study, minio, copy_early_steps):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_finished_study)
        run = planned(copy_early_steps(Site(store="s3://study/uninterrupted", endpoint=minio)))
    execute.execute(run, run.node(STEP))
    return weights(run)


@pytest.mark.parametrize("sharding", ["ddp", "fsdp"])
def test_two_nodes_agree_with_one_process(study, site, uninterrupted, sharding):
    run = planned(site, sharding=sharding, device_batch=8)
    assert finish(start(run, nodes=2)) == [0, 0]
    assert_agree(run, uninterrupted)


def test_a_run_killed_mid_epoch_resumes_to_the_same_weights(study, site, uninterrupted):
    run = planned(site, checkpoint_minutes=1e-4)
    wait_for_checkpoint(run, processes := start(run))
    processes[0].kill()
    assert finish(processes) == [-signal.SIGKILL]
    execute.execute(run := planned(site), run.node(STEP))
    assert run.manifest(STEP).counts["resumed at step"] > 0
    torch.testing.assert_close(weights(run), uninterrupted, atol=0, rtol=0)
    assert not checkpoints(run)


def test_a_checkpoint_of_two_sharded_ranks_resumes_on_one(study, site, uninterrupted):
    run = planned(site, sharding="fsdp", checkpoint_minutes=1e-4)
    wait_for_checkpoint(run, processes := start(run, nodes=2))
    processes[0].terminate()
    assert 0 not in finish(processes)
    assert "a checkpoint holds step" in run.status(STEP).error
    execute.execute(run := planned(site), run.node(STEP))
    assert run.manifest(STEP).counts["resumed at step"] > 0
    assert_agree(run, uninterrupted)


def test_sigterm_saves_a_checkpoint_from_which_two_sharded_processes_go_on(study, site, uninterrupted, monkeypatch):
    run, step, taken = planned(site), trainer.Trainer.step, []

    def terminated_at_the_fifth(self, micro_batches, rate):
        taken.append(rate)
        if len(taken) == 5:
            signal.raise_signal(signal.SIGTERM)
        return step(self, micro_batches, rate)

    monkeypatch.setattr(trainer.Trainer, "step", terminated_at_the_fifth)
    with pytest.raises(EmbryoflowError, match="a checkpoint holds step 5"):
        execute.execute(run, run.node(STEP))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run = planned(site, processes=2, sharding="fsdp")
    assert finish(start(run)) == [0]
    assert run.manifest(STEP).counts["resumed at step"] == 5
    assert_agree(run, uninterrupted)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(study, monkeypatch):
    step, saved, save = trainer.Trainer.step, [], Checkpoint.save
    monkeypatch.setattr(
        trainer.Trainer,
        "step",
        lambda self, batch, rate: step(self, batch, np.nan if len(saved) == 3 else rate),
    )
    monkeypatch.setattr(Checkpoint, "save", lambda self, step: (save(self, step), saved.append(step)))
    with pytest.raises(EmbryoflowError, match="no longer finite"):
        run_in_process(
            "study.toml", Site(resources={"checkpoint_minutes": 1e-9}), ["pretrain.mae.seed=1"], until="pretrain"
        )
    kept = Checkpoint.load(saved[-1], Ranks())
    assert kept.position.steps == 3
    assert all(value.isfinite().all() for value in kept.weights.values())


def test_early_stopping_restores_the_best_epoch(study, monkeypatch):
    losses, states = iter([3.0, 1.0, 2.0, 2.0, 0.0]), []
    monkeypatch.setattr(trainer.Trainer, "validate", lambda self, stream: states.append(self.weights()) or next(losses))
    run = run_in_process("study.toml", overrides=["pretrain.mae.epochs=9", "pretrain.mae.patience=2"], until="pretrain")
    assert len(states) == 4
    torch.testing.assert_close(weights(run)["norm.weight"], states[1]["encoder.norm.weight"], atol=0, rtol=0)


class Addresses(FrameStream):
    def read(self, epoch, start, stop):
        return [(part, row) for part, rows in self.addresses(epoch, start, stop) for row in rows.tolist()]


@pytest.mark.parametrize("world", [1, 2, 3, 7])
def test_every_frame_is_seen_once_whatever_the_ranks_and_the_parts(world):
    rows = {0: np.arange(0, 900, 3), 4: np.array([7]), 9: np.arange(50, 150)}
    stream = Addresses(None, rows.get, {part: len(own) for part, own in rows.items()}, seed=0)
    settings, seen, passes = TINY.model_copy(update={"batch": 40}), [], set()
    for rank in range(world):
        reader = trainer.Trainer(build(TINY), settings, Resources(device_batch=9), Ranks())
        reader.ranks = Ranks(rank, world)
        micro_batches = [micro_batch for batch in reader.batches(stream, 1, range(11)) for micro_batch in batch]
        seen += [address for micro_batch in micro_batches for address in micro_batch.images[: micro_batch.size]]
        passes.add(len(micro_batches))
    assert sorted(seen) == [(part, row) for part, own in rows.items() for row in own]
    assert len(passes) == 1  # or a rank would wait for ever
    assert stream.read(1, 0, 401) != stream.read(2, 0, 401)


def test_a_batch_mixes_many_embryos(demo):
    embryos = table(demo, "crop", "boxes")["embryo"].to_numpy()
    stream = Addresses(None, lambda part: np.arange(len(embryos)), {0: len(embryos)}, seed=0)
    batches = [{embryos[row] for _, row in stream.read(1, start, start + 64)} for start in range(0, 5000, 64)]
    assert min(map(len, batches)) > 48
