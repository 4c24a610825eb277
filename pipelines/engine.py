"""Bringing a run to its end on this machine."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console

from embryoflow.pipelines import steps
from embryoflow.pipelines.graph import Node
from embryoflow.pipelines.runs import Run
from embryoflow.pipelines.watch import Watch
from embryoflow.shared.artifact import Artifact, Manifest
from embryoflow.shared.errors import EmbryoflowError, StepFailed
from embryoflow.shared.store import Store


def cached_steps(nodes: Sequence[Node], store: Store, known: dict[str, Manifest] | None = None) -> dict[str, Manifest]:
    """Those that are finished and whose inputs are too. A step that cannot be keyed is left to say why itself."""
    found = dict(known or {})
    for node in nodes:
        if node.name not in found and all(step in found for link in node.inputs.values() for step in link.steps):
            inputs = {
                alias: Artifact.of(store, [found[step] for step in link.steps], link.output)
                for alias, link in node.inputs.items()
            }
            with suppress(EmbryoflowError):
                if manifest := steps.Keyed.of(node, store, inputs).finished():
                    found[node.name] = manifest
    return found


def finish(run: Run, nodes: Sequence[Node], quiet: bool) -> None:
    watch = Watch(run, nodes, Console(file=sys.stdout, quiet=quiet))  # the real one: kfp's goes to the watch
    if pending := [node for node in nodes if not run.manifest(node.name)]:
        from embryoflow.pipelines.kubeflow import run_locally

        with watch.live:
            watch.report_ended()
            run_locally(run, pending, watch)
    watch.report_ended()
    if watch.waiting:
        ending = run.ending(watch.waiting[0])
        unexplained = ["Its process ended without a word. Was it killed, or out of memory?", *watch.output]
        cause = ending.error if ending else "\n".join(unexplained)
        raise StepFailed(f"The step {watch.waiting[0]} of run {run.id} failed.\n{cause}")
