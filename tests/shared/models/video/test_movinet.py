import copy

import pytest
import torch
from torch.nn import functional as F

from embryoflow.pipelines.commands.check import probe
from embryoflow.pipelines.commands.check.networks import ModelUse, Probe
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import backbone as module
from embryoflow.shared.models import encoders
from embryoflow.shared.models.backbone import Backbone
from embryoflow.shared.models.video.movinet import Block, ConvNorm, MoViNet
from embryoflow.shared.models.weights import Model, Weights, find
from embryoflow.shared.training.devices import autocast, device
from tests.support import STUDY, write

CONFIG = {"architecture": "movinet"}


def with_open_branches(network):
    for block in network.modules():
        if isinstance(block, Block):
            torch.nn.init.constant_(block.scale, 0.5)
    return network.eval()


def variables(network):
    return {name: value for name, value in network.state_dict().items() if "num_batches" not in name}


@pytest.fixture(scope="module")
def converted():
    """The tensors that convert_movinet.py writes, with our own output in place of TensorFlow's."""
    network, clip = with_open_branches(MoViNet()), torch.rand(1, 3, 2, 16, 16)
    features = network.forward_features(clip).mean(dim=(0, 2, 3, 4)).detach()
    return variables(network) | {"example.clip": clip, "example.features": features}


def test_it_has_as_many_variables_as_tensorflows():
    published, classifier = 3_126_071, (480 + 1) * 2048 + (2048 + 1) * 600  # in tf-models-official's own tests
    assert sum(value.numel() for value in variables(MoViNet()).values()) == published - classifier


@pytest.mark.parametrize(("frames", "size", "grid"), [(2, 172, 6), (1, 33, 2), (5, 32, 1)])
def test_it_keeps_the_frames_and_halves_the_sides_five_times(frames, size, grid):
    assert MoViNet().eval().forward_features(torch.rand(1, 3, frames, size, size)).shape == (1, 480, frames, grid, grid)


@pytest.mark.parametrize(("side", "windows"), [(4, [3, 2]), (5, [2, 3, 2])])
def test_a_strided_convolution_pads_an_even_side_only_at_its_end(side, windows):
    layer, windows = ConvNorm(1, 1, (1, 3, 3), stride=2, swish=False).eval(), torch.tensor(windows).float()
    torch.nn.init.ones_(layer.conv.weight)
    torch.testing.assert_close(layer(torch.ones(1, 1, 1, side, side))[0, 0, 0], windows.outer(windows) / 1.001**0.5)


@pytest.mark.parametrize(("side", "means"), [(4, [1, 2.5]), (5, [0.5, 2, 3.5])])
def test_a_shortcut_takes_means_that_leave_out_the_padding(side, means):
    block = Block(1, 8, 1, (1, 3, 3), stride=2)
    block.skip = torch.nn.Identity()
    ramp = torch.arange(side).float().expand(1, 1, 2, side, side)
    assert block(ramp)[0, 0, 1, 0].tolist() == means


@pytest.mark.parametrize("blocks", [0, 1, 5, "all"])
def test_trunk_and_top_make_the_whole_network(blocks, monkeypatch):
    monkeypatch.setattr(module, "autocast", lambda: autocast("float32"))
    architecture, network = encoders.load(Weights(backbone="movinet", pretrained=False, size=40), None)
    whole, images = copy.deepcopy(with_open_branches(network)), torch.rand(2, 3, 40, 40)
    backbone = Backbone(architecture, network, blocks, "clip")
    expected = whole.forward_features(images[:, None].expand(-1, 3, -1, -1, -1)).flatten(2, 3)
    found = backbone.through(backbone.top, backbone.frozen(images.to(device()), pool=False)).cpu()
    assert (found - expected).norm() < 0.02 * expected.norm()  # the trunk's output is bfloat16
    assert blocks in (0, "all") or len(backbone.top) == blocks


def test_every_weight_learns_in_bfloat16():
    _, network = encoders.load(Weights(backbone="movinet", pretrained=False), None)
    with torch.autocast("cpu", torch.bfloat16):
        maps = with_open_branches(network).train().forward_features(torch.rand(2, 3, 3, 40, 40))
    F.mse_loss(maps.float(), torch.rand(maps.shape)).backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in network.parameters())


def test_a_converted_folder_loads(tmp_path, converted):
    encoders.save_folder(CONFIG, converted, tmp_path)
    architecture, network = encoders.load(Weights(backbone=str(tmp_path)), tmp_path)
    assert (architecture.name, architecture.size) == ("movinet", 172)
    assert all(value.equal(converted[name]) for name, value in variables(network).items())
    with pytest.raises(EmbryoflowError, match="no encoder of single pictures"):
        encoders.describe(Weights(backbone=str(tmp_path)), tmp_path)


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, None),
        ({"stages.2.1.scale": None}, "load only in part. Missing: stages.2.1.scale"),
        ({"stem.conv.weight": torch.ones(16, 3, 1, 3, 3)}, "do not fit"),
        ({"example.clip": None}, "has no example"),
        ({"stem.norm.bias": torch.ones(8)}, "do not give the output that TensorFlow gave"),
    ],
)
def test_check_refuses_a_wrong_folder(tmp_path, converted, changes, words):
    encoders.save_folder(CONFIG, {name: it for name, it in (converted | changes).items() if it is not None}, tmp_path)
    use = ModelUse(model=Model(backbone=str(tmp_path), view="clip", size=32), blocks=1, frames=3)
    problems = probe.problems_of(Probe(use=use, tables=("models.m",), folders={str(tmp_path): tmp_path}))
    assert [words in problem for problem in problems] == ([True] if words else [])


def test_without_a_converted_folder_the_message_names_the_script(tmp_path):
    write(tmp_path / "checkpoint", "")
    for name in ("movinet", str(tmp_path)):
        with pytest.raises(EmbryoflowError, match=r"convert_movinet\.py"):
            find(name)


def test_the_preset_takes_the_folder_beside_the_recipe_unless_it_starts_from_nothing(tmp_path):
    recipe, preset = write(tmp_path / "study.toml", STUDY), "models.m.preset='movinet'"
    write(tmp_path / "movinet/model.safetensors", b"")
    assert load_recipe(recipe, [preset]).models["m"].backbone == str(tmp_path / "movinet")
    assert load_recipe(recipe, [preset, "models.m.pretrained=false"]).models["m"].backbone == "movinet"
