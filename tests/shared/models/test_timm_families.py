"""One network for each way in which timm's families differ, through training, saving and loading."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from embryoflow.components.finetune.model import TaskModel, TaskModelConfig
from embryoflow.shared.models import encoders
from embryoflow.shared.models.backbone import clear_caches, normalised, saved_state
from embryoflow.shared.models.weights import DESCRIPTION, TRUNK, Model
from embryoflow.shared.tasks.kinds.regression import RegressionTask
from embryoflow.shared.training.devices import device


def task_model(name, blocks, size=64):
    torch.manual_seed(0)
    model, task = Model(backbone=name, pretrained=False, size=size), RegressionTask(kind="regression", column="x")
    architecture, network = encoders.load(model, None)
    description = TaskModelConfig(
        task=task, model=model, architecture=architecture, blocks=blocks, scale=1, folds=1, covariates=[]
    )
    return TaskModel.of(description, network)


def trained(built, images):
    model = built.build().train()
    torch.nn.init.normal_(model.output.weight)
    model(built.frozen(images), None).square().sum().backward()
    torch.optim.Adam(model.parameters(), 1e-2).step()
    clear_caches(model)
    return model


@pytest.mark.parametrize(
    ("name", "blocks"),
    [
        ("test_mambaout", 0),  # channels last
        ("coat_lite_tiny", 1),  # tied weights, and an undeclared class token
        ("crossvit_tiny_240", 0),  # a list of features
        ("test_vit_relpos", 1),  # blocks with a second argument
        ("levit_128s", 1),  # attention biases that are cached
        ("lambda_resnet26t", "all"),  # a 3D convolution among the 2D ones
        ("fastvit_t8", "all"),  # a strided 1x1 convolution on the picture
    ],
)
def test_a_trained_model_gives_the_same_answers_once_it_is_loaded(name, blocks, tmp_path):
    built, images = (
        task_model(name, blocks, 224 if name.startswith(("levit", "lambda")) else 64),
        torch.rand(2, 1, 64, 64).to(device()),
    )
    model = trained(built, images)
    (tmp_path / DESCRIPTION).write_text(built.config.model_dump_json())
    for file, network in ((TRUNK, built.encoder.backbone.trunk), ("fold0.safetensors", model)):
        save_file({key: value.contiguous() for key, value in saved_state(network).items()}, tmp_path / file)
    loaded, (fold,) = TaskModel.load(tmp_path)
    with torch.no_grad():
        torch.testing.assert_close(fold(loaded.frozen(images), None), model(built.frozen(images), None))


@pytest.mark.parametrize(
    ("name", "learning"),
    [("tiny_vit_5m_224", ("stages.3.blocks.1.",)), ("cait_xxs24_224", ("blocks.23.", "norm."))],
)
def test_in_a_network_that_cannot_be_split_only_the_top_block_changes(name, learning):
    built = task_model(name, 1)
    before = built.encoder.backbone.top.whole.network.state_dict()
    after = trained(built, torch.rand(2, 1, 64, 64, device=device())).top.whole.network.state_dict()
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert all(key.startswith(learning) for key in changed)
    assert any(key.startswith(learning[0]) for key in changed)


def test_subsampling_before_a_pointwise_convolution_changes_no_feature():
    architecture, ours = encoders.load(Model(backbone="repvgg_a0", pretrained=False, size=33), None)
    peer = timm.create_model("repvgg_a0", num_classes=0).eval()
    peer.load_state_dict(ours.state_dict())
    pixels = normalised(torch.rand(2, 1, 33, 33), architecture)
    torch.testing.assert_close(ours.eval().forward_features(pixels), peer.forward_features(pixels))
