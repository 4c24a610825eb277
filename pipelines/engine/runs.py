"""A run in the store: its plan, and how each of its steps ended."""

import secrets
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.pipelines.engine.starting_weights import StartingWeights
from embryoflow.pipelines.graph import Node
from embryoflow.shared.errors import Damaged, EmbryoflowError, suggest
from embryoflow.shared.progress import Progress
from embryoflow.shared.settings import Resources
from embryoflow.shared.storage.artifact import FORMAT, Artifact, Manifest, Record
from embryoflow.shared.storage.store import Store

INTERRUPTED = "It was interrupted."


class Plan(Record):
    format: int = FORMAT
    created: datetime
    recipe: dict[str, Any]
    nodes: list[Node]
    wanted: list[str]  # the steps that this run is to finish
    resources: Resources
    starts: dict[str, StartingWeights]
    secret: str | None = None  # the user's key, for a step that runs where her files are not
    parent: str | None = None
    forced: list[str] = []  # steps to do again although they are finished

    def inputs_of(
        self, node: Node, store: Store, outputs: Callable[[tuple[str, ...], str], Artifact]
    ) -> dict[str, Artifact]:
        """Returns a step's inputs. `outputs` gives those that other steps wrote."""
        if not all(start.files for start in self.starts.values()):
            raise EmbryoflowError("An earlier release planned this run. Use `embryoflow run`.")
        return {
            alias: self.starts[link.weights].artifact(store) if link.weights else outputs(link.steps, link.output)
            for alias, link in node.inputs.items()
        }

    def pending(self, finished: Container[str]) -> list[Node]:
        """Lists the wanted steps that are not among the finished ones."""
        return [node for node in self.nodes if node.name in self.wanted and node.name not in finished]

    def with_stored_weights(self, store: Store) -> "Plan":
        return self.model_copy(update={"starts": {name: it.in_store(store) for name, it in self.starts.items()}})


class StepStatus(Record):
    """How a step ended, or that it has begun."""

    status: Literal["running", "done", "cached", "failed"]
    manifest: str | None = None
    error: str | None = None


class Submission(Record):
    id: str
    url: str


def manifest_location(attempt: str) -> str:
    key, _, name = attempt.rpartition("/")
    return f"{key}/manifests/{name}.json"


def _read[R: Record](kind: type[R], store: Store, location: str) -> R | None:
    try:
        return kind.read(store, location)
    except FileNotFoundError:
        return None


