"""What `make cluster-test SITE=FILE` asks of a real Kubeflow. It works in a new folder of the site's store."""

import os
import secrets
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from kubernetes import client, config

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site, load_site
from embryoflow.pipelines.engine.console import RunConsole
from embryoflow.pipelines.runners.kubeflow import trainjob
from embryoflow.pipelines.runners.kubeflow.client import connected, wait
from tests.servers import eventually
from tests.support import CLUSTER_STUDY, table, worked

PRETRAIN, FINETUNE = "pretrain-mae", "finetune-expansion-mae"
PATIENCE = 1800  # seconds for any one thing, since a node may have to start and pull the images


def waited_for(condition):
    return eventually(condition, PATIENCE, pause=1)


@pytest.fixture(scope="module")
def site():
    if not (path := Path(os.environ["EMBRYOFLOW_SITE"])).is_file():
        pytest.exit("Name your site's file: make cluster-test SITE=cluster.toml")
    if not (stated := load_site(path)).kubeflow:
        pytest.exit(f"{path} has no [kubeflow] table.")
    resources = {"nodes": 2, "shards": min(stated.resources.shards, 2), "precision": "float32"}
    changed = {
        "store": f"{stated.located_store.root}/cluster-test-{secrets.token_hex(4)}",
        "resources": stated.resources.model_copy(update=resources),
        "kubeflow": stated.kubeflow.model_copy(update={"retries": 2}),
    }
    return stated.model_copy(update=changed)


class Namespace:
    def __init__(self, site):
        self.name, self.store = site.kubeflow.namespace, site.store
        connection = config.new_client_from_config(os.environ["KUBECONFIG"])
        self.core, self.custom = client.CoreV1Api(connection), client.CustomObjectsApi(connection)

    def jobs(self):
        """This test's own, whatever else runs there."""
        found = self.custom.list_namespaced_custom_object(trainjob.GROUP, trainjob.VERSION, self.name, trainjob.PLURAL)
        return [job for job in found["items"] if self.store in job["spec"].get("trainer", {}).get("args", ())]

    def pods_of(self, job):
        selector = f"jobset.sigs.k8s.io/jobset-name={job['metadata']['name']}"
        return [pod.metadata.name for pod in self.core.list_namespaced_pod(self.name, label_selector=selector).items]

    def delete_pod(self, name):
        print(f"Deleting the pod {name}")
        self.core.delete_namespaced_pod(name, self.name)


@pytest.fixture(scope="module", autouse=True)
def namespace(site, request):
    """Afterwards it stops the test's runs, and deletes what they wrote unless a check failed."""
    if "KUBECONFIG" not in os.environ:
        pytest.exit("Set KUBECONFIG to a file with which the namespace's TrainJobs can be listed and its pods deleted.")
    (found := Namespace(site)).jobs()
    yield found
    for run in api.runs(site):
        if run.is_running() and run.submission():
            with connected(site.kubeflow) as kfp:
                kfp.terminate_run(run.submission().id)
    if request.session.testsfailed:
        print(f"\nThe test's runs are kept in {site.store}")
    else:
        site.located_store.remove(site.store)


@pytest.fixture(scope="module")
def finished(site):
    print()
    return api.submit(CLUSTER_STUDY, site, wait=True)


def metrics(run, folder):
    rows = pd.read_csv(api.export(run, folder).with_name("metrics.csv"))
    return rows.set_index(["task", "model", "cohort", "subgroup", "metric"]).sort_index()


