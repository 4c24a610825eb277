"""From a recipe to the plan of a run, or of a rerun."""

from collections.abc import Container, Sequence
from datetime import UTC, datetime
from pathlib import Path

from embryoflow.pipelines import graph
from embryoflow.pipelines.config.recipe import parse_recipe
from embryoflow.pipelines.config.schema import Recipe, as_data
from embryoflow.pipelines.engine.runs import Plan, Run
from embryoflow.pipelines.engine.secret import key_for
from embryoflow.pipelines.engine.starting_weights import StartingWeights, find_weights
from embryoflow.shared.errors import EmbryoflowError, Problems
from embryoflow.shared.settings import Resources
from embryoflow.shared.storage.artifact import Manifest
from embryoflow.shared.storage.store import Store


def plan_with(recipe: Recipe, resources: Resources, store: Store, starts: dict[str, StartingWeights]) -> Plan:
    """Plans all the steps of a recipe, with the starting weights that were found."""
    nodes = graph.build_graph(recipe, resources.shards)
    return Plan(
        created=datetime.now(UTC),
        recipe=as_data(recipe),
        nodes=nodes,
        wanted=[node.name for node in nodes],
        resources=resources,
        starts=starts,
        secret=key_for(start.artifact(store) for start in starts.values()),
    )


def plan_of(
    recipe: Recipe, resources: Resources, store: Store, known: dict[str, StartingWeights] | None = None
) -> Plan:
    """Plans all the steps of a recipe. It finds the starting weights that are not `known`, or raises."""
    known, problems = known or {}, Problems()
    starts = known | find_weights([name for name in recipe.outside_weights if name not in known], problems)
    problems.raise_any()
    return plan_with(recipe, resources, store, starts)


def recipe_of(run: Run, overrides: Sequence[str] = ()) -> Recipe:
    return parse_recipe(run.plan.recipe, overrides, Path.cwd(), f"the recipe of run {run.id}")


def _in_the_shape_of(parent: Run, nodes: list[graph.Node]) -> list[graph.Node]:
    """Leaves out the steps that the parent's recipe gives today, but did not in the release that ran it."""
    today = graph.build_graph(recipe_of(parent), parent.plan.resources.shards)
    added = {node.name for node in today} - {node.name for node in parent.plan.nodes}

    def known_inputs(node: graph.Node) -> dict[str, graph.Link]:
        return {alias: link for alias, link in node.inputs.items() if added.isdisjoint(link.steps)}

    return [node.model_copy(update={"inputs": known_inputs(node)}) for node in nodes if node.name not in added]


def plan_rerun(parent: Run, recipe: Recipe, resources: Resources, step: str, downstream: bool) -> Plan:
    """Plans a child run that does a step again, and with `downstream` the steps that read from it."""
    resources = resources.model_copy(update={"shards": parent.plan.resources.shards})
    stored = {name: start.with_files(parent.store) for name, start in parent.plan.starts.items() if start.is_stored}
    plan = plan_of(recipe, resources, parent.store, stored)
    plan = plan.model_copy(update={"nodes": _in_the_shape_of(parent, plan.nodes)})
    forced = graph.named(plan.nodes, step)
    reached = graph.downstream(plan.nodes, forced) if downstream else forced
    wanted = [node.name for node in plan.nodes if node.name in reached]
    secret = plan.secret or parent.plan.secret
    return plan.model_copy(update={"parent": parent.id, "forced": sorted(forced), "wanted": wanted, "secret": secret})


def kept_steps(parent: Run, plan: Plan, step: str) -> dict[str, Manifest]:
    """Returns the parent's steps that a rerun leaves as they are. They must be all that it needs."""
    # The parent's graph is built again, since an earlier release may have written the same steps otherwise.
    unchanged = _in_the_shape_of(parent, graph.build_graph(recipe_of(parent), plan.resources.shards))
    reached = graph.downstream(plan.nodes, plan.forced)
    changed = {node.name for node in plan.nodes if node not in unchanged}
    stale, finished = reached | graph.downstream(plan.nodes, changed), parent.finished()
    kept = {node.name: finished[node.name] for node in plan.nodes if node.name in finished.keys() - stale}
    for node in graph.upstream(plan.nodes, plan.wanted):
        if node.name not in reached | kept.keys():
            why = "is changed by --set" if node.name in changed else f"did not finish in run {parent.id}"
            raise EmbryoflowError(f"{step} cannot run alone: {node.name} {why}. Use `embryoflow run`.")
    return kept


def as_they_ran(parent: Run, plan: Plan, kept: Container[str]) -> Plan:
    """Gives the kept steps the settings that made them, since an earlier release may have had other defaults."""
    return plan.model_copy(update={"nodes": [parent.node(it.name) if it.name in kept else it for it in plan.nodes]})
