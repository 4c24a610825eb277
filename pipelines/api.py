"""embryoflow from Python. Each function is the command of the same name, and raises EmbryoflowError."""

import json
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from embryoflow.pipelines import graph
from embryoflow.pipelines.commands.compare import compare
from embryoflow.pipelines.commands.crop import crop
from embryoflow.pipelines.commands.init.recipe import init
from embryoflow.pipelines.commands.outputs import refuse_foreign_file
from embryoflow.pipelines.commands.score import score
from embryoflow.pipelines.config.recipe import RECIPES, Recipe, as_data, load_recipe, parse_recipe
from embryoflow.pipelines.config.site import Site, load_site
from embryoflow.pipelines.engine import launch, pruning, starting_weights
from embryoflow.pipelines.engine.cache import cached_steps, record_cached
from embryoflow.pipelines.engine.pruning import Pruning
from embryoflow.pipelines.engine.runs import Plan, Run, plan_of
from embryoflow.pipelines.engine.secret import key_for
from embryoflow.pipelines.runners.kubeflow import preflight
from embryoflow.shared.errors import Damaged, EmbryoflowError
from embryoflow.shared.storage.artifact import Artifact, Manifest
from embryoflow.shared.storage.store import Store

if TYPE_CHECKING:
    from embryoflow.pipelines.commands.check.data import Findings

__all__ = [
    "EmbryoflowError",
    "Run",
    "Site",
    "check",
    "compare",
    "compile",
    "crop",
    "demo",
    "export",
    "init",
    "prune",
    "rerun",
    "run",
    "runs",
    "score",
    "show",
    "submit",
]

Where = Site | Path | str | None
SMOKE = RECIPES / "smoke.toml"


def _site(site: Where) -> Site:
    return site if isinstance(site, Site) else load_site(None if site is None else Path(site))


def _toy(cached: dict[str, Manifest], store: Store) -> str | None:
    return Artifact.of(store, [cached["toy"]], "export").location if "toy" in cached else None


def _findings(
    recipe: Recipe, nodes: list[graph.Node], cached: dict[str, Manifest], store: Store, look: bool = False
) -> "Findings":
    """Checks the data, while another process tries the networks that are still to run."""
    from embryoflow.pipelines.commands.check.data import check_data
    from embryoflow.pipelines.commands.check.networks import network_problems

    with ThreadPoolExecutor(1) as pool:
        networks = pool.submit(network_problems, [node for node in nodes if node.name not in cached], nodes)
        findings = check_data(recipe, store, _toy(cached, store), look)
        findings.problems += [problem for problem in networks.result() if problem not in findings.problems]
    return findings


def check(recipe: Path | str, site: Where = None, overrides: Sequence[str] = ()) -> "Findings":
    """What was found, what is wrong, and which steps are cached. It writes nothing."""
    loaded, place = load_recipe(Path(recipe), overrides), _site(site)
    preflight.require_visible(loaded.outside_paths, place)
    if not preflight.seen_from_here(loaded.outside_paths, place):
        raise EmbryoflowError("Only the cluster sees some of the files. Mount its volumes here to check them.")
    nodes, store = graph.build_graph(loaded, place.resources.shards), place.open_store()
    cached = cached_steps(nodes, store, place.resources, key_for(loaded.outside_weights))
    findings = _findings(loaded, nodes, cached, store, look=True)
    findings.steps = {node.name: node.name in cached for node in nodes}
    return findings


def _begin(recipe: Recipe, site: Site, until: str | None) -> Run:
    preflight.require_visible(recipe.outside_paths, site)
    checkable = preflight.seen_from_here(recipe.outside_paths, site)
    nodes, store = graph.build_graph(recipe, site.resources.shards), site.open_store()
    nodes = graph.upstream(nodes, graph.named(nodes, until)) if until else nodes
    cached = cached_steps(nodes, store, site.resources, key_for(recipe.outside_weights)) if checkable else {}
    if checkable and len(cached) < len(nodes):
        _findings(recipe, nodes, cached, store).problems.raise_any()
    plan = plan_of(recipe, site.resources).model_copy(update={"wanted": [node.name for node in nodes]})
    return launch.begin(plan, cached, site, store)


def run(
    recipe: Path | str,
    site: Where = None,
    overrides: Sequence[str] = (),
    until: str | None = None,
    quiet: bool = False,
) -> Run:
    """Runs what is not finished yet, and waits for it. `overrides` are KEY=VALUE, as for --set."""
    place = _site(site)
    started = _begin(load_recipe(Path(recipe), overrides), place, until)
    launch.finish(started, place, quiet)
    return started


