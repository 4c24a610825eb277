import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from transformers import ViTMAEForPreTraining

from embryoflow.components.pretrain.loop import rate_at
from embryoflow.components.pretrain.objectives import build_objective, ijepa
from embryoflow.components.pretrain.objectives.objective import random_resized_crop
from embryoflow.components.pretrain.parallelize import apply_compile
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models.backbone import load_backbone
from embryoflow.shared.models.huggingface import from_huggingface, to_huggingface
from embryoflow.shared.models.weights import Model, find
from embryoflow.shared.training.devices import autocast, device
from embryoflow.shared.training.features import as_images
from tests.support import run_in_process, table

TINY = PretrainSettings(
    backbone="test_vit",
    pretrained=False,
    size=64,
    args={"init_values": 0},
    decoder_width=32,
    decoder_depth=2,
    decoder_heads=2,
)


def build(settings):
    return build_objective(settings, find(settings.backbone) if settings.from_outside else None)


def gradients_by_our_names(peer, folder):
    """transformers names its parameters one way in memory and another on disk, so the gradients go by the disk."""
    for parameter in peer.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    peer.save_pretrained(folder)
    return from_huggingface(load_file(folder / "model.safetensors"))


@pytest.mark.parametrize("normalize", [False, True])
def test_loss_and_gradients_match_transformers(normalize, tmp_path):
    ours = build(PretrainSettings(backbone="facebook/vit-mae-base", normalize_pixels=normalize))
    peer = ViTMAEForPreTraining.from_pretrained(find("facebook/vit-mae-base"), norm_pix_loss=normalize)
    images, noise = torch.rand(2, 224, 224), torch.rand(2, 196)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    loss, expected = ours(images, noise), peer((images[:, None] - mean) / std, noise=noise).loss
    (loss + expected).backward()
    torch.testing.assert_close(loss, expected)
    theirs = gradients_by_our_names(peer, tmp_path)
    learned = {name: parameter.grad for name, parameter in ours.named_parameters() if parameter.requires_grad}
    assert len(learned) == len(theirs) - 2  # the two position tables are fixed
    for name, gradient in learned.items():
        assert (gradient - theirs[name]).norm() <= 1e-3 * theirs[name].norm(), name


