"""Running one step: its key, the cache, and the manifest that makes its outputs visible."""

import os
import resource
import secrets
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from embryoflow.pipelines.graph import Node
from embryoflow.pipelines.runs import INTERRUPTED, Ending, Run, manifest_location
from embryoflow.pipelines.site import Site
from embryoflow.shared.artifact import Artifact, Manifest, digest
from embryoflow.shared.errors import Damaged, EmbryoflowError
from embryoflow.shared.settings import Resources, Settings
from embryoflow.shared.step import Component, Step
from embryoflow.shared.store import S3, Store

LIBRARIES = ("embryoflow", "torch", "timm", "opencv-python-headless", "pandas", "pyarrow", "numpy", "scipy")


def component_of(node: Node) -> Component[Any]:
    return import_module(f"embryoflow.components.{node.component}.spec").COMPONENT


def image_of(node: Node, site: Site) -> str:
    return getattr(site.images, component_of(node).image)


@dataclass(frozen=True)
class Keyed:
    """A step whose inputs are all there."""

    node: Node
    store: Store
    settings: Settings
    inputs: dict[str, Artifact]
    key: str

    @classmethod
    def of(
        cls, node: Node, store: Store, inputs: dict[str, Artifact], resources: Resources, secret: str | None
    ) -> "Keyed":
        component = component_of(node)
        settings = component.settings.model_validate(node.settings)
        outside = component.outside(settings, store) if component.outside else None
        digests = {alias: artifact.digest for alias, artifact in inputs.items()}
        if component.distributed and resources.precision != "auto":
            outside = f"{outside} in {resources.precision}"
        if component.guards and secret:  # with it, more can be checked
            outside = f"{outside} with {secret}"
        # As JSON text, since the order of a recipe's tables can matter.
        key = digest([node.component, component.revision, settings.model_dump_json(), digests, outside])[:32]
        return cls(node, store, settings, inputs, key)

    @classmethod
    def within(cls, run: Run, node: Node) -> "Keyed":
        inputs = {alias: run.artifact(link.steps, link.output) for alias, link in node.inputs.items()}
        return cls.of(node, run.store, inputs, run.plan.resources, run.plan.secret)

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


def reuse(run: Run, keyed: Keyed) -> Manifest | None:
    """Records the step as cached, if it is."""
    manifest = None if keyed.node.name in run.plan.forced else keyed.finished()
    if manifest:
        run.succeed(keyed.node.name, "cached", manifest)
    return manifest


@contextmanager
def _scratch(run: Run) -> Iterator[Path]:
    """On the store's own disk if it has one, so that outputs move in without being copied."""
    parent = None if run.store.root.startswith(S3) else Path(run.store.root, "scratch")
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{run.id}.", dir=parent) as folder:
        yield Path(folder)


def _versions() -> dict[str, str]:
    return {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}


def _leads(node: Node) -> bool:
    return not (component_of(node).distributed and int(os.environ.get("RANK", 0)))


def _work(run: Run, keyed: Keyed) -> None:
    node, started, clock = keyed.node, datetime.now(UTC), time.monotonic()
    folder, checkpoints = (
        f"{keyed.folder}/{started:%Y%m%d-%H%M%S}-{secrets.token_hex(4)}",
        f"{keyed.folder}/checkpoints",
    )
    with _scratch(run) as scratch:
        step = Step(
            node.name,
            keyed.settings,
            keyed.inputs,
            run.store,
            folder,
            checkpoints,
            scratch,
            run.plan.resources,
            run.finished,
            run.plan.secret,
        )
        import_module(f"embryoflow.components.{node.component}.run").run(step)
    if not _leads(node):
        return
    manifest = Manifest(
        component=node.component,
        key=keyed.key,
        folder=folder,
        files=dict(sorted(step.files.items())),
        counts={name: count for name, count in step.counts.items() if count},
        started=started,
        seconds=time.monotonic() - clock,
        peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        versions=_versions(),
    )
    run.store.write(manifest_location(manifest.folder), manifest.model_dump_json().encode())
    run.succeed(node.name, "done", manifest)
    run.store.remove(checkpoints)


@contextmanager
def on_record(run: Run, node: Node) -> Iterator[None]:
    """That the step has begun, and why it failed if it does."""
    try:
        if _leads(node):
            run.record(node.name, Ending(status="running"))
        yield
    except (Exception, KeyboardInterrupt) as error:
        expected = isinstance(error, EmbryoflowError | OSError | KeyboardInterrupt)
        with suppress(OSError, EmbryoflowError):  # a store that takes no record must not hide the first cause
            run.fail(node.name, (str(error) or INTERRUPTED) if expected else traceback.format_exc())
        raise


def execute(run: Run, node: Node) -> None:
    """Leaves the step finished, or its failure on record."""
    if not run.manifest(node.name):
        with on_record(run, node):
            if not reuse(run, keyed := Keyed.within(run, node)):
                _work(run, keyed)
