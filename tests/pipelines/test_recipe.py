import pytest

from embryoflow.pipelines.graph import build_graph
from embryoflow.pipelines.recipe import load_recipe
from embryoflow.shared.errors import EmbryoflowError
from tests.support import write

SHORTEST = """
[[sources]]
name = "clinic"
images = "images"
sheet = "labels.csv"
columns = { embryo = "File Name", patient = "Patient" }

[tasks.expansion]
column = "Expansion"
kind = "regression"

[models.resnet]
backbone = "resnet18.a1_in1k"
"""


def graph(folder, *overrides):
    return {node.name: node for node in build_graph(load_recipe(write(folder / "study.toml", SHORTEST), overrides))}


def test_the_graph_holds_only_what_is_asked_and_paths_are_relative_to_the_recipe(tmp_path):
    nodes = graph(tmp_path)
    assert [node.component for node in nodes.values()] == [
        "ingest",
        "normalize",
        "split",
        "segment",
        "crop",
        "select",
        "embed",
        "finetune",
        "evaluate",
    ]
    assert nodes["ingest"].settings["sources"][0]["sheet"] == str(tmp_path / "labels.csv")


def test_tasks_share_one_embedding_and_inherit_defaults(tmp_path):
    nodes = graph(tmp_path, "tasks.te={kind='regression', column='TE', epochs=3}", "finetune.epochs=7")
    assert sum(node.component == "embed" for node in nodes.values()) == 1
    assert [node.settings["search"]["epochs"] for node in nodes.values() if node.component == "finetune"] == [7, 3]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tasks.expansion.kind=regresion", "tasks.expansion.kind: Input should be 'regression'"),
        ("tasks.expansion.models=resnit", 'Did you mean "resnet"'),
        ("models.resnet.backbone=pretrain.mae", r"needs a \[pretrain.mae\] table"),
        ("models.resnet={preset='vgg'}", 'Did you mean "vgg16"'),
        ("models={}", "has no model"),
        ("finetune.rate=-1", "finetune.rate.*greater than 0"),
        ("sources.5.name=x", "sets nothing"),
        ("tasks.expansion.positive=1", "both `positive` and `negative`"),
    ],
)
def test_a_faulty_recipe_is_refused_with_the_key(tmp_path, setting, cause):
    with pytest.raises(EmbryoflowError, match=cause):
        graph(tmp_path, setting)
