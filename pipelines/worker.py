"""What a container or a subprocess does: one step of one run, under torchrun where the site asks for it."""

import os
import sys
from datetime import UTC, datetime

from embryoflow.pipelines import steps
from embryoflow.pipelines.graph import build_graph
from embryoflow.pipelines.recipe import Recipe, as_data
from embryoflow.pipelines.runs import Plan, Run
from embryoflow.shared.artifact import Record
from embryoflow.shared.settings import Resources
from embryoflow.shared.store import Store


class Order(Record):
    """All that a compiled pipeline must carry for its first step to write the plan."""

    recipe: Recipe
    resources: Resources


def plan_of(recipe: Recipe, resources: Resources) -> Plan:
    nodes = build_graph(recipe, resources.shards)
    return Plan(created=datetime.now(UTC), recipe=as_data(recipe), nodes=nodes, resources=resources)


def work(name: str, run_id: str, store: Store, order: str | None = None) -> None:
    if order and not Run.find(store, run_id):
        ordered = Order.model_validate_json(order)
        Run.create(store, plan_of(ordered.recipe, ordered.resources), run_id)
    run = Run.open(store, run_id)
    node, processes = run.node(name), run.plan.resources.processes
    if steps.component_of(node).distributed and processes > 1 and "RANK" not in os.environ:
        if steps.reuse(run, steps.Keyed.within(run, node)):
            return
        launch = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
        os.execv(
            sys.executable,
            [sys.executable, *launch, "-m", "embryoflow.pipelines", *arguments(name, run.id, store)],
        )
    steps.execute(run, node)


def arguments(name: str, run_id: str, store: Store) -> list[str]:
    return [
        "step",
        name,
        "--run-id",
        run_id,
        "--store",
        store.root,
        *(["--endpoint", store.endpoint] if store.endpoint else []),
    ]