@dataclass
class Run:
    store: Store
    id: str
    plan: Plan
    # Of finished steps, whose records do not change.
    _statuses: dict[str, StepStatus] = field(default_factory=dict, repr=False)
    _manifests: dict[str, Manifest] = field(default_factory=dict, repr=False)

    @classmethod
    def create(cls, store: Store, plan: Plan, name: str | None = None) -> "Run":
        name = name or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        store.write(f"runs/{name}/plan.json", plan.model_dump_json().encode())
        return cls(store, name, plan)

    @classmethod
    def all(cls, store: Store, damaged: dict[str, Damaged]) -> list["Run"]:
        """Lists the runs, oldest first. Those whose plan cannot be read go into `damaged`."""

        def found(name: str) -> "Run | None":
            try:
                return cls.find(store, name)
            except Damaged as error:
                damaged[name] = error
            return None

        return sorted(filter(None, store.each(found, store.folders("runs"))), key=lambda run: run.plan.created)

    @classmethod
    def find(cls, store: Store, name: str) -> "Run | None":
        plan = _read(Plan, store, f"runs/{name}/plan.json")
        return cls(store, name, plan) if plan else None

    @classmethod
    def open(cls, store: Store, name: str) -> "Run":
        """Opens a run, by its name or as `last`."""
        if run := cls.find(store, name):
            return run
        damaged: dict[str, Damaged] = {}
        runs = cls.all(store, damaged)
        if name == "last" and damaged and not (runs and runs[-1].id > max(damaged)):  # names begin with the time
            raise damaged[max(damaged)]
        if name == "last" and runs:
            return runs[-1]
        hint = suggest(name, (run.id for run in runs)) if runs else "It has no runs; is it the right folder or --site?"
        raise EmbryoflowError(f'There is no run "{name}" in {store.root}. {hint}')

    @property
    def title(self) -> str:
        return self.node("evaluate").settings_as(EvaluateSettings).title

    @property
    def is_synthetic(self) -> bool:
        return self.node("evaluate").settings_as(EvaluateSettings).synthetic

    def node(self, name: str) -> Node:
        nodes = {node.name: node for node in self.plan.nodes}
        if name not in nodes:
            raise EmbryoflowError(f'Run {self.id} has no step "{name}". {suggest(name, nodes)}')
        return nodes[name]

    def status(self, step: str) -> StepStatus | None:
        status = self._statuses.get(step) or _read(StepStatus, self.store, f"runs/{self.id}/steps/{step}.json")
        if status and status.manifest:
            self._statuses[step] = status
        return status

    def statuses(self) -> dict[str, StepStatus | None]:
        steps = [node.name for node in self.plan.nodes]
        return dict(zip(steps, self.store.each(self.status, steps), strict=True))

    def record(self, step: str, status: StepStatus) -> None:
        self.store.write(f"runs/{self.id}/steps/{step}.json", status.model_dump_json().encode())

    def succeed(self, step: str, status: Literal["done", "cached"], manifest: Manifest) -> None:
        self.record(step, record := StepStatus(status=status, manifest=manifest_location(manifest.folder)))
        self._statuses[step], self._manifests[step] = record, manifest

    def manifest(self, step: str) -> Manifest | None:
        if step not in self._manifests and (status := self.status(step)) and status.manifest:
            self._manifests[step] = Manifest.read(self.store, status.manifest)
        return self._manifests.get(step)

    def finished(self) -> dict[str, Manifest]:
        found = self.store.each(lambda node: (node.name, self.manifest(node.name)), self.plan.nodes)
        return {step: manifest for step, manifest in found if manifest}

    def unfinished(self) -> dict[str, StepStatus | None]:
        return {step: status for step, status in self.statuses().items() if not (status and status.manifest)}

    def pending(self) -> list[Node]:
        return [self.node(name) for name in self.unfinished() if name in self.plan.wanted]

    def fail(self, step: str, cause: str) -> None:
        """Records a step's failure. The first cause stays: other ranks only say that they were stopped."""
        if not (status := self.status(step)) or status.status == "running":
            self.record(step, StepStatus(status="failed", error=cause))

    def end(self, cause: str) -> None:
        """Records that nothing more will run. `cause` is for a step that began and left no record of its end."""
        for step, status in self.unfinished().items():
            if status:
                self.fail(step, cause)
        self.store.write(f"runs/{self.id}/ended", b"")

    def is_running(self) -> bool:
        """Tells whether no end is on record, which is also so of a run that was killed."""
        if any(status and status.status == "running" for status in self.unfinished().values()):
            return True
        return bool(self.pending()) and all(entry.name != "ended" for entry in self.store.list(f"runs/{self.id}"))

    def report_progress(self, step: str, progress: Progress) -> None:
        self.store.write(f"runs/{self.id}/progress/{step}.json", progress.model_dump_json().encode())

    def progress(self, step: str) -> Progress | None:
        """Returns what a step last reported."""
        return _read(Progress, self.store, f"runs/{self.id}/progress/{step}.json")

    def submitted(self, submission: Submission) -> None:
        self.store.write(f"runs/{self.id}/kubeflow.json", submission.model_dump_json().encode())

    def submission(self) -> Submission | None:
        return _read(Submission, self.store, f"runs/{self.id}/kubeflow.json")

    def artifact(self, steps: tuple[str, ...], output: str) -> Artifact:
        manifests = [manifest for step in steps if (manifest := self.manifest(step))]
        if len(manifests) < len(steps):
            raise EmbryoflowError(f"Run {self.id} has not finished {' and '.join(steps)}.")
        return Artifact.of(self.store, manifests, output)


def run_arguments(run_id: str, store: Store) -> list[str]:
    endpoint = ["--endpoint", store.endpoint] if store.endpoint else []
    access = store.access.model_dump_json(exclude_defaults=True)
    return ["--run-id", run_id, "--store", store.root, *endpoint, *(["--s3", access] if access != "{}" else [])]


def step_arguments(name: str, run_id: str, store: Store) -> list[str]:
    return ["step", name, *run_arguments(run_id, store)]
