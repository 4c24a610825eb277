"""The launcher against a real Kubernetes API server. No pod runs there, so the tests play Trainer's part."""

import os
import shutil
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
from embryoflow.pipelines.engine.cache import record_cached
from embryoflow.pipelines.engine.execute import execute
from embryoflow.pipelines.runners.kubeflow import trainjob
from embryoflow.pipelines.runners.kubeflow.settings import Pod
from tests.pipelines.runners.kubeflow.stand_in import compiled
from tests.servers import eventually, free_port, listens, program, serving
from tests.support import as_trainer_sets, on_volume, run_in_process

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
trainjob.SECONDS_BETWEEN_LOOKS, trainjob.OVERDUE = 0.1, trainjob.timedelta(0)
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
        self.custom, self.core = client.CustomObjectsApi(self.admin), client.CoreV1Api(self.admin)

    def set_up(self, schema):
        core, rbac = self.core, client.RbacAuthorizationV1Api(self.admin)
        eventually(lambda: answers(lambda: core.create_namespace({"metadata": {"name": NAMESPACE}})))
        client.ApiextensionsV1Api(self.admin).create_custom_resource_definition(schema)
        role, binding = yaml.safe_load_all(RBAC.read_text())
        rbac.create_namespaced_role(NAMESPACE, role, field_validation="Strict")
        rbac.create_namespaced_role_binding(NAMESPACE, binding, field_validation="Strict")
        policy, binding = yaml.safe_load_all(Path(__file__).with_name("webhook.yaml").read_text())
        admission = client.AdmissionregistrationV1Api(self.admin)
        admission.create_validating_admission_policy(policy)
        admission.create_validating_admission_policy_binding(binding)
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

    def pod(self, job=None, **spec):
        """A launcher's, or one of that job's. It is a record alone."""
        labels = {"jobset.sigs.k8s.io/jobset-name": job["metadata"]["name"]} if job else {}
        spec |= {"serviceAccountName": "default-editor", "containers": [{"name": "node", "image": "none"}]}
        made = {"metadata": {"generateName": "pod-", "labels": labels}, "spec": spec}
        return self.core.create_namespaced_pod(NAMESPACE, made).metadata.name

    def fail(self, pod, reason="Error"):
        ended = {"name": "node", "image": "", "imageID": "", "ready": False, "restartCount": 0}
        ended["state"] = {"terminated": {"exitCode": 137, "reason": reason}}
        status = {"status": {"phase": "Failed", "containerStatuses": [ended]}}
        self.core.patch_namespaced_pod_status(pod, NAMESPACE, status)

    @contextmanager
    def launcher(self, arguments, account="default-editor", **variables):
        files = [self.folder / "apiserver.crt", self.folder / account]
        address = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self.port)}
        variables["EMBRYOFLOW_POD"] = self.pod()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, "-c", LAUNCHER, *arguments, *files], env=os.environ | address | variables, **pipes
        ) as process:
            try:
                process.pod = variables["EMBRYOFLOW_POD"]
                yield process
            finally:
                process.kill()

    def node(self, job, rank, port):
        return self.launcher(job["spec"]["trainer"]["args"], **as_trainer_sets(2, rank, port))

    def followed_by(self, launcher):
        assert any("Following" in line for line in launcher.stdout), launcher.stderr.read()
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
    _cluster.core.delete_collection_namespaced_pod(NAMESPACE, grace_period_seconds=0)
    return _cluster


@pytest.fixture
def run(study):
    """One whose next step is pretraining, to be done anew."""
    run = run_in_process("study.toml", Site(), until="select")
    return run.create(run.store, run.plan.model_copy(update={"forced": [STEP]}), run.id)


@pytest.fixture
def arguments(study, run, tmp_path):
    """The launcher's, as the example cluster's pipeline has them."""
    cluster = on_volume(study).kubeflow
    cluster = cluster.model_copy(update={"pods": (*cluster.pods, Pod(steps="pretrain", resources={"rdma/hca": 1}))})
    site = on_volume(study).model_copy(update={"store": run.store.root, "endpoint": None, "kubeflow": cluster})
    api.compile("study.toml", tmp_path / "p.yaml", site)
    return compiled(tmp_path / "p.yaml")[STEP].arguments(run.id, tmp_path)


def test_a_launcher_follows_its_job_to_success(cluster, run, arguments):
    with cluster.launcher(arguments) as launcher:
        job = cluster.followed_by(launcher)
        assert job["metadata"]["ownerReferences"][0]["name"] == launcher.pod
        trainer = job["spec"]["trainer"]
        assert (trainer["numNodes"], trainer["numProcPerNode"]) == (2, 8)
        assert trainer["resourcesPerNode"]["limits"] == {"nvidia.com/gpu": 8, "rdma/hca": 1}
        assert trainer["resourcesPerNode"]["requests"]["ephemeral-storage"] == "100Gi"
        keys = [it["valueFrom"]["secretKeyRef"] for it in trainer["env"] if "valueFrom" in it]
        assert keys[-1] == {"name": "embryoflow-s3", "key": "AWS_SESSION_TOKEN", "optional": True}
        variables = {it["name"]: it.get("value") for it in trainer["env"]}
        assert variables["EMBRYOFLOW_GPUS_GIVEN"]
        assert 240 < int(variables["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"]) < 300
        assert trainer["command"] == ["embryoflow"]
        assert "0 of 2 nodes have started" in str(eventually(lambda: run.progress(STEP)))
        port = free_port()
        with cluster.node(job, 0, port) as first, cluster.node(job, 1, port) as second:
            assert [node.wait(240) for node in (first, second)] == [0, 0]
        cluster.end(job, "Complete")
        assert launcher.wait(60) == 0
    assert run.status(STEP).status == "done"
    assert not cluster.jobs()


