"""The interface of a runner: whatever starts a run's steps somewhere."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from embryoflow.pipelines.config.toml import resolve_path
from embryoflow.pipelines.engine.console import RunConsole
from embryoflow.pipelines.engine.runs import INTERRUPTED, Plan, Run
from embryoflow.pipelines.graph import Node
from embryoflow.pipelines.runners.images import Images
from embryoflow.shared.errors import Detached, EmbryoflowError, StepFailed
from embryoflow.shared.settings import Resources, Settings
from embryoflow.shared.storage.common import S3Access
from embryoflow.shared.storage.store import Store

NO_RECORD = "Its process left no record of its end. Was it killed, or out of memory?"
SECONDS_TO_STOP = 300  # that a container or a pod is given, since pretraining writes a checkpoint first


def without_password(address: str) -> str:
    if "@" in address:
        raise ValueError("An address may not hold a user or a password. Credentials come from the environment.")
    return address


Endpoint = Annotated[str, Field(pattern=r"^https?://[^/]+/?$"), AfterValidator(without_password)]
AbsolutePath = Annotated[str, Field(pattern=r"^/.")]


class SiteSettings(Settings):
    """The keys of a site that every runner reads."""

    store: str = ".embryoflow"
    endpoint: Endpoint | None = None
    s3: S3Access = S3Access()
    resources: Resources = Resources()
    images: Images = Images()

    @property
    def located_store(self) -> Store:
        return Store(resolve_path(self.store, Path.cwd()).rstrip("/"), self.endpoint, self.s3)

    def open_store(self) -> Store:
        """Returns the store, or says at once that it cannot be reached. Later, it waits for a server that is away."""
        store = self.located_store
        store.require_reachable()
        return store


class Runner(Settings):
    """A table of a site, whose fields are its keys. Only `execute` must be written."""

    spans_nodes: ClassVar[bool] = False

    def require_visible(self, paths: Sequence[str], site: SiteSettings) -> None:
        """Refuses the paths that the steps could not read."""

    def is_visible_here(self, paths: Sequence[str]) -> bool:
        """Tells whether this machine sees the steps' paths too, so that the data can be checked first."""
        return True

    def prepare(self, plan: Plan, pending: Sequence[Node], site: SiteSettings, store: Store) -> Plan:
        """Refuses steps that cannot run, and returns the plan as they will need it. No run is written yet."""
        return plan

    @abstractmethod
    def execute(self, run: Run, site: SiteSettings, console: RunConsole) -> str:
        """Runs the pending steps until one fails, and returns what is known of a step that left no record."""

    def finish(self, run: Run, site: SiteSettings, console: RunConsole) -> None:
        """Brings a run to its end, or raises. A step's success is its manifest, whatever its exit code."""
        with console.line:
            console.refresh()
            if not console.waiting:
                return
            try:
                silence = f"{NO_RECORD}\n{self.execute(run, site, console)}".strip()
            except Detached:
                raise
            except BaseException:
                _end(run, INTERRUPTED)
                raise
            _end(run, silence)
            console.refresh()
        causes = {step: status.error for step in console.waiting if (status := run.status(step)) and status.error}
        if console.waiting:
            step, cause = next(iter(causes.items()), (console.waiting[0], silence))
            raise StepFailed(f"The step {step} of run {run.id} failed.\n{cause}")


def _end(run: Run, cause: str) -> None:
    with suppress(OSError, EmbryoflowError):  # the first cause is the one to report
        run.end(cause)
