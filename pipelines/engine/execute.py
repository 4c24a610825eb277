"""Running one step: its key, the cache, and the manifest that makes its outputs visible."""

import os
import resource
import secrets
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from importlib import import_module, metadata
from pathlib import Path

from embryoflow.pipelines.engine.cache import KeyedStep, reuse
from embryoflow.pipelines.engine.runs import INTERRUPTED, Run, StepStatus, manifest_location
from embryoflow.pipelines.graph import Node, component_of
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.progress import Progress, progress_sent_to
from embryoflow.shared.step import Step
from embryoflow.shared.storage.artifact import Manifest
from embryoflow.shared.storage.common import S3

LIBRARIES = ("embryoflow", "torch", "timm", "opencv-python-headless", "pandas", "pyarrow", "numpy", "scipy")


@contextmanager
def _scratch(run: Run) -> Iterator[Path]:
    """Yields a temporary folder, on the store's disk if it has one, so that outputs move in without a copy."""
    parent = None if run.store.root.startswith(S3) else Path(run.store.root, "scratch")
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{run.id}.", dir=parent) as folder:
        yield Path(folder)


def _versions() -> dict[str, str]:
    return {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}


def _device(node: Node) -> str:
    """Names the device that the step will use, or says why it cannot."""
    if component_of(node).image != "torch":
        return "CPU"
    from embryoflow.shared.training.devices import device_name

    return device_name()


def is_main_rank(node: Node) -> bool:
    return not (component_of(node).distributed and int(os.environ.get("RANK", 0)))


def _reporting_progress(run: Run, node: Node) -> AbstractContextManager[None]:
    """Puts the step's progress in the store, from where the console reads it whatever the runner."""

    def report(progress: Progress) -> None:
        with suppress(OSError, EmbryoflowError):  # the work goes on without
            run.report_progress(node.name, progress)

    return progress_sent_to(report) if is_main_rank(node) else nullcontext()


def _run_component(run: Run, keyed: KeyedStep) -> None:
    node, started, clock = keyed.node, datetime.now(UTC), time.monotonic()
    folder = f"{keyed.folder}/{started:%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
    checkpoints, device = f"{keyed.folder}/checkpoints", _device(node)
    with _scratch(run) as scratch, _reporting_progress(run, node):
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
            run.id,
        )
        import_module(f"embryoflow.components.{node.component}.run").run(step)
    if not is_main_rank(node):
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
        device=device,
    )
    run.store.write(manifest_location(manifest.folder), manifest.model_dump_json().encode())
    run.succeed(node.name, "done", manifest)
    run.store.remove(checkpoints)


@contextmanager
def record_status(run: Run, node: Node) -> Iterator[None]:
    """Records that the step has begun, and why it failed if it does."""
    try:
        if is_main_rank(node):
            run.record(node.name, StepStatus(status="running"))
        yield
    except (Exception, KeyboardInterrupt) as error:
        expected = isinstance(error, EmbryoflowError | OSError | KeyboardInterrupt)
        with suppress(OSError, EmbryoflowError):  # a store that takes no record must not hide the first cause
            run.fail(node.name, (str(error) or INTERRUPTED) if expected else traceback.format_exc())
        raise


def execute(run: Run, node: Node) -> None:
    """Leaves the step finished, or its failure on record."""
    if not run.manifest(node.name):
        with record_status(run, node):
            if not reuse(run, keyed := KeyedStep.within(run, node)):
                _run_component(run, keyed)
