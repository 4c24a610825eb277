"""The compiled pipeline's containers as real pods, from our images, on a one-node Kubernetes of our own."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from kubernetes import client, config

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.runners.images import Images
from embryoflow.shared.errors import StepFailed
from tests.pipelines.runners.kubeflow.containerd import link_images
from tests.pipelines.runners.kubeflow.stand_in import TOKEN, compiled, pipelines_server
from tests.servers import CREDENTIALS, certificate, eventually, minio_server
from tests.support import run_in_process, table, worked

NODE, NAMESPACE = "10.244.0.1", "default"
ONE_NODE = Path(__file__).parents[3] / "one-node"


def pod_of(task, command):
    """As KFP's compiler and driver make it."""
    settings, asked = task.kubernetes, task.container.get("resources", {})
    volumes = {it["mountPath"]: {"persistentVolumeClaim": {"claimName": it["constant"]}} for it in settings["pvcMount"]}
    volumes |= {it["mountPath"]: {"configMap": {"name": it["configMapName"]}} for it in settings["configMapAsVolume"]}
    volumes |= {it["mountPath"]: {"emptyDir": {"medium": it["medium"]}} for it in settings["emptyDirMounts"]}
    secrets = [
        {"name": key["envVar"], "valueFrom": {"secretKeyRef": reference | {"key": key["secretKey"]}}}
        for it in settings["secretAsEnv"]
        for reference in [{"name": it["secretName"], "optional": it.get("optional", False)}]
        for key in it["keyToEnv"]
    ]
    limits = {gpu["resourceType"]: gpu["resourceCount"]} if (gpu := asked.get("accelerator")) else {}
    main = {
        "name": "main",
        "image": task.container["image"],
        "command": command,
        "env": [*task.container["env"], *secrets, {"name": "OMP_NUM_THREADS", "value": "1"}],
        "resources": {"requests": {"memory": asked["resourceMemoryRequest"]}, "limits": limits},
        "volumeMounts": [{"name": f"v{number}", "mountPath": path} for number, path in enumerate(volumes)],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "restartPolicy": "Never",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "initContainers": settings.get("initContainers", []),
        "containers": [main],
        "volumes": [{"name": f"v{number}"} | source for number, source in enumerate(volumes.values())],
    }
    return {"metadata": {"generateName": "step-"}, "spec": spec}


class Node:
    def __init__(self, folder):
        self.core = client.CoreV1Api(config.new_client_from_config(str(folder / "kubeconfig")))

    def furnish(self, files, authority):
        """Makes what docs/cluster.md asks of a namespace, and has the node offer a GPU that it lacks."""
        eventually(lambda: self.core.list_namespaced_service_account(NAMESPACE).items and self.core.list_node().items)
        self.core.create_namespaced_secret(NAMESPACE, {"metadata": {"name": "keys"}, "stringData": CREDENTIALS})
        self.core.create_namespaced_config_map(NAMESPACE, {"metadata": {"name": "ca"}, "data": {"ca.crt": authority}})
        named, storage, access = {"metadata": {"name": "files"}}, {"storage": "1Gi"}, {"accessModes": ["ReadOnlyMany"]}
        self.core.create_persistent_volume(
            named | {"spec": access | {"capacity": storage, "hostPath": {"path": files}}}
        )
        claim = named | {"spec": access | {"resources": {"requests": storage}}}
        self.core.create_namespaced_persistent_volume_claim(NAMESPACE, claim)
        self.core.patch_node_status("node", {"status": {"capacity": {"nvidia.com/gpu": "1"}}})

    def run(self, pod):
        """Returns whether it ended well, and its log."""
        name = self.core.create_namespaced_pod(NAMESPACE, pod, field_validation="Strict").metadata.name

        def ended():
            phase = self.core.read_namespaced_pod(name, NAMESPACE).status.phase
            return phase in ("Succeeded", "Failed") and phase

        succeeded = eventually(ended, 300, pause=0.3) == "Succeeded"
        log = self.core.read_namespaced_pod_log(name, NAMESPACE, _preload_content=False).data.decode()
        return succeeded, log

    def attempt(self, task):
        succeeded, log = self.run(pod_of(task, [*task.container["command"], *task.arguments("job-1", Path("/tmp"))]))
        print(log)
        return succeeded


@contextmanager
def in_network_of(process):
    """Moves this thread, and so the threads and processes that it starts."""
    with Path("/proc/thread-self/ns/net").open() as own, Path(f"/proc/{process.pid}/ns/net").open() as other:
        os.setns(other, os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(own, os.CLONE_NEWNET)


@pytest.fixture(scope="module")
def node(engine, _finished_study, tmp_path_factory):
    folder, store = tmp_path_factory.mktemp("node"), tmp_path_factory.mktemp("store")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder / "containerd", ignore_errors=True)
        process = stack.enter_context(subprocess.Popen([ONE_NODE, folder]))
        stack.callback(process.kill)
        eventually(lambda: (folder / "started").exists() or process.poll() is not None)
        assert process.poll() is None, "the node did not start"
        stack.enter_context(in_network_of(process))
        engine("docker", "build", "--tag", "pause:1", "-", input='FROM base\nENTRYPOINT ["sleep", "infinity"]')
        link_images(engine, folder, ["pause:1", *map(Images().named, ("light", "torch"))])
        authority = certificate(store / "certs", NODE)
        stack.enter_context(minio_server(store, 9000, NODE))
        _finished_study.chmod(0o755)
        (started := Node(folder)).furnish(str(_finished_study), authority.read_text())
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in (CREDENTIALS | {"SSL_CERT_FILE": str(authority), "KFP_TOKEN": TOKEN}).items():
            patch.setenv(name, value)
        yield started


@pytest.fixture
def site_with(node, study):
    with pipelines_server(node.attempt) as server:
        cluster = {"host": server.host, "namespace": NAMESPACE, "credentials": "keys", "ca": "ca", "retries": 0}

        def site(**pod):
            pods = {"volumes": {"files": str(study)}, "pods": [{"memory": "1Gi"}, {"steps": "embed"} | pod]}
            return Site(store="s3://study/store", endpoint=f"https://{NODE}:9000", kubeflow=cluster | pods)

        yield site


def test_a_study_on_a_claim_runs_in_pods_as_it_does_here(site_with):
    run, here = api.submit("study.toml", site_with(scratch="1Gi"), wait=True, quiet=True), run_in_process("study.toml")
    assert worked(run) == set(run.plan.wanted)
    assert table(run, "evaluate", "predictions").equals(table(here, "evaluate", "predictions"))
    assert {manifest.device for manifest in run.finished().values()} == {"CPU"}


def test_a_pod_has_its_user_and_its_shared_memory(node, site_with, tmp_path):
    api.compile("study.toml", tmp_path / "p.yaml", site_with())
    probe = "import json, os, shutil; print(json.dumps([os.getuid(), shutil.disk_usage('/dev/shm').total]))"
    _, log = node.run(pod_of(compiled(tmp_path / "p.yaml")["pretrain-mae"], ["python", "-c", probe]))
    user, shared = json.loads(log)
    assert user == 1000
    assert shared > 2**30  # 64 MB without the mount


def test_a_pod_that_is_given_a_gpu_and_finds_none_says_so(site_with):
    site = site_with(gpus=1)
    parent = run_in_process("study.toml", site.model_copy(update={"kubeflow": None}), until="embed")
    with pytest.raises(StepFailed, match=r"was given a GPU, and torch .* cannot use it: .*driver"):
        api.rerun(parent.id, "embed", site, quiet=True)
