"""Starting a run where its site says, and bringing it to its end."""

import sys
from collections.abc import Mapping
from contextlib import suppress

from rich.console import Console

from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.engine import execute, starting_weights
from embryoflow.pipelines.engine.cache import record_cached
from embryoflow.pipelines.engine.console import Watch
from embryoflow.pipelines.engine.runs import INTERRUPTED, Plan, Run
from embryoflow.shared.errors import EmbryoflowError, StepFailed
from embryoflow.shared.storage.artifact import Manifest
from embryoflow.shared.storage.store import Store


def begin(plan: Plan, cached: Mapping[str, Manifest], site: Site, store: Store) -> Run:
    """Writes the run, unless the site cannot do what is left of it."""
    pending = [node for node in plan.nodes if node.name in plan.wanted and node.name not in cached]
    if pending and site.docker:
        from embryoflow.pipelines.runners.docker import require_images

        require_images(site.docker, {execute.image_of(node, site) for node in pending})
    if pending and (site.docker or site.kubeflow):
        plan = starting_weights.stored(plan, store)
    run = Run.create(store, plan)
    record_cached(run, cached)
    return run


def _silence(watch: Watch) -> str:
    return "\n".join(["Its process left no record of its end. Was it killed, or out of memory?", *watch.output])


def _run_here(run: Run, site: Site, watch: Watch) -> None:
    from embryoflow.pipelines.runners.local import run_here

    cause = INTERRUPTED
    try:
        run_here(run, site, watch)
        cause = _silence(watch)
    finally:
        with suppress(OSError, EmbryoflowError):  # the first cause is the one to report
            run.end(cause)


def _run_on_cluster(run: Run, site: Site, watch: Watch, name: str | None, wait: bool) -> None:
    from embryoflow.pipelines.runners.kubeflow import client

    assert site.kubeflow
    try:
        submission = client.submit(run, run.pending(), site, name)
    except EmbryoflowError as error:
        run.end(str(error))
        raise
    run.submitted(submission)
    watch.console.print(f"Run {run.id} is at {submission.url}", soft_wrap=True, markup=False)
    if wait:
        try:
            state = client.wait(submission, site.kubeflow, watch.report_ended)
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
