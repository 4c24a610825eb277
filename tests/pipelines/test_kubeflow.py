from graphlib import TopologicalSorter

import pytest
import yaml
from google.protobuf.json_format import ParseDict
from kfp import dsl
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec

from embryoflow.pipelines import api
from embryoflow.pipelines.graph import build_graph
from embryoflow.pipelines.recipe import RECIPES, load_recipe
from embryoflow.pipelines.site import Site
from tests.support import command


def containers(path):
    """By step: its container, and the steps that it waits for."""
    spec = yaml.safe_load(path.read_text())
    ParseDict(spec, PipelineSpec())
    tasks, executors = spec["root"]["dag"]["tasks"], spec["deploymentSpec"]["executors"]
    assert not any(task["cachingOptions"] for task in tasks.values())
    return {
        task["taskInfo"]["name"]: (
            executors[spec["components"][task["componentRef"]["name"]]["executorLabel"]]["container"],
            {tasks[name]["taskInfo"]["name"] for name in task.get("dependentTasks", ())},
        )
        for task in tasks.values()
    }


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_each_shipped_recipe_compiles_to_its_graph(recipe, tmp_path):
    api.compile(recipe, tmp_path / "p.yaml", Site(resources={"shards": 8}))
    compiled = containers(tmp_path / "p.yaml")
    assert {name: needs for name, (_, needs) in compiled.items()} == {
        node.name: set(node.needs) for node in build_graph(load_recipe(recipe), 8)
    }
    assert (compiled["split"][0]["image"], compiled["crop-7"][0]["image"]) == (
        "embryoflow:light",
        "embryoflow:torch",
    )
    assert (tmp_path / "p.yaml").stat().st_size < 1_000_000


def test_the_compiled_commands_alone_make_a_run(study, tmp_path):
    api.compile("study.toml", tmp_path / "p.yaml", overrides=["name=$(HOME) {{$.x}}"])
    compiled = containers(tmp_path / "p.yaml")
    for name in TopologicalSorter({name: needs for name, (_, needs) in compiled.items()}).static_order():
        arguments = [
            argument.replace(dsl.PIPELINE_JOB_ID_PLACEHOLDER, "job-1") for argument in compiled[name][0]["args"]
        ]
        assert not any("$" in argument for argument in arguments)
        assert command(*arguments, cwd=tmp_path).returncode == 0
    assert "<h1>$(HOME) {{$.x}}</h1>" in api.export("job-1", tmp_path / "out").read_text()
