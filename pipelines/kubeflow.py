"""The graph as a Kubeflow pipeline: container components for a cluster, a thin wrapper for this machine."""

import json
import logging
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from kfp import compiler, dsl, local

from embryoflow.pipelines.graph import Node, build_graph
from embryoflow.pipelines.recipe import Recipe, as_data
from embryoflow.pipelines.runs import Run
from embryoflow.pipelines.site import Site
from embryoflow.pipelines.worker import arguments

NEEDS_TORCH = ("segment", "crop", "pretrain", "embed", "finetune", "rank")


def _chain(nodes: Sequence[Node], task_of: Callable[[Node], dsl.PipelineTask], one_by_one: bool = False) -> None:
    tasks: dict[str, dsl.PipelineTask] = {}
    for node in nodes:
        before = [*tasks.values()][-1:] if one_by_one else [tasks[name] for name in node.needs]
        tasks[node.name] = task_of(node).set_caching_options(False).after(*before)


def _in_subprocess(encoded: str) -> None:
    import json
    import os
    import sys

    os.execv(sys.executable, [sys.executable, "-u", "-m", "embryoflow.pipelines", *json.loads(bytes.fromhex(encoded))])


def run_locally(run: Run, nodes: Sequence[Node], log: TextIO) -> None:
    """Stops at the first failure. What happened is in the run's records, not in kfp's exit statuses."""
    wrapper = dsl.component(_in_subprocess, base_image="python:3.11", install_kfp_package=False)

    def task_of(node: Node) -> dsl.PipelineTask:
        # In hex, because kfp rewrites "python3" wherever it stands in an argument.
        return wrapper(encoded=json.dumps(arguments(node.name, run.id, run.store)).encode().hex())

    @dsl.pipeline(name="embryoflow")
    def pipeline() -> None:
        _chain(nodes, task_of, one_by_one=True)

    with tempfile.TemporaryDirectory(prefix="embryoflow-") as folder, redirect_stdout(log):
        local.init(
            local.SubprocessRunner(use_venv=False), f"{folder}/tasks", f"{folder}/workspace", raise_on_error=False
        )
        logging.disable(logging.ERROR)
        try:
            pipeline()
        finally:
            logging.disable(logging.NOTSET)


def _container(node: Node, site: Site, order: str | None) -> Any:
    command = arguments(node.name, dsl.PIPELINE_JOB_ID_PLACEHOLDER, site.open_store())
    image = site.images.torch if node.component in NEEDS_TORCH else site.images.light

    def component() -> dsl.ContainerSpec:
        return dsl.ContainerSpec(
            image=image, command=["embryoflow"], args=command + (["--order", order] if order else [])
        )

    component.__name__ = node.name
    return dsl.container_component(component)


def compile_pipeline(recipe: Recipe, site: Site, output: Path) -> None:
    nodes = build_graph(recipe, site.resources.shards)
    order = json.dumps({"recipe": as_data(recipe), "resources": site.resources.model_dump()})
    order = order.replace("$", "\\u0024")  # Kubernetes would expand $(NAME) in an argument, and KFP its {{$...}}

    @dsl.pipeline(name="embryoflow", display_name=recipe.name)
    def pipeline() -> None:
        _chain(nodes, lambda node: _container(node, site, None if node.needs else order)().set_display_name(node.name))

    output.parent.mkdir(parents=True, exist_ok=True)
    compiler.Compiler().compile(pipeline, str(output))
