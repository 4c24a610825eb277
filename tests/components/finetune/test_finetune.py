from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import log_loss
from torch.optim.optimizer import register_optimizer_step_pre_hook

from embryoflow.components.finetune import visualize
from embryoflow.components.finetune.model import TaskModel, TaskModelConfig
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.pipelines import api
from embryoflow.pipelines.config.presets import PRESETS
from embryoflow.pipelines.config.recipe import RECIPES, load_recipe
from embryoflow.pipelines.config.schema import ModelEntry
from embryoflow.pipelines.graph import project
from embryoflow.shared.linear.covariates import Covariate
from embryoflow.shared.models.segmentation import MedSam
from embryoflow.shared.models.weights import Model
from embryoflow.shared.settings import Search
from embryoflow.shared.tasks.kinds import parse_task
from embryoflow.shared.training import features
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.losses import dice_and_bce, log_cosh, semi_hard_triplet, smoothed_bce
from tests.support import run_in_process, table

# Sizes that a test can afford; every other part of a preset is as shipped.
VIT = {"backbone": "vit_large_patch16_224", "args": {"depth": 4, "embed_dim": 64}}
SHRUNK = {
    "imagenet_mae": VIT,
    "mae": VIT,
    "swin": {"backbone": "swin_large_patch4_window7_224", "args": {"embed_dim": 24}},
    "ijepa": {"backbone": "vit_huge_patch14_gap_224", "args": {"depth": 2}, "size": 56},
}
NUMBER = parse_task({"kind": "regression", "column": "x"})


def task_model(model, task, blocks=1):
    architecture, network = task.load_encoder(model, Path(model.backbone) if model.from_outside else None)
    covariates = [Covariate(name=name) for name in task.covariate_names]
    return TaskModel.of(
        TaskModelConfig(
            task=task, model=model, architecture=architecture, blocks=blocks, scale=1, folds=1, covariates=covariates
        ),
        network,
    )


def save_small_sam(folder):
    from transformers import SamConfig, SamModel

    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.02}
    decoder = {"num_hidden_layers": 1, "mlp_dim": 32}
    config = SamConfig(
        vision_config=vision | {"image_size": 64}, prompt_encoder_config={"image_size": 64}, mask_decoder_config=decoder
    )
    SamModel(config).save_pretrained(folder)
    return folder


def preset_cases():
    femi = load_recipe(RECIPES / "femi.toml")
    tasks = {
        "s3d": "ploidy_video_age",
        "movinet": "ploidy_video_age",
        "embryovision": "stage",
        "vgg16_unet": "components",
        "medsam": "components",
    }
    cases = [(name, tasks.get(name, "ploidy_image_age")) for name in PRESETS] + [
        ("mae", "components"),
        ("mae", "score_video"),
    ]
    return [pytest.param(name, femi.tasks[task].task, id=f"{name} on {task}") for name, task in cases]


@pytest.mark.parametrize(("preset", "task"), preset_cases())
def test_every_preset_takes_a_training_step(preset, task, tmp_path):
    entry = {"preset": preset, "pretrained": False, "size": 64} | SHRUNK.get(preset, {})
    if preset == "medsam":
        save_small_sam(tmp_path)
        entry |= {"backbone": str(tmp_path), "pretrained": True}
    written = ModelEntry.model_validate(entry)
    built = task_model(project(Model, written), task, written.blocks[0] if written.blocks else 1)
    frames = 3 if written.view == "planes" else task.clip_length or 1
    images, ages = torch.rand(2, frames, 64, 64, device=device()), torch.tensor([[-1.0], [1.0]], device=device())
    target = (images.expand(-1, 3, -1, -1) > 0.3).float() if task.kind == "components" else (ages[:, 0] + 1) / 2
    model = built.build().train()
    optimizer, seen = torch.optim.Adam(model.parameters(), 1e-4), []
    for _ in range(3):
        loss = built.task.loss(model(built.frozen(images), ages), target, Search())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    assert seen[-1] < seen[0]


def test_medsam_learns_from_one_image_at_a_time_and_steps_once_a_batch(study, tmp_path, monkeypatch):
    forward, events = MedSam.forward, []

    def counted(self, images, ages):
        events.extend([len(images)] if torch.is_grad_enabled() else [])
        return forward(self, images, ages)

    monkeypatch.setattr(MedSam, "forward", counted)
    model = f"models={{sam={{preset='medsam', backbone='{save_small_sam(tmp_path)}'}}}}"
    task = "tasks={parts={kind='components', masks=['ICM'], epochs=1, batch=8}}"
    with register_optimizer_step_pre_hook(lambda *_: events.append("step")):
        run_in_process("study.toml", overrides=["pretrain={}", model, task], until="finetune")
    assert set(events) == {1, "step"}
    assert 4 < events.index("step") <= 8


