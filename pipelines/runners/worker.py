"""What a container or a process does: one step of one run, on as many processes and nodes as the site asks."""

import os
import sys

from embryoflow.pipelines.config.schema import Recipe
from embryoflow.pipelines.engine.cache import KeyedStep, reuse
from embryoflow.pipelines.engine.execute import execute, record_status
from embryoflow.pipelines.engine.planning import plan_of
from embryoflow.pipelines.engine.runs import Run, step_arguments
from embryoflow.pipelines.graph import Node, component_of
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Resources
from embryoflow.shared.storage.artifact import Record
from embryoflow.shared.storage.store import Store


class Order(Record):
    """All that a compiled pipeline must carry for its first step to write the plan."""

    recipe: Recipe
    resources: Resources


def open_run(run_id: str, store: Store, order: str | None = None) -> Run:
    if order and not Run.find(store, run_id):
        ordered = Order.model_validate_json(order)
        Run.create(store, plan_of(ordered.recipe, ordered.resources, store).with_stored_weights(store), run_id)
    return Run.open(store, run_id)


def _on_nodes(run: Run, node: Node, template: str) -> None:
    from embryoflow.pipelines.runners.kubeflow.trainjob import Template, TrainJob

    with record_status(run, node):
        TrainJob(Template.model_validate_json(template), step_arguments(node.name, run.id, run.store)).run()
        if not run.manifest(node.name):
            raise EmbryoflowError("The TrainJob ended well, but wrote no result. Does it use the same store?")


def run_step(run: Run, name: str, trainjob: str | None = None) -> None:
    """Does the step in this process, or else launches the ranks that do it."""
    node, processes = run.node(name), run.plan.resources.processes
    launches = component_of(node).distributed and (trainjob or processes > 1) and "RANK" not in os.environ
    if not launches:
        execute(run, node)
    elif run.manifest(name) or reuse(run, KeyedStep.within(run, node)):
        return
    elif trainjob:
        _on_nodes(run, node, trainjob)
    else:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
        os.execv(sys.executable, [*torchrun, "-m", "embryoflow.pipelines", *step_arguments(name, run.id, run.store)])


def main(name: str, run_id: str, root: str, endpoint: str | None) -> None:
    try:
        run_step(Run.open(Store(root, endpoint), run_id), name)
    except (EmbryoflowError, OSError, KeyboardInterrupt) as error:
        sys.exit(str(error))
