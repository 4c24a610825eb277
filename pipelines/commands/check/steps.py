"""`embryoflow check`: walks the graph, and lets each component that has a `check.py` try its step."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

import pandas as pd

from embryoflow.pipelines.commands.check.networks import network_problems
from embryoflow.pipelines.config.schema import Recipe
from embryoflow.pipelines.engine.runs import Plan
from embryoflow.pipelines.graph import Link, build_graph, component_of
from embryoflow.shared.check import Check, Findings, NotKnownYet, Outputs
from embryoflow.shared.patients.fingerprints import patients_seen_by
from embryoflow.shared.storage.artifact import Artifact, Manifest
from embryoflow.shared.storage.store import Store


def _check_steps(
    recipe: Recipe, plan: Plan, cached: dict[str, Manifest], store: Store, findings: Findings, thorough: bool
) -> None:
    weights = {name: start.artifact(store) for name, start in plan.starts.items()}
    reads_pictures = thorough or any(map(patients_seen_by, weights.values()))
    checked: dict[str, Outputs] = {}

    def known(link: Link) -> pd.DataFrame | Artifact | None:
        if link.weights:
            return weights.get(link.weights)
        (step,) = link.steps
        if step in checked:
            return checked[step].get(link.output)
        return Artifact.of(store, [cached[step]], link.output) if step in cached else None

    for node in build_graph(recipe, shards=1):
        if find_spec(module := f"embryoflow.components.{node.component}.check"):
            settings = node.settings_as(component_of(node).settings)
            inputs = {alias: known(link) for alias, link in node.inputs.items()}
            check = Check(node.name, settings, inputs, store, findings, reads_pictures, plan.secret)
            checked[node.name] = {}
            with findings.problems.gather(), suppress(NotKnownYet):
                checked[node.name] = import_module(module).check(check)
    if findings.tables or findings.left_out:
        findings.tables["Left out"] = pd.DataFrame(findings.left_out, columns=["What", "Why", "Count", "Such as"])


def check_plan(
    recipe: Recipe, plan: Plan, cached: dict[str, Manifest], store: Store, findings: Findings, thorough: bool
) -> None:
    """Adds what the data show to the findings, while another process tries the networks that are still to run."""
    pending = plan.pending(cached)
    folders = {name: str(start.location) for name, start in plan.starts.items()}
    with ThreadPoolExecutor(1) as pool:
        networks = pool.submit(network_problems, pending, plan.nodes, folders)
        _check_steps(recipe, plan, cached, store, findings, thorough)
        findings.problems.extend(networks.result())
