"""The launcher against a real Kubernetes API server. No pod runs there, so the tests play Trainer's part."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from kubernetes import client
from urllib3.exceptions import HTTPError

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.runners.kubeflow import trainjob
from tests.pipelines.runners.kubeflow.stand_in import compiled
from tests.servers import eventually, free_port, program, serving
from tests.support import on_nodes, on_volume, run_in_process

NAMESPACE, STEP = "embryology", "pretrain-mae"
JOBS = (trainjob.GROUP, trainjob.VERSION, NAMESPACE, trainjob.PLURAL)
RBAC = Path(__file__).parents[4] / "docker/rbac.yaml"
# The account's files lie elsewhere than in a pod.
LAUNCHER = """
import sys
from kubernetes.config import incluster_config as pod
from embryoflow.pipelines import cli
from embryoflow.pipelines.runners.kubeflow import trainjob
pod.SERVICE_TOKEN_FILENAME, pod.SERVICE_CERT_FILENAME = sys.argv.pop(), sys.argv.pop()
trainjob.SECONDS_BETWEEN_LOOKS = 0.1
cli.main()
"""


def answers(call):
    with suppress(HTTPError, client.ApiException):
        return call()


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        settings = client.Configuration(f"https://127.0.0.1:{port}", {"authorization": "Bearer admin"})
        settings.ssl_ca_cert, settings.retries = str(folder / "apiserver.crt"), 0
        self.admin = client.ApiClient(settings)
        self.custom = client.CustomObjectsApi(self.admin)

    def set_up(self, schema):
        core, rbac = client.CoreV1Api(self.admin), client.RbacAuthorizationV1Api(self.admin)
        eventually(lambda: answers(lambda: core.create_namespace({"metadata": {"name": NAMESPACE}})))
        client.ApiextensionsV1Api(self.admin).create_custom_resource_definition(schema)
        role, binding = yaml.safe_load_all(RBAC.read_text())
        rbac.create_namespaced_role(NAMESPACE, role, field_validation="Strict")
        rbac.create_namespaced_role_binding(NAMESPACE, binding, field_validation="Strict")
        for account in ("default-editor", "stranger"):
            core.create_namespaced_service_account(NAMESPACE, {"metadata": {"name": account}})
            token = core.create_namespaced_service_account_token(account, NAMESPACE, {"spec": {}}).status.token
            (self.folder / account).write_text(token)
        eventually(lambda: answers(lambda: self.custom.list_namespaced_custom_object(*JOBS)))

    def jobs(self):
        return self.custom.list_namespaced_custom_object(*JOBS)["items"]

    def end(self, job, how, message=""):
        now = job["metadata"]["creationTimestamp"]
        condition = {"type": how, "status": "True", "reason": how, "message": message, "lastTransitionTime": now}
        ended = job | {"status": {"conditions": [condition]}}
        self.custom.replace_namespaced_custom_object_status(*JOBS, job["metadata"]["name"], ended)

    @contextmanager
    def launcher(self, arguments, account="default-editor"):
        files = [self.folder / "apiserver.crt", self.folder / account]
        address = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self.port)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, "-c", LAUNCHER, *arguments, *files], env=os.environ | address, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def followed_by(self, launcher):
        assert "Following" in launcher.stdout.readline(), launcher.stderr.read()
        (job,) = self.jobs()
        return job


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    if "EMBRYOFLOW_TRAINJOB_CRD" not in os.environ:
        pytest.skip("EMBRYOFLOW_TRAINJOB_CRD does not name Kubeflow Trainer's definition of a TrainJob")
    folder, port = tmp_path_factory.mktemp("kubernetes"), free_port()
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
    (folder / "tokens").write_text("admin,admin,admin,system:masters\n")
    storage = f"""--data-dir={folder}/etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}
        --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"""
    server = f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --endpoint-reconciler-type=none --cert-dir={folder} --token-auth-file={folder}/tokens --authorization-mode=RBAC
        --service-account-issuer=https://127.0.0.1 --service-account-key-file={folder}/key
        --service-account-signing-key-file={folder}/key --service-cluster-ip-range=10.0.0.0/24"""
    with (
        serving(program("etcd"), *storage.split(), log=folder / "etcd.log"),
        serving(program("kube-apiserver"), *server.split(), log=folder / "server.log"),
    ):
        eventually((folder / "apiserver.key").exists)
        cluster = Cluster(folder, port)
        cluster.set_up(yaml.safe_load(Path(os.environ["EMBRYOFLOW_TRAINJOB_CRD"]).read_text()))
        yield cluster


