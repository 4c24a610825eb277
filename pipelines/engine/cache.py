"""A step's key, and the finished attempt that the store holds under it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from embryoflow.pipelines.engine.runs import Plan, Run, manifest_location
from embryoflow.pipelines.graph import Node, component_of
from embryoflow.shared.errors import Damaged, EmbryoflowError
from embryoflow.shared.settings import Settings
from embryoflow.shared.storage.artifact import Artifact, Manifest, digest
from embryoflow.shared.storage.store import Store


@dataclass(frozen=True)
class KeyedStep:
    """A step whose inputs are all there."""

    node: Node
    store: Store
    settings: Settings
    inputs: dict[str, Artifact]
    key: str

    @classmethod
    def of(cls, node: Node, plan: Plan, store: Store, inputs: dict[str, Artifact]) -> "KeyedStep":
        component, resources, secret = component_of(node), plan.resources, plan.secret
        settings = node.settings_as(component.settings)
        outside = component.fingerprint(settings, store) if component.fingerprint else None
        digests = {alias: artifact.digest for alias, artifact in inputs.items()}
        if component.distributed and resources.precision != "auto":
            outside = f"{outside} in {resources.precision}"
        if component.guards and secret:  # with it, more can be checked
            outside = f"{outside} with {secret}"
        # As JSON text, since the order of a recipe's tables can matter.
        key = digest([node.component, component.revision, settings.model_dump_json(), digests, outside])[:32]
        return cls(node, store, settings, inputs, key)

    @classmethod
    def within(cls, run: Run, node: Node) -> "KeyedStep":
        return cls.of(node, run.plan, run.store, run.plan.inputs_of(node, run.store, run.artifact))

    @property
    def folder(self) -> str:
        return f"steps/{self.node.component}/{self.key}"

    def finished(self) -> Manifest | None:
        """Returns the newest attempt whose files are all there, at their full size."""
        manifests = []
        for entry in self.store.list(f"{self.folder}/manifests"):
            if entry.name.endswith(".json"):
                with suppress(FileNotFoundError, Damaged):  # pruned just now, or cut short
                    manifests.append(Manifest.read(self.store, f"{self.folder}/manifests/{entry.name}"))
        for manifest in sorted(manifests, key=lambda it: it.started, reverse=True):
            sizes = {found.name: found.size for found in self.store.list(manifest.folder)}
            if all(sizes.get(name) == file.size for name, file in manifest.files.items()):
                return manifest
        return None


def reuse(run: Run, keyed: KeyedStep) -> Manifest | None:
    """Records the step as cached, if it is."""
    manifest = None if keyed.node.name in run.plan.forced else keyed.finished()
    if manifest:
        run.succeed(keyed.node.name, "cached", manifest)
    return manifest


def cached_steps(
    nodes: Sequence[Node], plan: Plan, store: Store, known: dict[str, Manifest] | None = None
) -> dict[str, Manifest]:
    """Finds the steps that are finished and whose inputs are too. One that cannot be keyed is left to say why."""
    found = dict(known or {})

    def output(steps: tuple[str, ...], name: str) -> Artifact:
        return Artifact.of(store, [found[step] for step in steps], name)

    waiting = {node.name: node for node in nodes if node.name not in found and plan.starts.keys() >= set(node.weights)}
    while ready := [node for node in waiting.values() if found.keys() >= set(node.reads)]:
        keyed = []
        for node in ready:
            del waiting[node.name]
            with suppress(EmbryoflowError):
                keyed.append(KeyedStep.of(node, plan, store, plan.inputs_of(node, store, output)))
        manifests = zip(keyed, store.each(KeyedStep.finished, keyed), strict=True)
        found |= {step.node.name: manifest for step, manifest in manifests if manifest}
    return found


def record_cached(run: Run, manifests: Mapping[str, Manifest]) -> None:
    def record(step: str) -> None:
        with suppress(FileNotFoundError):  # pruned since it was found, so it will be done again
            run.store.read(manifest_location(manifests[step].folder))
            run.succeed(step, "cached", manifests[step])

    list(run.store.each(record, manifests))
