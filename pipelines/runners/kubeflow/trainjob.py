"""A step on several nodes: a TrainJob of Kubeflow Trainer, and the launcher that follows it."""

import time
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from kubernetes import client, config
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from embryoflow.pipelines.runners.kubeflow.settings import Cluster, Pod
from embryoflow.pipelines.runners.runner import SECONDS_TO_STOP, SiteSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.artifact import Record, digest
from embryoflow.shared.storage.common import CA_FILE, CREDENTIALS

GROUP, VERSION, PLURAL = "trainer.kubeflow.org", "v1alpha1", "trainjobs"
GPU = "nvidia.com/gpu"
CA = PurePosixPath("/etc/embryoflow/ca.crt")
NODE = "node"  # Trainer's name for the job and the container that train
SECONDS_BETWEEN_LOOKS = 5


class Template(Record):
    """A TrainJob but for its name and its arguments, which depend on the run."""

    namespace: str
    spec: dict[str, Any]


def _stated(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def template(cluster: Cluster, site: SiteSettings, pod: Pod) -> Template:
    volumes: dict[str, dict[str, Any]] = {"/dev/shm": {"emptyDir": {"medium": "Memory"}}}
    volumes |= {mount: {"persistentVolumeClaim": {"claimName": claim}} for claim, mount in cluster.volumes.items()}
    environment: list[dict[str, Any]] = [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": cluster.credentials, "key": key}}}
        for key in (CREDENTIALS if cluster.credentials else ())
    ]
    if cluster.ca:
        volumes[str(CA.parent)] = {"configMap": {"name": cluster.ca}}
        environment.append({"name": CA_FILE, "value": str(CA)})
    names = {mount: f"embryoflow-{number}" for number, mount in enumerate(volumes)}
    pod_spec = _stated(
        containers=[{"name": NODE, "volumeMounts": [{"name": names[it], "mountPath": it} for it in volumes]}],
        volumes=[{"name": names[mount]} | source for mount, source in volumes.items()],
        serviceAccountName=cluster.service_account,
        imagePullSecrets=[{"name": name} for name in cluster.pull_secrets],
        nodeSelector=pod.node_selector,
        tolerations=[it.model_dump(exclude_none=True) | {"operator": it.operator} for it in pod.tolerations],
        terminationGracePeriodSeconds=SECONDS_TO_STOP,
    )
    trainer = _stated(
        image=site.images.torch,
        command=["torchrun", "-m", "embryoflow.pipelines"],
        env=environment,
        numNodes=site.resources.nodes,
        numProcPerNode=site.resources.processes,
        resourcesPerNode=_stated(
            requests=_stated(cpu=pod.cpus and f"{pod.cpus:g}", memory=pod.memory), limits=_stated(**{GPU: pod.gpus})
        ),
    )
    # Kubeflow's namespaces add Istio's sidecar to every pod, and ranks cannot meet through it.
    pods = {"metadata": {"labels": {"sidecar.istio.io/inject": "false"}}, "spec": pod_spec}
    jobs = [{"name": NODE, "template": {"spec": {"template": pods}}}]
    patch = {"manager": "embryoflow", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
    spec = {"runtimeRef": {"name": cluster.runtime}, "trainer": trainer, "runtimePatches": [patch]}
    return Template(namespace=cluster.namespace, spec=spec)


class TrainJob:
    """Its name depends on its arguments alone, so a launcher that is retried finds the job of the one before."""

    def __init__(self, wanted: Template, arguments: list[str]) -> None:
        self.name, self.place = f"embryoflow-{digest(arguments)[:16]}", (GROUP, VERSION, wanted.namespace, PLURAL)
        spec = wanted.spec | {"trainer": wanted.spec["trainer"] | {"args": arguments}}
        kind = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "TrainJob"}
        self.body = kind | {"metadata": {"name": self.name}, "spec": spec}
        settings = client.Configuration()
        config.load_incluster_config(settings)  # the pod's own account, and never a kubeconfig
        settings.retries = Retry(total=15, backoff_factor=0.5, backoff_max=30, status_forcelist=[500, 502, 503, 504])
        self.api = client.CustomObjectsApi(client.ApiClient(settings))

    def _conditions(self) -> dict[str, str] | None:
        """Returns the conditions that hold, with their messages, or None if there is no such job."""
        try:
            job = self.api.get_namespaced_custom_object(*self.place, self.name, _request_timeout=60)
        except client.ApiException as error:
            if error.status == 404:
                return None
            raise
        conditions = job.get("status", {}).get("conditions", ())
        return {it["type"]: it["message"] for it in conditions if it["status"] == "True"}

    def _delete(self) -> None:
        with suppress(client.ApiException):
            self.api.delete_namespaced_custom_object(*self.place, self.name, _request_timeout=60)

    def _follow(self) -> None:
        if {"Failed", "Complete"} & set(self._conditions() or ()):
            self._delete()
            while self._conditions() is not None:
                time.sleep(1)
        if self._conditions() is None:
            self.api.create_namespaced_custom_object(*self.place, self.body, field_validation="Strict")
        pods = f"jobset.sigs.k8s.io/jobset-name={self.name}"
        print(f"Following the TrainJob {self.name}. Its log: kubectl logs -l {pods}", flush=True)
        while (conditions := self._conditions()) is not None and "Complete" not in conditions:
            if "Failed" in conditions:  # the job stays, for its pods' logs
                raise EmbryoflowError(f"The TrainJob {self.name} failed: {conditions['Failed']}")
            time.sleep(SECONDS_BETWEEN_LOOKS)
        if conditions is None:
            raise EmbryoflowError(f"The TrainJob {self.name} was deleted before it finished.")
        self._delete()

    def run(self) -> None:
        """Creates the job or takes it up, and returns once it is complete. An interruption deletes it."""
        try:
            self._follow()
        except KeyboardInterrupt:
            self._delete()
            raise
        except client.ApiException as error:
            remedy = {403: "Apply docker/rbac.yaml.", 404: "Is Kubeflow Trainer installed?"}.get(error.status, "")
            raise EmbryoflowError(f"Kubernetes refused the TrainJob {self.name}. {remedy}\n{error.body}") from None
        except HTTPError as error:
            raise EmbryoflowError(f"Kubernetes did not answer for the TrainJob {self.name}: {error}") from None