def test_every_preset_names_weights_that_timm_lists():
    outside = [model.backbone for name in PRESETS if (model := ModelEntry(preset=name)).from_outside]
    tagged = [name for name in outside if "/" not in name and name != "movinet"]  # a folder
    assert len(tagged) > 5
    assert set(tagged) <= set(timm.list_pretrained())
    assert all(timm.get_pretrained_cfg(name).hf_hub_id == f"timm/{name}" for name in tagged)


def test_losses_match_independent_references():
    predicted, target = (
        torch.linspace(-30, 30, 8, dtype=torch.float64),
        torch.tensor([0.0, 1] * 4, dtype=torch.float64),
    )
    assert log_cosh(predicted, target).item() == pytest.approx(np.log(np.cosh((predicted - target).numpy())).mean())
    probability = (predicted / 10).sigmoid()
    smoothed = 0.95 * log_loss(target, probability) + 0.05 * log_loss(1 - target, probability)
    assert smoothed_bce(predicted / 10, target, 0.1).item() == pytest.approx(smoothed)
    half = dice_and_bce(torch.zeros(1, 1, 2, 2), torch.tensor([[[[1.0, 0], [0, 0]]]]))
    assert half.item() == pytest.approx(1 - (2 * 0.5 + 1) / (3 + 1) + np.log(2))


