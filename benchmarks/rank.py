"""Rounds A to F with ResNet50, on stored vectors and on images; and the image step beside a plain one."""

import time
from collections.abc import Callable
from importlib import import_module

import numpy as np
import timm
import torch
import typer
from common import run_recipe, seconds_in, workspace
from torch import Tensor, nn

from embryoflow.components.rank import model, pairs
from embryoflow.components.rank.spec import RankSettings
from embryoflow.pipelines.api import SMOKE
from embryoflow.shared.models.backbone import load_backbone
from embryoflow.shared.models.weights import Model
from embryoflow.shared.training.devices import autocast, device
from embryoflow.shared.training.losses import soft_hinge

ON_GPU = device().type == "cuda"
BATCH = 24
Trainer = Callable[[Tensor, np.ndarray, np.ndarray], None]


def our_step(settings: RankSettings) -> Trainer:
    backbone = load_backbone(settings.model, None, "all")
    ranker = model.Ranker(backbone, settings).train()
    optimizer = torch.optim.Adam(ranker.parameters(), 1e-4, fused=True)

    def step(images: Tensor, heads: np.ndarray, won: np.ndarray) -> None:
        pairs.pair_loss(ranker(backbone.frozen(images), 30 + 2 * heads), torch.from_numpy(won).to(device())).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def plain_step(settings: RankSettings) -> Trainer:
    """The paper's description as one would first write it: each frame through its head, and default Adam."""
    trunk = timm.create_model("resnet50", num_classes=0).to(device())
    heads = nn.ModuleList(model.head(2048, settings.width, True) for _ in range(45)).to(device())
    optimizer = torch.optim.Adam([*trunk.parameters(), *heads.parameters()], 1e-4)

    def step(images: Tensor, which: np.ndarray, won: np.ndarray) -> None:
        with autocast():
            maps = trunk.forward_features((images.expand(-1, 3, -1, -1) - 0.45) / 0.225)
            score = torch.cat([heads[head](own[None]) for head, own in zip(which, maps, strict=True)])[:, 0].float()
        winners, losers = np.nonzero(won)
        soft_hinge(score[winners] - score[losers], score.new_ones(())).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def step_seconds(step: Trainer, size: int, count: int) -> float:
    """The median. The first steps reach every head, so that no timed one makes optimizer state."""
    random, times = np.random.default_rng(0), []
    for index in range(-4, count):
        heads = np.sort(
            np.arange(index * BATCH, (index + 1) * BATCH) % 45 if index < 0 else random.integers(45, size=BATCH)
        )
        images, started = torch.rand(BATCH, 1, size, size, device=device()), time.perf_counter()
        step(images, heads, random.random((BATCH, BATCH)) < 0.1)
        if ON_GPU:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times[4:]))


def main(epochs: int = 5, rounds: bool = True, untrained: bool = False) -> None:
    size, width = (256, 512) if ON_GPU else (64, 64)
    settings = RankSettings(model=Model(backbone="resnet50", pretrained=False, size=size), window=2, width=width)
    ours, plain = (step_seconds(make(settings), size, 60 if ON_GPU else 10) for make in (our_step, plain_step))
    print(f"Image step, {size} px, heads {width} wide: {1000 * ours:.1f} ms; plain {1000 * plain:.1f} ms")
    print(f"ratio_step={plain / ours:.2f}", flush=True)
    if not rounds:
        return
    for component in ("embed", "rank", "smooth"):
        import_module(f"embryoflow.components.{component}.run")
    start = "backbone='resnet50', pretrained=false" if untrained else "backbone='resnet50.a1_in1k'"
    ranking = [f"epochs={epochs}", f"patience={epochs}", "window=2", "batch=24", "rate=1e-4", f"width={width}"]
    overrides = ["toy.patients=80", "split.folds=2", "tasks={}", "pretrain={}", f"crop.size={size}"]
    ranking.append("frames_per_epoch=360")  # less than one pass of any round, so that both do the same steps
    overrides += [f"models={{mae={{{start}, size={size}}}}}", *(f"rounds.implantation.{it}" for it in ranking)]
    with workspace() as folder:
        runs = [
            run_recipe(SMOKE, folder, [*overrides, f"rounds.implantation.blocks={blocks}"], "smooth")
            for blocks in (0, "all")
        ]
        vectors, images = (seconds_in(run, "embed", "rank", "smooth") for run in runs)
        print(
            f"A to F, {epochs} epochs, {runs[0].finished()['crop'].counts['ok']} frames: on images {images:.1f} s; "
            f"on vectors {vectors:.1f} s, of which the one pass {seconds_in(runs[0], 'embed'):.1f} s"
        )
    print(f"ratio={images / vectors:.1f}")


if __name__ == "__main__":
    typer.run(main)
