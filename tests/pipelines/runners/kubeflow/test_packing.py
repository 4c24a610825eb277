import shutil
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from embryoflow.pipelines import api
from embryoflow.pipelines.config.recipe import RECIPES, load_recipe
from embryoflow.pipelines.graph import Node, build_graph
from embryoflow.pipelines.runners.kubeflow.packing import pack
from embryoflow.shared.errors import EmbryoflowError
from tests.pipelines.runners.kubeflow.stand_in import compiled, workflow_size
from tests.support import on_volume


def assert_keeps_the_order(nodes, steps, needs):
    """Given each task's steps and the tasks that it waits for: every need is met, and no edge is implied by others."""
    before = {}
    for task in TopologicalSorter(needs).static_order():
        implied = set().union(*(before[parent] for parent in needs[task]))
        assert not implied & set(needs[task])
        before[task] = implied | set(needs[task])
    task_of = {step: task for task, names in steps.items() for step in names}
    assert sorted(step for names in steps.values() for step in names) == sorted(node.name for node in nodes)
    for node in nodes:
        assert {task_of[name] for name in node.needs} <= before[task_of[node.name]]
    return before


def compile_for_the_example_cluster(recipe, tmp_path, overrides=()):
    copy = Path(shutil.copy(recipe, tmp_path))
    api.compile(copy, tmp_path / "p.yaml", on_volume(Path(tmp_path.anchor, tmp_path.parts[1])), overrides)
    tasks, nodes = compiled(tmp_path / "p.yaml"), build_graph(load_recipe(recipe, overrides), 8)
    assert workflow_size(*yaml.load_all((tmp_path / "p.yaml").read_text(), yaml.CSafeLoader)) < 700_000
    steps, needs = ({name: getattr(task, key) for name, task in tasks.items()} for key in ("steps", "needs"))
    assert all(len({step.partition("-")[0] for step in names}) == 1 for names in steps.values())
    return steps, assert_keeps_the_order(nodes, steps, needs)


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_each_shipped_recipe_fits_in_a_workflow(recipe, tmp_path):
    steps, before = compile_for_the_example_cluster(recipe, tmp_path)
    assert all(steps[f"crop-{shard}"] == [f"crop-{shard}"] for shard in range(8))
    if recipe.stem == "femi":
        assert {"pretrain-mae", "pretrain-swin"} <= before["pretrain-ijepa"]
    else:
        assert all(len(names) == 1 for names in steps.values())


def test_a_recipe_four_times_as_large_as_femi_fits(tmp_path):
    task = "{kind='regression', column='x', hours=110, models=['mae', 'swin', 'ijepa', 'vgg16', 'convnext', 'coatnet']}"
    more = [f"tasks.outcome_number_{number}={task}" for number in range(150)]
    steps, _ = compile_for_the_example_cluster(RECIPES / "femi.toml", tmp_path, more)
    assert sum(map(len, steps.values())) > 1150


@given(st.lists(st.tuples(st.sampled_from(["embed", "pretrain"]), st.sets(st.integers(0, 30), max_size=3)), min_size=1,
                max_size=30), st.booleans(), st.integers(0, 7_000))  # fmt: skip
def test_any_graph_keeps_its_order_and_pods_hold_only_steps_that_ask_for_the_same(shape, on_nodes, settings_bytes):
    nodes = []
    for place, (component, parents) in enumerate(shape * 3):
        after = tuple({nodes[parent % place].name for parent in parents if place})
        component = component if place < 3 else "embed"
        nodes.append(Node(name=f"{component}-{place}", component=component, settings={}, after=after))
    tasks = pack(nodes, lambda node: node.name.endswith("7"), on_nodes, settings_bytes)
    steps = {task.name: [node.name for node in task.nodes] for task in tasks}
    assert_keeps_the_order(nodes, steps, {task.name: task.after for task in tasks})
    assert all(len({name.endswith("7") for name in names}) == 1 for names in steps.values())
    assert all(len(names) == 1 for task, names in steps.items() if task.startswith("pretrain"))


def test_a_graph_that_cannot_fit_is_refused():
    chain = [Node(name=f"rank-{it}", component="rank", settings={}, after=(f"rank-{it - 1}",)) for it in range(200)]
    with pytest.raises(EmbryoflowError, match="200 steps do not fit"):
        pack(chain, lambda node: 0, False, 0)
