"""Starting a run where its site says, and bringing it to its end."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from rich.console import Console

from embryoflow.pipelines import starts, steps
from embryoflow.pipelines.graph import Node
from embryoflow.pipelines.runs import INTERRUPTED, Plan, Run, manifest_location
from embryoflow.pipelines.site import Site
from embryoflow.pipelines.watch import Watch
from embryoflow.shared.artifact import Artifact, Manifest
from embryoflow.shared.errors import EmbryoflowError, StepFailed
from embryoflow.shared.settings import Resources
from embryoflow.shared.store import Store


def cached_steps(
    nodes: Sequence[Node],
    store: Store,
    resources: Resources,
    secret: str | None,
    known: dict[str, Manifest] | None = None,
) -> dict[str, Manifest]:
    """Those that are finished and whose inputs are too. A step that cannot be keyed is left to say why itself."""
    found = dict(known or {})
    waiting = {node.name: node for node in nodes if node.name not in found}
    while ready := [node for node in waiting.values() if found.keys() >= set(node.reads)]:
        keyed = []
        for node in ready:
            inputs = {
                alias: Artifact.of(store, [found[step] for step in link.steps], link.output)
                for alias, link in waiting.pop(node.name).inputs.items()
            }
            with suppress(EmbryoflowError):
                keyed.append(steps.Keyed.of(node, store, inputs, resources, secret))
        manifests = zip(keyed, store.each(steps.Keyed.finished, keyed), strict=True)
        found |= {step.node.name: manifest for step, manifest in manifests if manifest}
    return found


def record_cached(run: Run, manifests: Mapping[str, Manifest]) -> None:
    def record(step: str) -> None:
        with suppress(FileNotFoundError):  # pruned since it was found, so it will be done again
            run.store.read(manifest_location(manifests[step].folder))
            run.succeed(step, "cached", manifests[step])

    list(run.store.each(record, manifests))


def begin(plan: Plan, cached: Mapping[str, Manifest], site: Site, store: Store) -> Run:
    """Writes the run, unless the site cannot do what is left of it."""
    pending = [node for node in plan.nodes if node.name in plan.wanted and node.name not in cached]
    if pending and site.docker:
        from embryoflow.pipelines.containers import require_images

        require_images(site.docker, {steps.image_of(node, site) for node in pending})
    if pending and (site.docker or site.kubeflow):
        plan = starts.stored(plan, store)
    run = Run.create(store, plan)
    record_cached(run, cached)
    return run


def _silence(watch: Watch) -> str:
    return "\n".join(["Its process left no record of its end. Was it killed, or out of memory?", *watch.output])


def _run_here(run: Run, site: Site, watch: Watch) -> None:
    from embryoflow.pipelines.here import run_here

    cause = INTERRUPTED
    try:
        run_here(run, site, watch)
        cause = _silence(watch)
    finally:
        with suppress(OSError, EmbryoflowError):  # the first cause is the one to report
            run.end(cause)


def _run_on_cluster(run: Run, site: Site, watch: Watch, name: str | None, wait: bool) -> None:
    from embryoflow.pipelines.kubeflow import server

    assert site.kubeflow
    try:
        submission = server.submit(run, run.pending(), site, name)
    except EmbryoflowError as error:
        run.end(str(error))
        raise
    run.submitted(submission)
    watch.console.print(f"Run {run.id} is at {submission.url}", soft_wrap=True, markup=False)
    if wait:
        try:
            state = server.wait(submission, site.kubeflow, watch.report_ended)
        except (EmbryoflowError, KeyboardInterrupt) as error:
            going_on = (
                f"Run {run.id} goes on without this command: `embryoflow show` follows it, and Kubeflow stops it."
            )
            raise EmbryoflowError(*error.args, going_on) from None
        watch.output.append(f"Kubeflow says {state}: {submission.url}")
        run.end(_silence(watch))


def _failure(run: Run, watch: Watch) -> StepFailed:
    causes = {step: ending.error for step in watch.waiting if (ending := run.ending(step)) and ending.error}
    step, cause = next(iter(causes.items()), (watch.waiting[0], _silence(watch)))
    return StepFailed(f"The step {step} of run {run.id} failed.\n{cause}")


def finish(run: Run, site: Site, quiet: bool, name: str | None = None, wait: bool = True) -> None:
    """A step has succeeded when its manifest is on record, whatever its exit status. `name` is for Kubeflow's UI."""
    watch = Watch(run, Console(file=sys.stdout, quiet=quiet))  # the real one: kfp's goes to the watch
    with watch.live:
        watch.report_ended()
        if watch.waiting and site.kubeflow:
            _run_on_cluster(run, site, watch, name, wait)
        elif watch.waiting:
            _run_here(run, site, watch)
        watch.report_ended()
    if watch.waiting and wait:
        raise _failure(run, watch)
