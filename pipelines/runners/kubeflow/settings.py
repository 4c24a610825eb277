"""The keys of a site's [kubeflow] table."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat

from embryoflow.pipelines.graph import COMPONENTS, is_named
from embryoflow.pipelines.runners.runner import AbsolutePath, Endpoint, SiteSettings, without_password
from embryoflow.shared.errors import suggest
from embryoflow.shared.settings import OneOrMore, Settings
from embryoflow.shared.storage.store import Store

Bytes = Annotated[str, Field(pattern=r"^\d+[KMGT]i?$")]
KubernetesName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]


def _a_step(name: str) -> str:
    if name.partition("-")[0] not in COMPONENTS:
        raise ValueError(f"No step's name begins so. {suggest(name, COMPONENTS)}")
    return name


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
    gpus: NonNegativeInt = 0
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class Cluster(Settings):
    host: Annotated[str, Field(pattern=r"^https?://"), AfterValidator(without_password)]
    namespace: KubernetesName
    experiment: str = "embryoflow"
    endpoint: Endpoint | None = None  # the store as pods reach it, where that differs
    service_account: KubernetesName | None = None
    credentials: KubernetesName | None = None  # a Secret with the store's keys
    ca: KubernetesName | None = None  # a ConfigMap with ca.crt
    pull_secrets: tuple[KubernetesName, ...] = ()
    volumes: dict[KubernetesName, AbsolutePath] = {}  # claims, and where each is mounted
    retries: NonNegativeInt = 2
    runtime: KubernetesName = "torch-distributed"
    pods: tuple[Pod, ...] = ()

    def pod(self, step: str | None) -> Pod:
        """Returns what a step asks for. Later entries override earlier ones, key by key."""
        merged: dict[str, object] = {}
        for entry in self.pods:
            if entry.steps is None or (step and any(is_named(step, name) for name in entry.steps)):
                merged |= entry.model_dump(exclude_unset=True)
        return Pod.model_validate(merged)

    def store_for_pods(self, site: SiteSettings) -> Store:
        return Store(site.located_store.root, self.endpoint or site.endpoint)
