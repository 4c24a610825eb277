"""What a container or a subprocess does: one step of one run, on as many processes and nodes as the site asks."""

import os
import sys

from embryoflow.pipelines.config.recipe import Recipe
from embryoflow.pipelines.engine import execute, starting_weights
from embryoflow.pipelines.engine.cache import KeyedStep, reuse
from embryoflow.pipelines.engine.runs import Run, plan_of, step_arguments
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
        Run.create(store, plan_of(ordered.recipe, ordered.resources), run_id)
    return Run.open(store, run_id)


def _on_nodes(run: Run, node: Node, template: str) -> None:
    from embryoflow.pipelines.runners.kubeflow.trainjob import Template, TrainJob

    with execute.record_status(run, node):
        TrainJob(Template.model_validate_json(template), step_arguments(node.name, run.id, run.store)).see_through()
        if not run.manifest(node.name):
            raise EmbryoflowError("The TrainJob ended well, but wrote no result. Does it use the same store?")


def work(run: Run, name: str, trainjob: str | None = None) -> None:
    node, processes = run.node(name), run.plan.resources.processes
    launches = component_of(node).distributed and (trainjob or processes > 1) and "RANK" not in os.environ
    with starting_weights.from_store(run):
        if not launches:
            execute.execute(run, node)
        if run.manifest(name) or not launches or reuse(run, KeyedStep.within(run, node)):
            return
    if trainjob:
        _on_nodes(run, node, trainjob)
    else:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
        os.execv(sys.executable, [*torchrun, "-m", "embryoflow.pipelines", *step_arguments(name, run.id, run.store)])