def test_the_triplet_loss_matches_a_plain_loop():
    pairs = torch.nn.functional.normalize(torch.randn(9, 2, 3, generator=torch.Generator().manual_seed(0)), dim=-1)
    distance, terms = cdist(pairs.flatten(0, 1), pairs.flatten(0, 1)), []
    for anchor in range(18):
        positive = distance[anchor, anchor + 1 if anchor % 2 == 0 else anchor - 1]
        negatives = [distance[anchor, other] for other in range(18) if other // 2 != anchor // 2]
        terms.append(max(0, positive - min([it for it in negatives if it > positive], default=max(negatives)) + 0.4))
    assert semi_hard_triplet(pairs, 0.4).item() == pytest.approx(np.mean(terms), abs=1e-5)


def test_an_untrained_head_answers_the_training_mean_and_frozen_statistics_stay_frozen():
    built = task_model(Model(backbone="test_resnet", pretrained=False, size=32), NUMBER)
    before = {name: value.clone() for name, value in built.encoder.backbone.trunk.state_dict().items()}
    output = built.build(3.5).train()(built.frozen(torch.rand(4, 1, 32, 32, device=device())), None)
    assert built.task.decode(output).tolist() == [3.5] * 4
    torch.testing.assert_close(built.encoder.backbone.trunk.state_dict(), before, atol=0, rtol=0)


def test_witnessing_pairs_are_balanced_and_stay_within_their_dish():
    scored = pd.DataFrame({"part": "test", "cohort": "c", "dish": [*"aabbbc"], "embryo": range(6)})
    dishes = np.eye(3)[[0, 0, 1, 1, 1, 2]]
    pairs = parse_task({"kind": "witnessing"}).test_predictions(scored, np.stack([dishes, dishes], axis=1))
    assert pairs.groupby(["group", "target"]).size().tolist() == [6, 6, 5, 5]
    assert (pairs["prediction"][pairs["group"] == "same dish"] == 1).all()


def test_an_incubator_does_not_give_a_witnessing_pair_away():
    parts, cohorts = np.repeat(["validation", "test", "external"], 8), np.tile(["north", "south"], 12)
    scored = pd.DataFrame({"part": parts, "cohort": cohorts, "dish": np.arange(24) // 4, "embryo": range(24)})
    incubators = pd.get_dummies(parts + cohorts).to_numpy(float)  # vectors that know nothing of the embryo
    pairs = parse_task({"kind": "witnessing"}).test_predictions(scored, np.stack([incubators, incubators], axis=1))
    assert pairs["prediction"].tolist() == [1] * 96


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_score_cam_points_at_what_a_model_has_learned_to_look_for(name):
    torch.manual_seed(0)
    built = task_model(Model(backbone=name, pretrained=False, size=128), NUMBER, "all")
    images, model = 0.2 * torch.rand(16, 1, 128, 128, device=device()), built.build()
    images[::2, :, 64:96, 32:64] = 1
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(15):
        optimizer.zero_grad()
        built.task.loss(model(built.frozen(images), None), 5 * images[:, 0, 70, 40].round(), Search()).backward()
        optimizer.step()
    heat = visualize.score_cam(built, model.eval(), images[0, 0], torch.zeros(0))
    assert heat[64:96, 32:64].mean() > 1.5 * heat.mean()


@pytest.mark.parametrize(
    ("task", "head"),
    [
        ({"kind": "binary", "column": "x"}, "linear"),
        ({"kind": "regression", "column": "x", "scale": 14}, "linear"),
        ({"kind": "ordinal", "column": "x", "classes": [*"ABC"]}, "linear"),
        ({"kind": "stage", "stages": [*"abc"]}, "linear"),
        ({"kind": "stage", "stages": [*"abc"]}, "softmax"),
    ],
)
def test_score_cam_follows_the_head_however_little_its_output_varies(task, head):
    torch.manual_seed(0)
    built = task_model(Model(backbone="test_resnet", pretrained=False, size=128, head=head), parse_task(task), 0)
    images, model = 0.02 * torch.rand(1, 1, 128, 128, device=device()).repeat(2, 1, 1, 1), built.build().eval()
    images[0, :, 64:96, 32:64] = 1
    with_square, without = built.frozen(images)[:, 0]

    def heat(rise):
        """The map of a head whose last output rises by so much with the square."""
        model.output.weight.data[-1] = rise * (with_square - without) / (with_square - without).square().sum()
        return visualize.score_cam(built, model, images[0, 0], torch.zeros(0))

    raising, lowering = heat(1 / 14), heat(-1 / 14)
    assert raising[64:96, 32:64].mean() > 2 * raising.mean()
    assert lowering[64:96, 32:64].mean() < 0.05
    assert not heat(0).any()


def test_stored_streamed_and_recomputed_features_give_the_same_predictions(study, monkeypatch):
    def predictions(name):
        return table(
            run_in_process(
                "study.toml",
                overrides=[f"tasks.{name}={{kind='regression', column='TE', hours=112}}"],
                until=f"finetune-{name}",
            ),
            f"finetune-{name}-mae",
            "predictions",
        )["prediction"]

    held = predictions("held")
    monkeypatch.setattr(features, "HELD_BYTES", 0)
    np.testing.assert_array_equal(predictions("streamed"), held)
    monkeypatch.setattr(FinetuneSettings, "stored_cuts", [])
    np.testing.assert_allclose(predictions("recomputed"), held, atol=0.01)


def test_the_grid_is_decided_by_validation_loss(study):
    run = run_in_process(
        "study.toml",
        overrides=["finetune.rate=[1e-5, 1e-2]", "finetune.blocks=[0, 1]"],
        until="finetune-expansion",
    )
    history = table(run, "finetune-expansion-mae", "history")
    scores = history.groupby(["setting", "fold"])["validation"].min().groupby("setting").mean()
    description = TaskModelConfig.model_validate_json(
        run.artifact(("finetune-expansion-mae",), "model").read("model/model.json")
    )
    assert len(scores) == 4
    assert description.chosen == scores.idxmin()


def test_three_planes_with_softmax_and_age_alone_run_and_score(study, tmp_path):
    overrides = [
        "models.planes={preset='embryovision', backbone='test_resnet', pretrained=false, size=32}",
        "models.age={preset='age'}",
        "tasks={stage={kind='stage', stages=['t2', 't8', 'tSB'], stage_times=true, per_stage=12, models='planes'}}",
        "tasks.icm={kind='regression', column='ICM', hours=112, models='age'}",
    ]
    folder = api.export(run_in_process("study.toml", overrides=overrides), tmp_path).parent
    predicted = pd.read_parquet(folder / "predictions.parquet").query("part == 'test'")
    stages = predicted[predicted["task"] == "stage"]
    np.testing.assert_array_equal(np.stack(stages["probabilities"]).argmax(axis=1), stages["prediction"].round())
    for model, key in (("stage/planes", ["embryo", "sample"]), ("icm/age", ["embryo"])):
        expected = predicted[predicted["task"] + "/" + predicted["model"] == model].groupby(key)["prediction"].mean()
        scores = api.score(folder / "models" / model, "north/images", "sheet.csv").set_index(key)["prediction"]
        np.testing.assert_allclose(scores[expected.index], expected, atol=0.02)
