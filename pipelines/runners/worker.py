"""What a container or a process does: one step of one run, on as many processes and nodes as the site asks."""

import os
import subprocess
import sys
from collections.abc import Sequence

from embryoflow.pipelines.config.schema import Recipe
from embryoflow.pipelines.engine.cache import KeyedStep, reuse
from embryoflow.pipelines.engine.execute import execute
from embryoflow.pipelines.engine.planning import plan_of
from embryoflow.pipelines.engine.runs import Run, step_arguments
from embryoflow.pipelines.graph import component_of
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Resources
from embryoflow.shared.storage.artifact import Record
from embryoflow.shared.storage.common import S3Access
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


def _as_module(run: Run, name: str) -> list[str]:
    """Returns the arguments with which Python, or torchrun, does the step."""
    return ["-m", "embryoflow.pipelines", *step_arguments(name, run.id, run.store)]


def _torchrun(run: Run, name: str, *options: str) -> list[str]:
    return [sys.executable, "-m", "torch.distributed.run", *options, *_as_module(run, name)]


def run_step(run: Run, name: str, trainjob: str | None = None) -> None:
    """Does the step in this process, or else launches the ranks that do it."""
    node, processes = run.node(name), run.plan.resources.processes
    launches = component_of(node).distributed and (trainjob or processes > 1) and "RANK" not in os.environ
    if not launches:
        execute(run, node)
    elif run.manifest(name) or reuse(run, keyed := KeyedStep.within(run, node)):
        return
    elif trainjob:
        from embryoflow.pipelines.runners.kubeflow.launch import run_on_nodes

        run_on_nodes(run, keyed, trainjob)
    else:
        os.execv(sys.executable, _torchrun(run, name, "--standalone", f"--nproc-per-node={processes}"))


def run_each(run: Run, names: Sequence[str]) -> None:
    """Does steps that share a pod, each in a process of its own. None needs another, so a failure stops no other."""
    failed = []
    for name in names:
        if not run.manifest(name):
            print(f"== {name}", flush=True)
            if status := subprocess.run([sys.executable, *_as_module(run, name)]).returncode:
                run.fail(name, f"Its process ended with status {status}. Was it killed, or out of memory?")
                failed.append(name)
    if failed:
        raise EmbryoflowError(f"These steps failed: {', '.join(failed)}.")


def run_node(run: Run, name: str, namespace: str, job: str) -> int:
    """Does a node's share of a TrainJob. Trainer tells torchrun the rest through the environment."""
    from embryoflow.pipelines.runners.kubeflow import launch

    return launch.run_node(namespace, job, _torchrun(run, name))


def main(name: str, run_id: str, root: str, endpoint: str | None, access: str) -> None:
    try:
        run_step(Run.open(Store(root, endpoint, S3Access.model_validate_json(access)), run_id), name)
    except (EmbryoflowError, OSError, KeyboardInterrupt) as error:
        sys.exit(str(error))
