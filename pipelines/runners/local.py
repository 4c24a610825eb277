"""A run's steps on this machine, one after another: in processes, or in containers."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from embryoflow.pipelines.config.recipe import Recipe
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.engine.runs import Run, step_arguments
from embryoflow.pipelines.graph import component_of
from embryoflow.pipelines.runners import forkserver, watchdog
from embryoflow.pipelines.runners.kubeflow.local import Task, run_locally


def _in_containers(run: Run, site: Site, environment: dict[str, str]) -> list[Task]:
    from embryoflow.pipelines.runners.docker import command

    paths = Recipe.model_validate(run.plan.recipe).outside_paths
    return [Task(command(run, node, site, paths), environment) for node in run.pending()]


def _in_processes(run: Run, address: str, environment: dict[str, str], cleanup: ExitStack) -> list[Task]:
    """The steps before the first that needs torch run while it is being imported."""
    nodes = run.pending()
    heavy = [place for place, node in enumerate(nodes) if component_of(node).image == "torch"]
    first = heavy[0] if heavy and forkserver.can_serve(address) else len(nodes)
    if nodes[first:]:
        cleanup.callback(forkserver.start(address, {node.component for node in nodes[first:]}, environment).wait)
    commands = [step_arguments(node.name, run.id, run.store) for node in nodes]
    fresh = [Task(["-m", "embryoflow.pipelines", *command], environment) for command in commands[:first]]
    return fresh + [Task(command, environment, address) for command in commands[first:]]


def run_here(run: Run, site: Site, log: TextIO) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="embryoflow-") as folder,
        ExitStack() as cleanup,
        watchdog.held(Path(folder)) as environment,
    ):
        if site.docker:
            tasks = _in_containers(run, site, environment)
        else:
            tasks = _in_processes(run, f"{folder}/forks", environment, cleanup)
        run_locally(tasks, Path(folder), log)
