"""The keys of a site's [kubeflow] table."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from embryoflow.pipelines.graph import COMPONENTS, is_named
from embryoflow.pipelines.runners.runner import AbsolutePath, Endpoint, SiteSettings, without_password
from embryoflow.shared.certificates import CA_FILE
from embryoflow.shared.errors import suggest
from embryoflow.shared.settings import GPUS_GIVEN, OneOrMore, Settings
from embryoflow.shared.storage.common import CREDENTIALS, SESSION_TOKEN
from embryoflow.shared.storage.store import Store

GPU, GPU_SLICE, SCRATCH = "nvidia.com/gpu", "nvidia.com/mig-", "ephemeral-storage"
CA = PurePosixPath("/etc/embryoflow/ca.crt")
POD_NAME = "EMBRYOFLOW_POD"  # the variable in which a launcher finds the name of its own pod

Bytes = Annotated[str, Field(pattern=r"^\d+[KMGT]i?$")]
KubernetesName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]


def _a_step(name: str) -> str:
    if name.partition("-")[0] not in COMPONENTS:
        raise ValueError(f"No step's name begins so. {suggest(name, COMPONENTS)}")
    return name


def _a_volume(name: str) -> str:
    if "." in name or len(name) > 63:
        raise ValueError("Kubeflow names a volume after it, so it may hold no dot and at most 63 characters.")
    return name


VolumeName = Annotated[KubernetesName, AfterValidator(_a_volume)]
DeviceName = Annotated[str, Field(pattern=r"^[a-z0-9.-]+/[\w.-]+$")]


class Toleration(Settings):
    key: str
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None

    @property
    def operator(self) -> Literal["Exists", "Equal"]:
        return "Exists" if self.value is None else "Equal"


class Pod(Settings):
    """What some steps ask of the cluster."""

    steps: OneOrMore[Annotated[str, AfterValidator(_a_step)]] | None = None  # by default all
    cpus: PositiveFloat | None = None
    memory: Bytes | None = None
    scratch: Bytes | None = None  # of the node's disk
    gpus: NonNegativeInt = 0
    resources: dict[DeviceName, PositiveInt] = {}  # other devices, such as RDMA adapters
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()

    @property
    def devices(self) -> dict[str, int]:
        return ({GPU: self.gpus} if self.gpus else {}) | self.resources

    def for_launcher(self) -> "Pod":
        return self.model_copy(update={"gpus": 0, "resources": {}, "scratch": None})


class Cluster(Settings):
    host: Annotated[str, Field(pattern=r"^https?://"), AfterValidator(without_password)]
    namespace: KubernetesName
    experiment: str = "embryoflow"
    endpoint: Endpoint | None = None  # the store as pods reach it, where that differs
    service_account: KubernetesName | None = None
    credentials: KubernetesName | None = None  # a Secret with the store's keys
    ca: VolumeName | None = None  # a ConfigMap with ca.crt
    pull_secrets: tuple[KubernetesName, ...] = ()
    volumes: dict[VolumeName, AbsolutePath] = {}  # claims, and where each is mounted
    retries: NonNegativeInt = 2
    runtime: KubernetesName | None = None  # a ClusterTrainingRuntime, in place of docker/runtime.yaml
    pods: tuple[Pod, ...] = ()

    def pod(self, step: str | None) -> Pod:
        """Returns what a step asks for. Later entries override earlier ones, key by key."""
        merged: dict[str, object] = {}
        for entry in self.pods:
            if entry.steps is None or (step and any(is_named(step, name) for name in entry.steps)):
                merged |= entry.model_dump(exclude_unset=True)
        return Pod.model_validate(merged)

    @property
    def secret_keys(self) -> dict[str, bool]:
        """The variables that pods take from the Secret, and whether each may be missing."""
        return dict.fromkeys(CREDENTIALS, False) | {SESSION_TOKEN: True} if self.credentials else {}

    def environment(self, pod: Pod) -> dict[str, str]:
        variables = {CA_FILE: str(CA)} if self.ca else {}
        if any(kind.startswith((GPU, GPU_SLICE)) for kind in pod.devices):
            variables[GPUS_GIVEN] = "1"
        return variables

    def store_for_pods(self, site: SiteSettings) -> Store:
        """Returns the store as pods reach it: with the Secret if there is one, and never with a profile."""
        access = site.s3.model_copy(update={"profile": None, "role": site.s3.role and not self.credentials})
        if self.endpoint:  # the proxy is the way to the other one
            access = access.model_copy(update={"proxy": None})
        return Store(site.located_store.root, self.endpoint or site.endpoint, access)
