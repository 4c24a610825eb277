"""Weights that are published as pickles, from a hub and an author's server on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import timm
import torch
from transformers import SamConfig, SamModel

from embryoflow.pipelines.config.recipe import RECIPES, load_recipe
from embryoflow.shared.models import encoders, segmentation, weights
from embryoflow.shared.models.conversion import authors_url
from tests.servers import hub

FIND = """
import sys, timm
from embryoflow.shared.models import weights
vars(timm.models._registry._model_pretrained_cfgs["test_vit.r160_in1k"]).update(url=sys.argv[2], hf_hub_id=None)
print(weights.find(sys.argv[1]))
"""


def find(name, environment):
    arguments = [sys.executable, "-c", FIND, name, f"{environment['HF_ENDPOINT']}/authors/vit.pth.tar"]
    return subprocess.run(arguments, env=environment, capture_output=True, text=True)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


def test_a_repository_with_only_a_pickle_is_converted_with_its_record_of_patients(tmp_path):
    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 64}
    published = SamModel(SamConfig(vision_config=vision, prompt_encoder_config={"image_size": 64}))
    published.config.save_pretrained(tmp_path)
    torch.save(published.state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "patients.json").write_text(json.dumps(["seen"]))
    with hub(tmp_path, tmp_path) as environment:
        folder = Path(find("lab/sam", environment).stdout.strip())
    assert_same_weights(segmentation.load_encoder(weights.Model(backbone="sam", head="medsam"), folder)[1], published)
    assert json.loads((folder / "patients.json").read_text()) == ["seen"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_that_holds_code_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with hub(tmp_path, tmp_path) as environment:
        assert "could not be had" in find("lab/trap", environment).stderr
    assert not (tmp_path / "ran").exists()


def test_weights_that_timm_keeps_only_at_their_authors_are_converted_once(tmp_path):
    published = timm.create_model("test_vit")
    as_ijepa = {"encoder": {f"module.{name}": value for name, value in published.state_dict().items()}, "epoch": 300}
    torch.save(as_ijepa, tmp_path / "vit.pth.tar")
    with hub(tmp_path, tmp_path) as environment:
        folder = Path(find("test_vit.r160_in1k", environment).stdout.strip())
    published.reset_classifier(0)
    assert_same_weights(encoders.load(weights.Weights(backbone="test_vit.r160_in1k"), folder)[1], published)
    assert weights.licence(folder) == "apache-2.0"
    (tmp_path / "TORCH_HOME/hub/checkpoints/vit.pth.tar").unlink()
    assert Path(find("test_vit.r160_in1k", environment | {"HF_HUB_OFFLINE": "1"}).stdout.strip()) == folder


def test_every_timm_name_in_the_shipped_recipes_is_on_the_hub_or_at_its_authors():
    names = {name for path in RECIPES.glob("*.toml") for name in load_recipe(path).outside_weights if "/" not in name}
    names.remove("movinet")  # a folder that the user converts
    elsewhere = {name for name in names if timm.get_pretrained_cfg(name).hf_hub_id != f"timm/{name}"}
    assert len(names) > 8
    assert [authors_url(name) for name in elsewhere] == [
        "https://dl.fbaipublicfiles.com/ijepa/IN1K-vit.h.14-300e.pth.tar"
    ]