def test_a_study_pretrained_on_two_nodes_has_the_metrics_of_a_local_run(site, finished, namespace, tmp_path):
    assert worked(finished) == set(finished.plan.wanted)
    assert not namespace.jobs()
    for step in (PRETRAIN, FINETUNE):
        print(f"{step} ran on: {finished.manifest(step).device}")
        assert finished.manifest(step).device != "CPU" or not site.kubeflow.pod(step).gpus
    local = Site(store=str(tmp_path / "store"), resources={"precision": "float32"})
    local = api.run(CLUSTER_STUDY, local, quiet=True)
    losses = [table(run, PRETRAIN, "history")["validation"].tolist() for run in (finished, local)]
    print("Pretraining's last validation loss, there and here:", *(f"{it[-1]:.6f}" for it in losses))
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    here, there = metrics(local, tmp_path / "here"), metrics(finished, tmp_path / "there")
    assert there.index.equals(here.index)
    assert there["value"].isna().equals(here["value"].isna())
    # Other hardware rounds differently, and training carries that on.
    share = ((there["value"] - here["value"]).abs() / (here["high"] - here["low"])).dropna()
    print(f"The largest of {len(share)} differences is {share.max():.2g} of its metric's 95% interval.")
    assert share.max() < 0.25


def test_one_component_is_run_again(site, finished):
    print()
    child = api.rerun(finished.id, "split", site)
    assert worked(child) == {"split"}
    assert child.manifest("split").folder != finished.manifest("split").folder
    assert child.manifest("split").files == finished.manifest("split").files


@contextmanager
def damaged(artifact):
    """Its size stays, so that only the step that reads it can tell."""
    ((location, _),) = artifact.files.values()
    whole = artifact.store.read(location)
    artifact.store.write(location, bytes(len(whole)))
    try:
        yield
    finally:
        artifact.store.write(location, whole)


@contextmanager
def held_back(site, overrides):
    """Yields a run that is checked and written. It is submitted by the caller, and followed to its end afterwards."""
    run = api._begin(api.load_recipe(CLUSTER_STUDY, overrides), site)
    yield run
    site.kubeflow.finish(run, site, RunConsole(run, quiet=False))


def failure(run, step):
    status = run.status(step)
    assert not (status and status.manifest), f"{step} took damaged input"
    return status.error if status and status.error else ""


def test_a_failed_trainjob_and_a_failed_step_say_why_and_are_retried(site, finished):
    print()
    with held_back(site, ["pretrain.mae.seed=1"]) as run, damaged(run.artifact(("select",), "samples-expansion")):
        with damaged(run.artifact(("split",), "split")):
            site.kubeflow.submit(run, site, RunConsole(run, quiet=False))
            cause = waited_for(lambda: "logs are in" in (error := failure(run, PRETRAIN)) and error)
        print(f"As intended, {PRETRAIN} failed: {cause}")
        assert "split.parquet is damaged" in cause
        assert b"split.parquet is damaged" in run.store.read(cause.rpartition("logs are in ")[2])
        print(f"As intended, {FINETUNE} failed: {waited_for(lambda: failure(run, FINETUNE))}")
    assert {PRETRAIN, FINETUNE, "evaluate"} <= worked(run)


def test_pretraining_resumes_after_deleted_pods_and_terminate_leaves_no_trainjob(site, finished, namespace):
    print()
    run = api.submit(CLUSTER_STUDY, site, ["pretrain.mae.epochs=1000000", "pretrain.mae.patience=1000000"])
    seen, images = set(), 0

    def next_job():
        """Waits for a new job's first report, and then until it has come far enough for a restart to show."""
        (job,) = waited_for(lambda: [it for it in namespace.jobs() if it["metadata"]["uid"] not in seen])
        seen.add(job["metadata"]["uid"])
        run.store.delete(f"runs/{run.id}/progress/{PRETRAIN}.json")
        first = waited_for(lambda: (progress := run.progress(PRETRAIN)) and progress.done)
        assert first > images, "it began again from nothing"
        return job, waited_for(lambda: (done := run.progress(PRETRAIN).done) > first + 4 * (first - images) and done)

    job, images = next_job()
    namespace.delete_pod(job["metadata"]["ownerReferences"][0]["name"])
    job, images = next_job()
    namespace.delete_pod(max(namespace.pods_of(job)))
    job, images = next_job()
    with connected(site.kubeflow) as kfp:
        kfp.terminate_run(run.submission().id)
    eventually(lambda: not namespace.jobs(), 120, pause=1)
    waited_for(lambda: not namespace.pods_of(job))
    assert wait(run.submission(), site.kubeflow, RunConsole(run, quiet=True)) != "SUCCEEDED"
    run.end("It was terminated.")