@pytest.fixture
def cluster(_cluster):
    _cluster.custom.delete_collection_namespaced_custom_object(*JOBS)
    return _cluster


@pytest.fixture
def run(study):
    """One whose next step is pretraining, to be done anew."""
    run = run_in_process("study.toml", Site(), until="select")
    return run.create(run.store, run.plan.model_copy(update={"forced": [STEP]}), run.id)


@pytest.fixture
def arguments(study, run, tmp_path):
    """The launcher's, as the example cluster's pipeline has them."""
    site = on_volume(study).model_copy(update={"store": run.store.root, "endpoint": None})
    api.compile("study.toml", tmp_path / "p.yaml", site)
    return compiled(tmp_path / "p.yaml")[STEP].arguments(run.id, tmp_path)


def test_a_retried_launcher_takes_up_its_job_and_follows_it_to_success(cluster, run, arguments):
    with cluster.launcher(arguments) as killed:
        first = cluster.followed_by(killed)
    with cluster.launcher(arguments) as launcher:
        job = cluster.followed_by(launcher)
        assert job["metadata"]["uid"] == first["metadata"]["uid"]
        trainer = job["spec"]["trainer"]
        assert (trainer["numNodes"], trainer["numProcPerNode"]) == (2, 8)
        assert trainer["resourcesPerNode"]["limits"] == {"nvidia.com/gpu": 8}
        assert trainer["env"][0]["valueFrom"]["secretKeyRef"]["name"] == "embryoflow-s3"
        assert trainer["command"][0] == "torchrun"
        assert [node.wait(240) for node in on_nodes([*trainer["command"][1:], *trainer["args"]], 2)] == [0, 0]
        cluster.end(job, "Complete")
        assert launcher.wait(60) == 0
    assert run.status(STEP).status == "done"
    assert not cluster.jobs()


def test_a_failed_job_fails_the_step_and_a_retry_makes_a_new_one(cluster, run, arguments):
    with cluster.launcher(arguments) as launcher:
        cluster.end(failed := cluster.followed_by(launcher), "Failed", "node 1 was lost")
        assert launcher.wait(60) == 1
    assert "node 1 was lost" in run.status(STEP).error
    with cluster.launcher(arguments) as launcher:
        cluster.end(job := cluster.followed_by(launcher), "Complete")
        assert launcher.wait(60) == 1
    assert job["metadata"]["uid"] != failed["metadata"]["uid"]
    assert "wrote no result" in run.status(STEP).error


def test_cancelling_deletes_the_job(cluster, arguments):
    with cluster.launcher(arguments) as launcher:
        cluster.followed_by(launcher)
        launcher.send_signal(signal.SIGTERM)
        assert launcher.wait(60) != 0
    assert not cluster.jobs()


def test_an_account_without_the_role_and_a_job_with_a_typo_are_refused(cluster, arguments):
    with cluster.launcher(arguments, "stranger") as launcher:
        assert "Apply docker/rbac.yaml" in launcher.communicate(timeout=60)[1]
    with cluster.launcher([argument.replace("numNodes", "numNode") for argument in arguments]) as launcher:
        assert "unknown field" in launcher.communicate(timeout=60)[1]
    assert not cluster.jobs()
