"""A step on several nodes: the launcher's pod creates a TrainJob and follows it, and the job ends with that pod."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Thread
from typing import Any

from kubernetes import client, config
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from embryoflow.pipelines.runners.kubeflow.job_template import NODE, JobTemplate
from embryoflow.shared.errors import EmbryoflowError

GROUP, VERSION, PLURAL = "trainer.kubeflow.org", "v1alpha1", "trainjobs"
SECONDS_BETWEEN_LOOKS, SECONDS_TO_ANSWER = 5, 60
OVERDUE = timedelta(minutes=2)  # past the end of a deleted pod's grace
LOG_LINES = 1000  # of each pod

Object = dict[str, Any]


class JobFailed(EmbryoflowError):
    """Its message says how the job and each of its pods ended."""

    log = ""


def _if_found(call: Callable[..., Any], *arguments: object, **options: object) -> Any:
    try:
        return call(*arguments, **options, _request_timeout=SECONDS_TO_ANSWER)
    except client.ApiException as error:
        if error.status == 404:
            return None
        raise


def _conditions(job: Object) -> dict[str, str]:
    """Returns the conditions that hold, with their messages."""
    return {it["type"]: it["message"] for it in job.get("status", {}).get("conditions", ()) if it["status"] == "True"}


def _is_lost(pod: client.V1Pod) -> bool:
    """A pod on a machine that has died stays Terminating, and its job never fails."""
    return bool(pod.metadata.deletion_timestamp) and datetime.now(UTC) - pod.metadata.deletion_timestamp > OVERDUE


def _trouble(pod: client.V1Pod) -> str | None:
    """Says why a pod has not started, or how it failed."""
    if _is_lost(pod):
        return f"its node {pod.spec.node_name} does not answer"
    if pod.status.message:  # of an eviction
        return pod.status.message
    for container in pod.status.container_statuses or ():
        if (ended := container.state.terminated) and ended.exit_code:
            return f"{ended.reason}, exit code {ended.exit_code}"
        if (waiting := container.state.waiting) and waiting.message:
            return f"{waiting.reason}: {waiting.message}"
    return next((it.message for it in pod.status.conditions or () if it.reason == "Unschedulable"), None)


class TrainJob:
    """The job of that name, reached with the pod's own account and never with a kubeconfig."""

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace, self.name, self.place = namespace, name, (GROUP, VERSION, namespace, PLURAL)
        self.selector = f"jobset.sigs.k8s.io/jobset-name={name}"
        settings = client.Configuration()
        config.load_incluster_config(settings)
        settings.retries = Retry(total=15, backoff_factor=0.5, backoff_max=30, status_forcelist=[500, 502, 503, 504])
        connection = client.ApiClient(settings)
        self.jobs, self.core = client.CustomObjectsApi(connection), client.CoreV1Api(connection)

    def _read(self) -> Object | None:
        return _if_found(self.jobs.get_namespaced_custom_object, *self.place, self.name)

    def _pods(self) -> list[client.V1Pod]:
        return _if_found(self.core.list_namespaced_pod, self.namespace, label_selector=self.selector).items

    def _delete(self, job: Object) -> None:
        with suppress(client.ApiException):  # it is gone, or another has its name by now
            only_this = {"preconditions": {"uid": job["metadata"]["uid"]}}
            _if_found(self.jobs.delete_namespaced_custom_object, *self.place, self.name, body=only_this)

    def _delete_if_orphaned(self) -> None:
        if job := self._read():
            (owner,) = job["metadata"]["ownerReferences"]
            launcher = _if_found(self.core.read_namespaced_pod, owner["name"], self.namespace)
            if not launcher or launcher.status.phase in ("Failed", "Succeeded"):
                self._delete(job)

    def _wait_for_turn(self, tell: Callable[[str], None]) -> None:
        """Waits until no other job does this work, or has a pod left that may yet write a checkpoint."""
        while True:
            self._delete_if_orphaned()
            if not self._read() and all(map(_is_lost, self._pods())):
                return
            tell(f"waiting for an earlier TrainJob {self.name} of the same work to end")
            time.sleep(SECONDS_BETWEEN_LOOKS)

    def _create(self, template: JobTemplate, arguments: list[str], pod: str) -> Object | None:
        """Returns the job, or None if another launcher was quicker."""
        launcher = self.core.read_namespaced_pod(pod, self.namespace, _request_timeout=SECONDS_TO_ANSWER)
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": launcher.metadata.uid}
        body = {
            "apiVersion": f"{GROUP}/{VERSION}",
            "kind": "TrainJob",
            "metadata": {"name": self.name, "ownerReferences": [owner]},
            "spec": template.spec(arguments, launcher.spec.service_account_name),
        }
        try:
            create = self.jobs.create_namespaced_custom_object
            return create(*self.place, body, field_validation="Strict", _request_timeout=SECONDS_TO_ANSWER)
        except client.ApiException as error:
            if error.status == 409:
                return None
            raise

    def _log(self, pod: client.V1Pod) -> str:
        with suppress(client.ApiException, HTTPError):  # a pod that never started has none, nor one on a lost node
            read = partial(self.core.read_namespaced_pod_log, container=NODE, tail_lines=LOG_LINES)
            return f"== {pod.metadata.name}\n{read(pod.metadata.name, self.namespace, _request_timeout=10)}\n"
        return ""

    def _follow(self, created: Object, tell: Callable[[str], None]) -> None:
        print(f"Following the TrainJob {self.name}. Its log: kubectl logs -l {self.selector}", flush=True)
        nodes = created["spec"]["trainer"]["numNodes"]
        lost_before = {pod.metadata.uid for pod in self._pods() if _is_lost(pod)}
        while (job := self._read()) and job["metadata"]["uid"] == created["metadata"]["uid"]:
            conditions, pods = _conditions(job), [pod for pod in self._pods() if pod.metadata.uid not in lost_before]
            troubles = [f"{pod.metadata.name}: {trouble}" for pod in pods if (trouble := _trouble(pod))]
            if "Complete" in conditions:
                return
            if "Failed" in conditions or any(map(_is_lost, pods)):
                cause = conditions.get("Failed", "a node was lost")
                failure = JobFailed(f"The TrainJob {self.name} failed: {cause}", *troubles)
                failure.log = "".join(self._log(pod) for pod in pods if not _is_lost(pod))
                raise failure
            if (started := sum(pod.status.phase != "Pending" for pod in pods)) < nodes:
                why = troubles[0] if troubles else f"If that lasts: kubectl -n {self.namespace} get events"
                tell(f"{started} of {nodes} nodes have started. {why}")
            time.sleep(SECONDS_BETWEEN_LOOKS)
        raise EmbryoflowError(f"The TrainJob {self.name} was deleted before it finished.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except client.ApiException as error:
            remedy = {403: "Apply docker/rbac.yaml.", 404: "Is Kubeflow Trainer installed?"}.get(error.status, "")
            if "denied" in str(error.body):  # by an admission webhook, which also answers 403
                remedy = "Apply docker/runtime.yaml, or see `kubeflow.runtime`." if "not found" in error.body else ""
            raise EmbryoflowError(f"Kubernetes refused the TrainJob {self.name}. {remedy}", error.body) from None
        except HTTPError as error:
            raise EmbryoflowError(f"Kubernetes did not answer for the TrainJob {self.name}: {error}") from None

    def run(
        self,
        template: JobTemplate,
        arguments: list[str],
        pod: str,
        tell: Callable[[str], None],
        is_done: Callable[[], bool],
    ) -> None:
        """Returns once the work is done. `pod` is the launcher's own, and `tell` hears why nothing moves."""
        with self._explained():
            job = None
            while not job:
                self._wait_for_turn(tell)
                if is_done():
                    return
                job = self._create(template, arguments, pod)
            try:
                self._follow(job, tell)
            finally:
                self._delete(job)

    def end_with_launcher(self) -> None:
        """For a node to call. Argo leaves a terminated launcher under a second, which may be too short to delete it."""

        def watch() -> None:
            while True:
                time.sleep(3 * SECONDS_BETWEEN_LOOKS)
                with suppress(client.ApiException, HTTPError):
                    self._delete_if_orphaned()

        Thread(target=watch, daemon=True).start()
