import json

import pytest
import torch
from transformers import Dinov2Config, Dinov2Model, ViTMAEConfig, ViTMAEForPreTraining

from embryoflow.components.pretrain.objectives import build_objective
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import encoders
from embryoflow.shared.models.huggingface import ACTIVATIONS
from embryoflow.shared.models.weights import Weights

# Weights large enough for the two forms of GELU to differ.
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
DECODER = {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_num_attention_heads": 2}


def dinov2(folder, **keys):
    torch.manual_seed(0)
    peer = Dinov2Model(Dinov2Config(**SMALL | {"image_size": 28} | keys)).eval()
    peer.save_pretrained(folder)
    return peer


def load(folder):
    return encoders.load(Weights(backbone=str(folder)), folder)


def edit_config(folder, **keys):
    (folder / "config.json").write_text(json.dumps(encoders.read_config(folder) | keys))


@pytest.mark.parametrize(
    "keys",
    [
        *({"hidden_act": name} for name in ACTIVATIONS),
        {"qkv_bias": False},
        {"use_swiglu_ffn": True, "hidden_act": "relu"},
        {"layer_norm_eps": 0.1},
        {"mlp_ratio": 3, "image_size": [28, 28]},
    ],
    ids=str,
)
def test_a_dinov2_and_its_saved_copy_compute_what_transformers_does(tmp_path, keys):
    peer, pixels = dinov2(tmp_path / "start", **keys).double(), torch.randn(2, 3, 28, 28).double()
    architecture, ours = load(tmp_path / "start")
    architecture.save(ours.state_dict(), tmp_path / "saved")
    for network in (ours, load(tmp_path / "saved")[1]):
        found = network.double().eval().forward_features(pixels)
        torch.testing.assert_close(found, peer(pixels).last_hidden_state, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "keys",
    [
        {"hidden_act": "relu", "qkv_bias": False, "layer_norm_eps": 0.1},
        {"hidden_size": 44, "intermediate_size": 30, "norm_pix_loss": True},  # 30 / 44 * 44 is just under 30
        {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.5, 0.6, 0.7]},
    ],
    ids=str,
)
def test_an_mae_has_the_loss_of_transformers_and_passes_its_config_on(tmp_path, keys):
    sizes = {"image_size": 32, "patch_size": 8, "intermediate_size": 64, "decoder_intermediate_size": 24}
    ViTMAEForPreTraining(ViTMAEConfig(**SMALL | DECODER | sizes | keys)).save_pretrained(tmp_path / "start")
    ours = build_objective(PretrainSettings(), tmp_path / "start")
    ours.save(tmp_path)
    images, noise = torch.rand(2, 32, 32), torch.rand(2, 16)
    statistics = [keys.get("image_mean", [0.485, 0.456, 0.406]), keys.get("image_std", [0.229, 0.224, 0.225])]
    mean, std = torch.tensor(statistics)[..., None, None]
    for folder in ("start", "huggingface"):
        peer = ViTMAEForPreTraining.from_pretrained(tmp_path / folder)
        torch.testing.assert_close(ours(images, noise), peer((images[:, None] - mean) / std, noise=noise).loss)
        assert list(load(tmp_path / folder)[0].mean) == statistics[0]


@pytest.mark.parametrize(
    ("key", "value"), [("hidden_act", "relu2"), ("num_channels", 1), ("patch_size", [14, 7]), ("hidden_size", None)]
)
def test_a_key_that_cannot_be_honoured_is_refused(tmp_path, key, value):
    dinov2(tmp_path)
    edit_config(tmp_path, **{key: value})
    with pytest.raises(EmbryoflowError, match=f"config.json: {key} = .* is not supported"):
        load(tmp_path)


def test_a_preprocessor_with_other_statistics_is_refused_until_the_config_has_them(tmp_path):
    dinov2(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5}')
    with pytest.raises(EmbryoflowError, match=r'Add "image_mean": \[0.5, 0.5, 0.5\] to config.json'):
        load(tmp_path)
    edit_config(tmp_path, image_mean=[0.5] * 3)
    assert load(tmp_path)[0].mean == (0.5, 0.5, 0.5)


@pytest.mark.parametrize("kept", [0, 20, -8])
@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name, kept):
    architecture, network = encoders.load(Weights(backbone="test_resnet", pretrained=False), None)
    architecture.save(network.state_dict(), tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(EmbryoflowError, match=f"{name} is damaged or cut short"):
        load(tmp_path)