def submit(
    recipe: Path | str,
    site: Where,
    overrides: Sequence[str] = (),
    name: str | None = None,
    wait: bool = False,
    quiet: bool = False,
) -> Run:
    """Hands what is not finished yet to the site's cluster. `name` is for Kubeflow's UI."""
    if not (place := _site(site)).kubeflow:
        raise EmbryoflowError("submit needs a site with a [kubeflow] table, and a `host` in it.")
    started = _begin(load_recipe(Path(recipe), overrides), place, None)
    launch.finish(started, place, quiet, name, wait)
    return started


def demo(site: Where = None, quiet: bool = False) -> Run:
    return run(SMOKE, site, quiet=quiet)


def _kept(parent: Run, unchanged: list[graph.Node], plan: Plan, step: str) -> dict[str, Manifest]:
    """The parent's steps that a rerun leaves as they are. They must be all that it needs."""
    reached = graph.downstream(plan.nodes, plan.forced)
    changed = {node.name for node in plan.nodes if node not in unchanged}
    stale, finished = reached | graph.downstream(plan.nodes, changed), parent.finished()
    kept = {node.name: finished[node.name] for node in plan.nodes if node.name in finished.keys() - stale}
    for node in graph.upstream(plan.nodes, plan.wanted):
        if node.name not in reached | kept.keys():
            why = "is changed by --set" if node.name in changed else f"did not finish in run {parent.id}"
            raise EmbryoflowError(f"{step} cannot run alone: {node.name} {why}. Use `embryoflow run`.")
    return kept


def rerun(
    run: str,
    step: str,
    site: Where = None,
    overrides: Sequence[str] = (),
    downstream: bool = False,
    quiet: bool = False,
) -> Run:
    """Does a step's work again from its recorded inputs, in a child run. The earlier run keeps its outputs."""
    parent = show(run, place := _site(site))
    recipe = parse_recipe(parent.plan.recipe, overrides, Path.cwd(), f"the recipe of run {parent.id}")
    preflight.require_visible(recipe.outside_paths, place)
    resources = place.resources.model_copy(update={"shards": parent.plan.resources.shards})
    plan = plan_of(recipe, resources, parent.plan.starts)
    plan = plan.model_copy(update={"secret": plan.secret or parent.plan.secret})
    forced = graph.named(plan.nodes, step)
    reached = graph.downstream(plan.nodes, forced) if downstream else forced
    wanted = [node.name for node in plan.nodes if node.name in reached]
    plan = plan.model_copy(update={"parent": parent.id, "forced": sorted(forced), "wanted": wanted})
    # The parent's graph is built again, since an earlier release may have written the same steps otherwise.
    as_it_was = parse_recipe(parent.plan.recipe, (), Path.cwd(), f"the recipe of run {parent.id}")
    kept = _kept(parent, graph.build_graph(as_it_was, resources.shards), plan, step)
    child = launch.begin(plan, kept, place, parent.store)
    launch.finish(child, place, quiet)
    with starting_weights.from_store(child):
        cached = cached_steps(plan.nodes, child.store, resources, plan.secret, done := child.finished())
    record_cached(child, {name: manifest for name, manifest in cached.items() if name not in done})
    return child


def compile(recipe: Path | str, output: Path | str, site: Where = None, overrides: Sequence[str] = ()) -> None:
    """A pipeline that is whole in itself, to upload or to schedule. It connects to nothing."""
    from embryoflow.pipelines.runners.kubeflow.pipeline import compile_pipeline

    refuse_foreign_file(Path(output), "a pipeline", "# PIPELINE DEFINITION")
    loaded, place = load_recipe(Path(recipe), overrides), _site(site)
    folders = [name for name in loaded.outside_weights if Path(name).is_absolute()]
    preflight.require_visible([*loaded.outside_paths, *folders], place)
    order = json.dumps({"recipe": as_data(loaded), "resources": place.resources.model_dump()})
    compile_pipeline(graph.build_graph(loaded, place.resources.shards), place, Path(output), loaded.name, order=order)


def prune(runs: Sequence[str], site: Where = None, killed: bool = False, dry_run: bool = False) -> Pruning:
    """Forgets runs, and frees what no other run uses. `killed` vouches that none of them is still running."""
    return pruning.prune(_site(site).open_store(), runs, killed, dry_run)


def runs(site: Where = None) -> list[Run]:
    """A run whose plan is damaged is left out, with a warning."""
    damaged: dict[str, Damaged] = {}
    found = Run.all(_site(site).open_store(), damaged)
    for name, error in damaged.items():
        logging.getLogger("embryoflow").warning("%s `embryoflow prune %s` forgets that run.", error, name)
    return found


def show(run: str, site: Where = None) -> Run:
    """`run` may be `last`."""
    return Run.open(_site(site).open_store(), run)


def export(run: Run | str, output: Path | str, site: Where = None) -> Path:
    """Writes the result files and the models, and returns the report's path."""
    from embryoflow.pipelines.commands.export import export_run

    return export_run(run if isinstance(run, Run) else show(run, site), Path(output))
