"""embryoflow from Python. Each function is the command of the same name, and raises EmbryoflowError."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from embryoflow.pipelines import graph
from embryoflow.pipelines.commands.check.steps import check_plan
from embryoflow.pipelines.commands.compare.command import compare
from embryoflow.pipelines.commands.crop import crop
from embryoflow.pipelines.commands.embed import embed
from embryoflow.pipelines.commands.init.command import init
from embryoflow.pipelines.commands.outputs import refuse_foreign_file
from embryoflow.pipelines.commands.score import score
from embryoflow.pipelines.config.recipe import RECIPES, load_recipe
from embryoflow.pipelines.config.schema import Recipe, as_data
from embryoflow.pipelines.config.site import Site, load_site
from embryoflow.pipelines.engine import pruning
from embryoflow.pipelines.engine.cache import cached_steps, record_cached
from embryoflow.pipelines.engine.console import RunConsole
from embryoflow.pipelines.engine.planning import as_they_ran, kept_steps, plan_rerun, plan_with, recipe_of
from embryoflow.pipelines.engine.pruning import Pruning
from embryoflow.pipelines.engine.runs import Plan, Run
from embryoflow.pipelines.engine.starting_weights import find_weights
from embryoflow.shared.check import Findings
from embryoflow.shared.errors import Damaged, EmbryoflowError
from embryoflow.shared.storage.artifact import Manifest

__all__ = [
    "EmbryoflowError",
    "Run",
    "Site",
    "check",
    "compare",
    "compile",
    "crop",
    "demo",
    "embed",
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


def _findings(
    recipe: Recipe, site: Site, until: str | None, thorough: bool
) -> tuple[Plan, dict[str, Manifest], Findings]:
    """Plans a recipe, finds its cached steps, and checks the rest. With `thorough`, it checks cached data too."""
    site.runner.require_visible(recipe.outside_paths, site)
    store, findings = site.open_store(), Findings()
    plan = plan_with(recipe, site.resources, store, find_weights(recipe.outside_weights, findings.problems))
    nodes = graph.upstream(plan.nodes, graph.named(plan.nodes, until)) if until else plan.nodes
    plan = plan.model_copy(update={"wanted": [node.name for node in nodes]})
    if not site.runner.is_visible_here(recipe.outside_paths):
        if thorough:
            raise EmbryoflowError("Only the cluster sees some of the files. Mount its volumes here to check them.")
        return plan, {}, findings
    cached = cached_steps(nodes, plan, store)
    findings.steps = {node.name: node.name in cached for node in nodes}
    if thorough or len(cached) < len(nodes):
        check_plan(recipe, plan, cached, store, findings, thorough)
    return plan, cached, findings


def check(recipe: Path | str, site: Where = None, overrides: Sequence[str] = ()) -> Findings:
    """Returns what was found, what is wrong, and which steps are cached. It writes nothing."""
    return _findings(load_recipe(Path(recipe), overrides), _site(site), None, thorough=True)[2]


def _create_run(plan: Plan, cached: dict[str, Manifest], site: Site) -> Run:
    """Writes the run, unless the site cannot do what is left of it."""
    store = site.located_store
    if pending := plan.pending(cached):
        plan = site.runner.prepare(plan, pending, site, store)
    created = Run.create(store, plan)
    record_cached(created, cached)
    return created


def _begin(recipe: Recipe, site: Site, until: str | None = None) -> Run:
    plan, cached, findings = _findings(recipe, site, until, thorough=False)
    findings.problems.raise_any()
    return _create_run(plan, cached, site)


def run(
    recipe: Path | str, site: Where = None, overrides: Sequence[str] = (), until: str | None = None, quiet: bool = False
) -> Run:
    """Runs what is not finished yet, and waits for it. `overrides` are KEY=VALUE, as for --set."""
    place = _site(site)
    started = _begin(load_recipe(Path(recipe), overrides), place, until)
    place.runner.finish(started, place, RunConsole(started, quiet))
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
    place = _site(site)
    if not place.kubeflow:
        raise EmbryoflowError("submit needs a site with a [kubeflow] table, and a `host` in it.")
    started = _begin(load_recipe(Path(recipe), overrides), place)
    console = RunConsole(started, quiet)
    console.refresh()
    if console.waiting:
        place.kubeflow.submit(started, place, console, name)
    if wait:
        place.kubeflow.finish(started, place, console)
    return started


def demo(site: Where = None, quiet: bool = False) -> Run:
    return run(SMOKE, site, quiet=quiet)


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
    recipe = recipe_of(parent, overrides)
    place.runner.require_visible(recipe.outside_paths, place)
    plan = plan_rerun(parent, recipe, place.resources, step, downstream)
    kept = kept_steps(parent, plan, step)
    child = _create_run(as_they_ran(parent, plan, kept), kept, place)
    place.runner.finish(child, place, RunConsole(child, quiet))
    done = child.finished()
    cached = cached_steps(plan.nodes, child.plan, child.store, done)
    record_cached(child, {name: manifest for name, manifest in cached.items() if name not in done})
    return child


def compile(recipe: Path | str, output: Path | str, site: Where = None, overrides: Sequence[str] = ()) -> None:
    """Writes a pipeline that is whole in itself, to upload or to schedule. It connects to nothing."""
    from embryoflow.pipelines.runners.kubeflow.pipeline import compile_pipeline

    refuse_foreign_file(Path(output), "a pipeline", "# PIPELINE DEFINITION")
    loaded, place = load_recipe(Path(recipe), overrides), _site(site)
    folders = [name for name in loaded.outside_weights if Path(name).is_absolute()]
    place.runner.require_visible([*loaded.outside_paths, *folders], place)
    order = json.dumps({"recipe": as_data(loaded), "resources": place.resources.model_dump()})
    nodes = graph.build_graph(loaded, place.resources.shards)
    compile_pipeline(nodes, place.kubeflow, place, Path(output), loaded.name, order=order)


def prune(runs: Sequence[str], site: Where = None, killed: bool = False, dry_run: bool = False) -> Pruning:
    """Forgets runs, and frees what no other run uses. `killed` vouches that none of them is still running."""
    return pruning.prune(_site(site).open_store(), runs, killed, dry_run)


def runs(site: Where = None) -> list[Run]:
    """Lists the runs. One whose plan is damaged is left out, with a warning."""
    damaged: dict[str, Damaged] = {}
    found = Run.all(_site(site).open_store(), damaged)
    for name, error in damaged.items():
        logging.getLogger("embryoflow").warning("%s `embryoflow prune %s` forgets that run.", error, name)
    return found


def show(run: str, site: Where = None) -> Run:
    """Opens a run, by its name or as `last`."""
    return Run.open(_site(site).open_store(), run)


def export(run: Run | str, output: Path | str, site: Where = None) -> Path:
    """Writes the result files and the models, and returns the report's path."""
    from embryoflow.pipelines.commands.export.command import export_run

    return export_run(run if isinstance(run, Run) else show(run, site), Path(output))
