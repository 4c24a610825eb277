import copy

import pytest
import torch

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import backbone as module
from embryoflow.shared.models import encoders
from embryoflow.shared.models.backbone import Backbone, load_backbone, normalised
from embryoflow.shared.models.weights import Model, Weights, find
from embryoflow.shared.training.devices import autocast, device


@pytest.mark.parametrize("blocks", [0, 1, 2, "all"])
@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet"])
def test_trunk_and_top_make_the_whole_network(name, blocks, monkeypatch):
    monkeypatch.setattr(module, "autocast", lambda: autocast("float32"))
    architecture, network = encoders.load(Weights(backbone=name, pretrained=False, size=64), None)
    whole, images = copy.deepcopy(network).eval(), torch.rand(3, 1, 64, 64)
    backbone = Backbone(architecture, network, blocks)
    expected = backbone.maps(whole.forward_features(normalised(images, architecture)))
    found = backbone.through(backbone.top, backbone.frozen(images.to(module.device()), pool=False)).cpu()
    assert (found - expected).norm() < 0.02 * expected.norm()  # stored features are bfloat16
    assert not any(parameter.requires_grad for parameter in backbone.trunk.parameters())


def test_one_block_of_a_vit_is_its_last_and_the_norm():
    architecture, network = encoders.load(Weights(backbone="test_vit", pretrained=False, size=32), None)
    last = [*network.blocks[-1].parameters(), *network.norm.parameters()]
    assert set(Backbone(architecture, network, 1).top.parameters()) == set(last)


def test_too_deep_a_cut_is_refused():
    with pytest.raises(EmbryoflowError, match="top 50 blocks"):
        Backbone(*encoders.load(Weights(backbone="test_vit", pretrained=False), None), 50)


def test_dinov2_gives_the_tokens_that_transformers_does(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=28, layerscale_value=0.5
    )
    peer = Dinov2Model(config).eval()
    peer.save_pretrained(tmp_path)
    _, ours = encoders.load(Weights(backbone=str(tmp_path)), tmp_path)
    pixels = torch.randn(2, 3, 28, 28)
    torch.testing.assert_close(ours.eval().forward_features(pixels), peer(pixels).last_hidden_state)


def test_weights_that_cannot_be_had_are_an_error(tmp_path):
    with pytest.raises(EmbryoflowError, match="has no model"):
        find(str(tmp_path))


def test_with_turns_a_picture_has_the_same_features_whichever_way_up_it_is():
    images = torch.rand(2, 1, 32, 32, device=device())
    for turns in (False, True):
        backbone = load_backbone(Model(backbone="test_resnet", pretrained=False, size=32, turns=turns), None, 0)
        assert torch.allclose(backbone.frozen(images), backbone.frozen(images.mT), atol=1e-5) == turns
