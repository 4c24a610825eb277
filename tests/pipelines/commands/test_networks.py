import subprocess
import sys

import pytest

from embryoflow.pipelines.commands.check import networks, probe
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.pipelines.graph import build_graph
from embryoflow.shared.models import encoders
from embryoflow.shared.models.weights import Weights
from tests.support import write

STUDY = """
[[sources]]
name = "clinic"
images = "images"
sheet = "labels.csv"
columns = { embryo = "Embryo" }

[models.m]
backbone = "test_resnet"
pretrained = false

[tasks.t]
kind = "regression"
column = "Expansion"
"""
OF_VIT = ["pretrain.p={backbone='test_vit', pretrained=false}", "models.m={backbone='pretrain.p'}"]
CLIP = ["models.m={preset='s3d'}", "tasks.t.video=[96, 112]"]


def nodes_of(folder, *overrides):
    return build_graph(load_recipe(write(folder / "study.toml", STUDY), overrides))


def problems(nodes, graph=None):
    return networks.network_problems(nodes, graph or nodes, {name: name for node in nodes for name in node.weights})


@pytest.fixture
def tried(monkeypatch):
    """Runs the probes in this process, where torch is imported already, and lists them."""
    probes = []

    def here(asked):
        probes.extend(asked)
        return [problem for it in asked for problem in probe.problems_of(it)]

    monkeypatch.setattr(networks, "_try_in_child", here)
    return probes


@pytest.mark.parametrize(
    ("overrides", "table", "words"),
    [
        (["models.m.backbone=resnet_18"], "models.m", 'Did you mean "resnet18"'),
        (["models.m.backbone=facebook/dinov2-small"], "models.m", "needs the name of a timm network"),
        (["tasks.t.blocks=[1, 50]"], "models.m", "top 50 blocks"),
        (["models.m.backbone=inception_v3", "models.m.size=32"], "models.m", "Remove `size`"),
        (["models.m.args={depht=2}"], "models.m", "without `args`"),
        (["models.m.size=32", "tasks.t.saliency=2"], "models.m", "`saliency` needs a feature map"),
        (["models.m.view=clip", "tasks.t.video=[96, 112]"], "models.m", "go only together"),
        ([*CLIP, "tasks.t.length=3"], "models.m", "`length` of 16"),
        (
            ["tasks.t={kind='components'}", "models.m.backbone=test_vit_relpos", "models.m.args={x=1}"],
            "models.m",
            "args",
        ),
        ([*OF_VIT, "tasks.t.blocks=50"], "models.m", "top 50 blocks"),
        ([*OF_VIT, "models.m.args={depth=2}"], "models.m", "load only in part"),
        ([*OF_VIT, "pretrain.p.backbone=test_resnet"], "pretrain.p", "needs a plain ViT"),
        ([*OF_VIT, "pretrain.p.backbone=vit_tiyn"], "pretrain.p", "timm has no network"),
        ([*OF_VIT, "pretrain.p.objective=simmim"], "pretrain.p", "needs a Swin V1"),
        ([*OF_VIT, "pretrain.p.size=16"], "pretrain.p", "none to hide"),
        (["segment={method='femi', pretrained=false, size=32}"], "segment", "Remove `size`"),
    ],
)
def test_a_network_that_would_fail_is_refused_under_its_table(tmp_path, tried, overrides, table, words):
    (problem,) = problems(nodes_of(tmp_path, *overrides))
    assert problem.startswith(f"[{table}] ")
    assert words in problem


@pytest.mark.parametrize("overrides", [OF_VIT, CLIP, ["tasks.t={kind='components'}"], ["models.m.view=planes"]])
def test_a_sound_network_passes(tmp_path, tried, overrides):
    assert problems(nodes_of(tmp_path, *overrides)) == []
    assert tried


def test_each_network_is_tried_once_and_only_for_steps_that_have_one(tmp_path, tried):
    nodes = nodes_of(tmp_path, "tasks.u={kind='binary', column='PGT', hours=110}", "finetune.blocks=[0, 1]")
    problems([node for node in nodes if node.component not in ("embed", "finetune")])
    assert not tried
    problems(nodes)
    assert [it.use.blocks for it in tried] == [0, 1]


def test_a_model_of_a_finished_pretraining_is_tried_from_the_whole_graph(tmp_path, tried):
    graph = nodes_of(tmp_path, *OF_VIT, "tasks.t.blocks=50")
    assert problems([node for node in graph if node.component != "pretrain"], graph)


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
def test_starting_weights_are_read(tmp_path, tried):
    architecture, network = encoders.load(Weights(backbone="test_resnet", pretrained=False), None)
    architecture.save(network.state_dict(), tmp_path / "start")
    nodes = nodes_of(tmp_path, "models.m={backbone='./start'}")
    assert problems(nodes) == []
    assert "not a segmenter" in problems(nodes_of(tmp_path, "segment.weights=./start"))[0]
    architecture.model_copy(update={"name": "resnet18"}).save(network.state_dict(), tmp_path / "start")
    assert "cannot be built" in problems(nodes)[0]
    write(tmp_path / "start/model.safetensors", b"half")
    assert "model.safetensors is damaged" in problems(nodes)[0]


def test_the_child_process_answers_and_the_caller_imports_no_torch(tmp_path):
    script = """
import sys, pathlib
from embryoflow.pipelines import graph
from embryoflow.pipelines.commands.check import networks
from embryoflow.pipelines.config import recipe
nodes = graph.build_graph(recipe.load_recipe(pathlib.Path(sys.argv[1]), ["tasks.t.blocks=50"]))
print(networks.network_problems(nodes, nodes, {}), "torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, write(tmp_path / "study.toml", STUDY)], text=True)
    assert "top 50 blocks" in printed
    assert printed.endswith("False\n")
