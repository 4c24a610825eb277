"""embryoflow from Python. Each function is the command of the same name, and raises EmbryoflowError."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from embryoflow.pipelines import engine, graph
from embryoflow.pipelines.recipe import RECIPES, load_recipe, parse_recipe
from embryoflow.pipelines.runs import Ending, Run
from embryoflow.pipelines.site import Site, load_site
from embryoflow.pipelines.steps import location_of
from embryoflow.pipelines.tools import compare, crop, init, score
from embryoflow.pipelines.worker import plan_of
from embryoflow.shared.artifact import Artifact, Manifest
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.store import Store

if TYPE_CHECKING:
    from embryoflow.pipelines.checks import Findings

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
    "rerun",
    "run",
    "runs",
    "score",
    "show",
]

Where = Site | Path | str | None
SMOKE = RECIPES / "smoke.toml"


def _site(site: Where) -> Site:
    return site if isinstance(site, Site) else load_site(None if site is None else Path(site))


def _toy(cached: dict[str, Manifest], store: Store) -> str | None:
    return Artifact.of(store, [cached["toy"]], "export").location if "toy" in cached else None


def _record_cached(run: Run, manifests: dict[str, Manifest]) -> None:
    for name, manifest in manifests.items():
        run.record(name, Ending(status="cached", manifest=location_of(manifest)))


def check(recipe: Path | str, site: Where = None, overrides: Sequence[str] = ()) -> "Findings":
    """What was found, what is wrong, and which steps are cached. It writes nothing."""
    from embryoflow.pipelines.checks import check_data

    loaded, place = load_recipe(Path(recipe), overrides), _site(site)
    nodes, store = graph.build_graph(loaded, place.resources.shards), place.open_store()
    cached = engine.cached_steps(nodes, store)
    findings = check_data(loaded, store, _toy(cached, store))
    findings.steps = {node.name: node.name in cached for node in nodes}
    return findings


def run(
    recipe: Path | str,
    site: Where = None,
    overrides: Sequence[str] = (),
    until: str | None = None,
    quiet: bool = False,
) -> Run:
    """Runs what is not finished yet. `overrides` are KEY=VALUE, as for --set."""
    loaded, place = load_recipe(Path(recipe), overrides), _site(site)
    plan, store = plan_of(loaded, place.resources), place.open_store()
    nodes = graph.upstream(plan.nodes, graph.named(plan.nodes, until)) if until else plan.nodes
    cached = engine.cached_steps(nodes, store)
    if len(cached) < len(nodes):
        from embryoflow.pipelines.checks import check_data

        check_data(loaded, store, _toy(cached, store)).problems.raise_any()
    started = Run.create(store, plan)
    _record_cached(started, cached)
    engine.finish(started, nodes, quiet)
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
    parent = show(run, site)
    recipe = parse_recipe(parent.plan.recipe, overrides, Path.cwd(), f"the recipe of run {parent.id}")
    plan = plan_of(recipe, parent.plan.resources)
    forced = graph.named(plan.nodes, step)
    reached = graph.downstream(plan.nodes, forced)
    changed = {node.name for node in plan.nodes if node not in parent.plan.nodes}
    needed = [
        node.name for node in graph.upstream(plan.nodes, reached if downstream else forced) if node.name not in reached
    ]
    kept = {
        name: it
        for name, it in parent.finished().items()
        if name not in reached | graph.downstream(plan.nodes, changed)
    }
    if missing := [name for name in needed if name not in kept]:
        why = "is changed by --set" if missing[0] in changed else f"did not finish in run {parent.id}"
        raise EmbryoflowError(f"{step} cannot run alone: {missing[0]} {why}. Use `embryoflow run`.")
    child = Run.create(parent.store, plan.model_copy(update={"parent": parent.id, "forced": sorted(forced)}))
    _record_cached(child, {node.name: kept[node.name] for node in plan.nodes if node.name in kept})
    wanted = reached if downstream else forced
    engine.finish(child, [node for node in plan.nodes if node.name in wanted], quiet)
    done = child.finished()
    _record_cached(
        child,
        {name: it for name, it in engine.cached_steps(plan.nodes, child.store, done).items() if name not in done},
    )
    return child


def compile(recipe: Path | str, output: Path | str, site: Where = None, overrides: Sequence[str] = ()) -> None:
    from embryoflow.pipelines.kubeflow import compile_pipeline

    compile_pipeline(load_recipe(Path(recipe), overrides), _site(site), Path(output))


def runs(site: Where = None) -> list[Run]:
    return Run.all(_site(site).open_store())


def show(run: str, site: Where = None) -> Run:
    """`run` may be `last`."""
    return Run.open(_site(site).open_store(), run)


def export(run: Run | str, output: Path | str, site: Where = None) -> Path:
    """Writes the result files and the models, and returns the report's path."""
    from embryoflow.pipelines.export import export_run

    return export_run(run if isinstance(run, Run) else show(run, site), Path(output))
