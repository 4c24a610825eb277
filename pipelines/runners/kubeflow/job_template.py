"""What a TrainJob of Kubeflow Trainer says, as far as the site decides it."""

from typing import Any

from embryoflow.pipelines.runners.kubeflow.settings import CA, SCRATCH, Cluster, Pod
from embryoflow.pipelines.runners.runner import SECONDS_TO_STOP, SiteSettings
from embryoflow.shared.storage.artifact import Record

NODE = "node"  # Trainer's name for the job and the container that train
OWN_RUNTIME = {"kind": "TrainingRuntime", "name": "embryoflow"}  # docker/runtime.yaml
MANAGER = "embryoflow.invalid/launcher"  # Trainer wants a domain and a path, and looks up neither
TORCHRUN = {
    "PET_RDZV_CONF": "timeout=86400",  # a node waits a day for the others to be scheduled, not a quarter of an hour
    "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(SECONDS_TO_STOP - 20),  # for the last checkpoint; 30 seconds otherwise
}


class JobTemplate(Record):
    """A TrainJob but for what depends on the run and on the launcher's pod."""

    namespace: str
    runtime: dict[str, str]
    trainer: dict[str, Any]
    pod: dict[str, Any]

    def spec(self, arguments: list[str], service_account: str) -> dict[str, Any]:
        # Kubeflow's namespaces add Istio's sidecar to every pod, and ranks cannot meet through it.
        pods = {
            "metadata": {"labels": {"sidecar.istio.io/inject": "false"}},
            "spec": self.pod | {"serviceAccountName": service_account},
        }
        jobs = [{"name": NODE, "template": {"spec": {"template": pods}}}]
        patch = {"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
        return {"runtimeRef": self.runtime, "trainer": self.trainer | {"args": arguments}, "runtimePatches": [patch]}


def _stated(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _pod(cluster: Cluster, pod: Pod) -> dict[str, Any]:
    volumes: dict[str, dict[str, Any]] = {"/dev/shm": {"emptyDir": {"medium": "Memory"}}}
    volumes |= {mount: {"persistentVolumeClaim": {"claimName": claim}} for claim, mount in cluster.volumes.items()}
    if cluster.ca:
        volumes[str(CA.parent)] = {"configMap": {"name": cluster.ca}}
    names = {mount: f"embryoflow-{number}" for number, mount in enumerate(volumes)}
    return _stated(
        containers=[{"name": NODE, "volumeMounts": [{"name": names[it], "mountPath": it} for it in volumes]}],
        volumes=[{"name": names[mount]} | source for mount, source in volumes.items()],
        imagePullSecrets=[{"name": name} for name in cluster.pull_secrets],
        nodeSelector=pod.node_selector,
        tolerations=[it.model_dump(exclude_none=True) | {"operator": it.operator} for it in pod.tolerations],
        terminationGracePeriodSeconds=SECONDS_TO_STOP,
    )


def job_template(cluster: Cluster, site: SiteSettings, pod: Pod) -> JobTemplate:
    secrets = [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": cluster.credentials, "key": key, "optional": optional}}}
        for key, optional in cluster.secret_keys.items()
    ]
    variables = [{"name": name, "value": value} for name, value in (TORCHRUN | cluster.environment(pod)).items()]
    requests = _stated(cpu=pod.cpus and f"{pod.cpus:g}", memory=pod.memory, **{SCRATCH: pod.scratch})
    trainer = _stated(
        image=site.images.named("torch"),
        command=["embryoflow"],
        env=secrets + variables,
        numNodes=site.resources.nodes,
        numProcPerNode=site.resources.processes,
        resourcesPerNode=_stated(requests=requests, limits=pod.devices),
    )
    runtime = {"name": cluster.runtime} if cluster.runtime else OWN_RUNTIME
    return JobTemplate(namespace=cluster.namespace, runtime=runtime, trainer=trainer, pod=_pod(cluster, pod))
