"""A site says where to run."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, model_validator

from embryoflow import components
from embryoflow.pipelines.config.toml import read_toml, resolve_path, validate
from embryoflow.pipelines.graph import is_named
from embryoflow.shared.errors import suggest
from embryoflow.shared.settings import OneOrMore, Resources, Settings
from embryoflow.shared.storage.store import Store

SECONDS_TO_STOP = 300  # that a container or a pod is given, since pretraining writes a checkpoint first


def _without_password(address: str) -> str:
    if "@" in address:
        raise ValueError("An address may not hold a user or a password. Credentials come from the environment.")
    return address


def _a_step(name: str) -> str:
    known = sorted(path.parent.name for path in Path(components.__file__).parent.glob("*/spec.py"))
    if name.partition("-")[0] not in known:
        raise ValueError(f"No step's name begins so. {suggest(name, known)}")
    return name


Endpoint = Annotated[str, Field(pattern=r"^https?://[^/]+/?$"), AfterValidator(_without_password)]
Bytes = Annotated[str, Field(pattern=r"^\d+[KMGT]i?$")]
AbsolutePath = Annotated[str, Field(pattern=r"^/.")]
KubernetesName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]


class Images(Settings):
    light: str = "embryoflow:light"
    torch: str = "embryoflow:torch"


class Docker(Settings):
    host: Annotated[str, Field(pattern=r"^unix://")]  # of this machine, since its folders are mounted
    gpus: bool = False
    shared_memory: Annotated[str, Field(pattern=r"^\d+[kmg]$")] = "8g"
    network: str = "host"
    user: str | None = None  # by default whoever runs the command
    mounts: tuple[AbsolutePath, ...] = ()  # besides the recipe's own paths, such as where its links lead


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


class Kubeflow(Settings):
    host: Annotated[str, Field(pattern=r"^https?://"), AfterValidator(_without_password)]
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
        """Later entries override earlier ones, key by key."""
        merged: dict[str, object] = {}
        for entry in self.pods:
            if entry.steps is None or (step and any(is_named(step, name) for name in entry.steps)):
                merged |= entry.model_dump(exclude_unset=True)
        return Pod.model_validate(merged)


class Site(Settings):
    """Steps run on a cluster if there is a `kubeflow`, in containers if there is a `docker`, else in subprocesses."""

    store: str = ".embryoflow"
    endpoint: Endpoint | None = None
    resources: Resources = Resources()
    images: Images = Images()
    docker: Docker | None = None
    kubeflow: Kubeflow | None = None

    @model_validator(mode="after")
    def _has_one_runner(self) -> Self:
        if self.docker and self.kubeflow:
            raise ValueError("A site has [docker] or [kubeflow], not both.")
        if self.resources.nodes > 1 and not self.kubeflow:
            raise ValueError("`resources.nodes` above 1 needs a [kubeflow] table.")
        return self

    @property
    def located_store(self) -> Store:
        return Store(resolve_path(self.store, Path.cwd()).rstrip("/"), self.endpoint)

    def open_store(self) -> Store:
        """Says at once if it cannot be reached. After that, the store waits for a server that is away."""
        store = self.located_store
        store.require_reachable()
        return store


def load_site(path: Path | None) -> Site:
    """A store that the file names is relative to the file; the default one is in the working folder."""
    if path is None:
        return Site()
    site = validate(Site, read_toml(path), path.name)
    if "store" in site.model_fields_set:
        return site.model_copy(update={"store": resolve_path(site.store, path.parent)})
    return site