def test_a_compiled_objective_in_bfloat16_has_the_gradients_of_a_plain_one_in_float32(monkeypatch):
    """Without a GPU, the same graphs are captured, and run with no C++ compiler."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("inductor" if device().type == "cuda" else "aot_eager")(graph, inputs)

    images, noise = torch.rand(8, 64, 64, device=device()), torch.rand(8, 16, device=device())

    def gradients(objective, precision):
        with autocast(precision):
            loss = objective(images, noise)
        loss.backward()
        return torch.cat([it.grad.flatten() for name, it in objective.named_parameters() if "attn.qkv" in name])

    expected = gradients(build(TINY).to(device()), "float32")
    monkeypatch.setattr("embryoflow.components.pretrain.parallelize.device", lambda: torch.device("cuda"))
    apply_compile(compiled := build(TINY).to(device()), "bfloat16")
    with torch.compiler.set_stance(force_backend=backend):
        assert (gradients(compiled, "bfloat16") - expected).norm() < 0.03 * expected.norm()
    assert len(graphs) == 3  # one for the encoder's blocks, one for the decoder's, and the loss


def test_an_export_loads_in_transformers_and_timm_and_back_here(tmp_path):
    ours, images, noise = build(TINY), torch.rand(2, 64, 64), torch.rand(2, 16)
    ours.save(tmp_path)
    peer, report = ViTMAEForPreTraining.from_pretrained(tmp_path / "huggingface", output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(peer(ours.colour(images), noise=noise).loss, ours(images, noise))
    encoder = timm.create_model(f"local-dir:{tmp_path / 'encoder'}", pretrained=True)
    torch.testing.assert_close(
        encoder.forward_features(ours.colour(images)), ours.encoder.forward_features(ours.colour(images))
    )
    torch.testing.assert_close(
        build(PretrainSettings(backbone=str(tmp_path / "huggingface")))(images, noise), ours(images, noise)
    )


def test_a_checkpoint_that_loads_only_in_part_is_an_error(tmp_path):
    ours = build(TINY)
    ours.save(tmp_path)
    save_file(
        to_huggingface({f"encoder.{name}": it for name, it in ours.encoder.state_dict().items()}),
        tmp_path / "huggingface/model.safetensors",
    )
    with pytest.raises(EmbryoflowError, match=r"load only in part\. Missing: decoder"):
        build(PretrainSettings(backbone=str(tmp_path / "huggingface")))


def test_the_rate_warms_up_then_follows_a_cosine():
    settings = PretrainSettings(rate=1.0, warmup=20, epochs=800)
    assert [rate_at(epoch, settings) for epoch in (0, 10, 20, 410, 800)] == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_a_crop_of_the_whole_is_the_image_and_a_quarter_is_a_corner():
    images = torch.randint(256, (3, 32, 32), dtype=torch.uint8)
    torch.testing.assert_close(random_resized_crop(images, torch.rand(3, 4), (1, 1), 32), images / 255)
    corner = random_resized_crop(images, torch.tensor([[0, 0.5, 1, 0]]).expand(3, 4), (0.25, 0.25), 16)
    torch.testing.assert_close(corner, images[:, :16, 16:] / 255)


def test_ijepas_context_never_holds_a_target():
    seen, hidden = ijepa.blocks(torch.rand(200, 15), side=14)
    assert (seen.shape[1], hidden.shape[1:]) == (60, (4, 34))
    assert not (seen[:, :, None] == hidden.flatten(1)[:, None]).any()


@pytest.mark.parametrize(
    "settings",
    [
        "objective='ijepa', backbone='vit_tiny_patch16_224', decoder_width=16, decoder_depth=1, decoder_heads=2, "
        "args={patch_size=8, embed_dim=32, depth=2, num_heads=2}",
        "objective='simmim', backbone='swin_tiny_patch4_window7_224', mask_ratio=0.5, "
        "args={embed_dim=16, depths=[2, 2], num_heads=[2, 2], window_size=4}",
    ],
    ids=["ijepa", "simmim"],
)
def test_other_objectives_train_without_collapse_and_fine_tune(study, tmp_path, settings):
    overrides = [f"pretrain.mae={{{settings}, pretrained=false, size=32, epochs=8, warmup=1, rate=1e-3, batch=30}}"]
    run = run_in_process(
        "study.toml",
        overrides=[*overrides, "finetune.epochs=20", "finetune.rate=1e-2"],
        until="finetune-expansion",
    )
    losses = table(run, "pretrain-mae", "history")["train"]
    assert losses.iloc[-1] < 0.9 * losses.iloc[0]
    backbone = load_backbone(Model(backbone="ours"), run.artifact(("pretrain-mae",), "encoder").folder(tmp_path), 0)
    images = as_images(table(run, "crop", "crops")["jpeg"].dropna().tolist()[::10])[:, None]
    spectrum = torch.linalg.svdvals((vectors := backbone.frozen(images)[:, 0]) - vectors.mean(dim=0))
    assert spectrum[4] > 0.01 * spectrum[0]
    assert vectors.std(dim=0).mean() > 0.02 * vectors.abs().mean()
    tuning = table(run, "finetune-expansion-mae", "history").groupby("fold")["train"]
    assert (tuning.last() < tuning.first()).all()


def test_smaller_pretraining_sets_are_nested(study):
    from embryoflow.components.pretrain.frames import embryo_roles

    split = table(run_in_process("study.toml", until="split"), "split", "split")
    quarter, half, whole = (embryo_roles(split, PretrainSettings(fraction=share)) for share in (0.25, 0.5, 1))
    assert set(quarter["train"]) < set(half["train"]) < set(whole["train"])
    assert quarter["validation"].equals(whole["validation"])
    assert not np.isin(whole["validation"], whole["train"]).any()