def test_a_failed_job_gives_its_cause_and_a_retry_waits_for_its_pods_to_go(cluster, run, arguments):
    with cluster.launcher(arguments) as launcher:
        cluster.fail(rank := cluster.pod(failed := cluster.followed_by(launcher)), "OOMKilled")
        run.fail(STEP, "Its peer hung up.")
        cluster.end(failed, "Failed", "a job failed")
        assert launcher.wait(60) == 1
    own, job, pod, log = run.status(STEP).error.splitlines()
    assert (own, pod) == ("Its peer hung up.", f"{rank}: OOMKilled, exit code 137")
    assert job.endswith("a job failed")
    assert Path(log.rpartition(" ")[2]).read_text().startswith(f"== {rank}")
    with cluster.launcher(arguments) as launcher:
        eventually(lambda: "waiting for an earlier TrainJob" in str(run.progress(STEP)))
        assert not cluster.jobs()
        cluster.core.delete_namespaced_pod(rank, NAMESPACE)
        cluster.end(cluster.followed_by(launcher), "Complete")
        assert launcher.wait(60) == 1
    assert "wrote no result" in run.status(STEP).error


def test_another_run_of_the_same_work_starts_no_second_job_while_the_first_launcher_lives(cluster, run, arguments):
    other = run.create(run.store, run.plan)
    record_cached(other, run.finished())
    with cluster.launcher(arguments) as killed:
        first = cluster.followed_by(killed)
    with cluster.launcher([it.replace(run.id, other.id) for it in arguments]) as launcher:
        eventually(lambda: other.progress(STEP))
        assert cluster.jobs() == [first]
        cluster.fail(killed.pod)
        assert other.id in cluster.followed_by(launcher)["spec"]["trainer"]["args"]


def test_a_launcher_that_waited_for_the_same_work_starts_no_job(cluster, run, arguments):
    other = run.create(run.store, run.plan.model_copy(update={"forced": []}))
    record_cached(other, run.finished())
    shutil.rmtree(run.store.locate("steps/pretrain"))
    with cluster.launcher(arguments) as first:
        job = cluster.followed_by(first)
        with cluster.launcher([it.replace(run.id, other.id) for it in arguments]) as second:
            eventually(lambda: other.progress(STEP))
            execute(run, run.node(STEP))
            cluster.end(job, "Complete")
            assert (first.wait(60), second.wait(60)) == (0, 0)
    assert other.status(STEP).status == "cached"


def test_a_node_that_waits_for_its_peer_deletes_the_job_of_a_launcher_that_had_no_time_to(cluster, arguments):
    with cluster.launcher(arguments) as killed:
        job = cluster.followed_by(killed)
    with cluster.node(job, 0, port := free_port()) as node:
        eventually(lambda: listens(port))
        assert cluster.jobs()
        cluster.fail(killed.pod)
        eventually(lambda: not cluster.jobs(), 60)
        node.terminate()
        assert node.wait(30) != 0
        assert not listens(port)


def test_a_pod_on_a_dead_machine_fails_the_job_and_holds_up_no_retry(cluster, run, arguments):
    with cluster.launcher(arguments) as launcher:
        lost = cluster.pod(cluster.followed_by(launcher), nodeName="dead")
        cluster.core.delete_namespaced_pod(lost, NAMESPACE, grace_period_seconds=1)
        assert launcher.wait(60) == 1
    assert f"{lost}: its node dead does not answer" in run.status(STEP).error
    with cluster.launcher(arguments) as launcher:
        job = cluster.followed_by(launcher)
        eventually(lambda: "0 of 2" in launcher.stdout.readline())
        assert cluster.jobs() == [job]


def test_cancelling_deletes_the_job(cluster, arguments):
    with cluster.launcher(arguments) as launcher:
        cluster.followed_by(launcher)
        launcher.send_signal(signal.SIGTERM)
        assert launcher.wait(60) != 0
    assert not cluster.jobs()


@pytest.mark.parametrize(
    ("account", "old", "new", "cause"),
    [
        ("stranger", "", "", "Apply docker/rbac.yaml"),
        ("default-editor", "numNodes", "numNode", "unknown field"),
        ("default-editor", "PET_RDZV_CONF", "PET_NNODES", "reserved envs"),
        ("default-editor", '"TrainingRuntime"', '"ClusterTrainingRuntime"', "Apply docker/runtime.yaml"),
    ],
)
def test_a_refusal_is_given_with_the_remedy_that_fits(cluster, arguments, account, old, new, cause):
    with cluster.launcher([argument.replace(old, new) for argument in arguments], account) as launcher:
        said = launcher.communicate(timeout=60)[1]
    assert cause in said
    assert ("rbac.yaml" in said) == (account == "stranger")
    assert not cluster.jobs()
