"""What a container or a subprocess does: one step of one run, on as many processes and nodes as the site asks."""

import os
import sys
from datetime import UTC, datetime

from embryoflow.pipelines import starts, steps
from embryoflow.pipelines.graph import Node, build_graph
from embryoflow.pipelines.recipe import Recipe, as_data
from embryoflow.pipelines.runs import Plan, Run, Start
from embryoflow.pipelines.secret import key_for
from embryoflow.shared import weights
from embryoflow.shared.artifact import Record
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Resources
from embryoflow.shared.store import Store


class Order(Record):
    """All that a compiled pipeline must carry for its first step to write the plan."""

    recipe: Recipe
    resources: Resources


def plan_of(recipe: Recipe, resources: Resources, known: dict[str, Start] | None = None) -> Plan:
    nodes = build_graph(recipe, resources.shards)
    return Plan(
        created=datetime.now(UTC),
        recipe=as_data(recipe),
        nodes=nodes,
        wanted=[node.name for node in nodes],
        resources=resources,
        starts={
            name: (known or {}).get(name) or Start(licence=weights.licence(weights.find(name)))
            for name in recipe.outside_weights
        },
        secret=key_for(name for name in recipe.outside_weights if name not in (known or {})),
    )


def arguments(name: str, run_id: str, store: Store) -> list[str]:
    endpoint = ["--endpoint", store.endpoint] if store.endpoint else []
    return ["step", name, "--run-id", run_id, "--store", store.root, *endpoint]


def open_run(run_id: str, store: Store, order: str | None = None) -> Run:
    if order and not Run.find(store, run_id):
        ordered = Order.model_validate_json(order)
        Run.create(store, plan_of(ordered.recipe, ordered.resources), run_id)
    return Run.open(store, run_id)


def _on_nodes(run: Run, node: Node, template: str) -> None:
    from embryoflow.pipelines.kubeflow.trainjob import Template, TrainJob

    with steps.on_record(run, node):
        TrainJob(Template.model_validate_json(template), arguments(node.name, run.id, run.store)).see_through()
        if not run.manifest(node.name):
            raise EmbryoflowError("The TrainJob ended well, but wrote no result. Does it use the same store?")


def work(run: Run, name: str, trainjob: str | None = None) -> None:
    node, processes = run.node(name), run.plan.resources.processes
    launches = steps.component_of(node).distributed and (trainjob or processes > 1) and "RANK" not in os.environ
    with starts.from_store(run):
        if not launches:
            steps.execute(run, node)
        if run.manifest(name) or not launches or steps.reuse(run, steps.Keyed.within(run, node)):
            return
    if trainjob:
        _on_nodes(run, node, trainjob)
    else:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
        os.execv(sys.executable, [*torchrun, "-m", "embryoflow.pipelines", *arguments(name, run.id, run.store)])
