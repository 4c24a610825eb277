"""MAE pretraining from stored JPEGs to optimizer steps: ours beside transformers' ViTMAEForPreTraining.

Both start from the same random weights, see the same drawn crops, and follow the same warm-up.
"""

import io
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
from common import drawn_crops, stored_crops, workspace
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms
from transformers import ViTMAEForPreTraining

from embryoflow.components.pretrain.objectives import build_objective
from embryoflow.components.pretrain.parallelize import Ranks
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.pretrain.stream import FrameStream
from embryoflow.components.pretrain.trainer import Trainer
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.parallel import cores
from embryoflow.shared.settings import Resources
from embryoflow.shared.training.devices import autocast, device

ON_GPU = device().type == "cuda"
UNTIMED = 10 if ON_GPU else 2


class Result(NamedTuple):
    rate: float
    losses: np.ndarray


class PeerImages(Dataset):
    def __init__(self, jpegs: list[bytes]) -> None:
        self.jpegs = jpegs
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224, scale=(0.2, 1.0)),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self) -> int:
        return len(self.jpegs)

    def __getitem__(self, index: int) -> Tensor:
        return self.transform(Image.open(io.BytesIO(self.jpegs[index])).convert("RGB"))


def rate_at(step: int) -> float:
    return 1.5e-4 * min(1, (step + 1) / 100)


def peer_steps(
    start: Path, jpegs: list[bytes], batch: int, compiled: bool, attention: str = "sdpa"
) -> Iterator[Tensor]:
    model = ViTMAEForPreTraining.from_pretrained(start, attn_implementation=attention).to(device()).train()
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.05, fused=True)
    forward = torch.compile(model) if compiled else model
    images = PeerImages(jpegs)
    endless = RandomSampler(images, num_samples=10**9)
    loader = DataLoader(images, batch, sampler=endless, num_workers=max(1, cores() - 2), pin_memory=ON_GPU)
    for step, pixels in enumerate(loader):
        with autocast():
            loss = forward(pixel_values=pixels.to(device(), non_blocking=True)).loss
        loss.backward()
        optimizer.param_groups[0]["lr"] = rate_at(step)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.detach()


def our_steps(trainer: Trainer, stream: FrameStream) -> Iterator[Tensor]:
    per_epoch = range(len(stream) // trainer.settings.batch)
    batches = (pieces for epoch in count(1) for pieces in trainer.batches(stream, epoch, per_epoch))
    for step, pieces in enumerate(batches):
        yield trainer.step(pieces, rate_at(step))
        if step == UNTIMED - 1:
            trainer.waited = 0


def measure(name: str, steps: Iterator[Tensor], length: int, batch: int) -> Result:
    begun = time.perf_counter()
    losses = [loss.cpu() for loss in islice(steps, UNTIMED)]
    started = time.perf_counter()
    losses += torch.stack(list(islice(steps, length - UNTIMED))).cpu()
    result = Result((length - UNTIMED) * batch / (time.perf_counter() - started), np.array(losses))
    last = result.losses[-20:].mean()
    print(
        f"{name:22} {result.rate:8.1f} images/s, start {started - begun:.0f} s, last 20 losses {last:.4f}",
        flush=True,
    )
    return result


def stream_of(folder: Path, jpegs: list[bytes], parts: int) -> FrameStream:
    crops = Crops(stored_crops(folder, [jpegs] * parts))
    return FrameStream(crops, lambda part: np.arange(len(jpegs)), dict.fromkeys(range(parts), len(jpegs)), seed=0)


def loaders(stream: FrameStream, jpegs: list[bytes]) -> None:
    threads, images = torch.get_num_threads(), PeerImages(jpegs)
    torch.set_num_threads(1)
    started = time.perf_counter()
    read = sum(len(stream.read(1, start, start + 256)) for start in range(0, 4096, 256))
    ours, started = read / (time.perf_counter() - started), time.perf_counter()
    read = sum(len(torch.stack([images[index] for index in range(start, start + 256)])) for start in (0, 256))
    print(
        f"loader on one core: {ours:,.0f} images/s; PIL with torchvision {read / (time.perf_counter() - started):,.0f}"
    )
    torch.set_num_threads(threads)


def main(steps: int = 300 if ON_GPU else 22, compiled: bool = ON_GPU, precision: str = "auto") -> None:
    network, batch = ("vit_large_patch16_224", 256) if ON_GPU else ("vit_tiny_patch16_224", 32)
    decoder = {} if ON_GPU else {"decoder_width": 128, "decoder_depth": 4, "decoder_heads": 4}
    print(f"{network}, batch {batch}, on {torch.cuda.get_device_name() if ON_GPU else f'{cores()} CPU cores'}")
    settings = PretrainSettings(backbone=network, pretrained=False, batch=batch, **decoder)
    with workspace() as folder:
        jpegs = drawn_crops(1024, 224)
        stream = stream_of(folder, jpegs, parts=76)
        loaders(stream, jpegs)
        objective, start = build_objective(settings, None), folder / "huggingface"
        objective.save(folder)
        trainer = Trainer(objective, settings, Resources(precision=precision), Ranks())
        ours = measure("embryoflow", our_steps(trainer, stream), steps, batch)
        print(f"waiting for data: {trainer.waited * ours.rate / ((steps - UNTIMED) * batch):.2%} of the time")
        del trainer, objective
        eager = measure("transformers", peer_steps(start, jpegs, batch, False), steps, batch)
        print(f"loss against the eager peer: {ours.losses[-20:].mean() / eager.losses[-20:].mean() - 1:+.2%}")
        if not ON_GPU:
            peer = measure("transformers, unfused", peer_steps(start, jpegs, batch, False, "eager"), steps, batch)
            print(f"ratio_unfused={ours.rate / peer.rate:.2f}")
        if compiled:
            peer = measure("transformers compiled", peer_steps(start, jpegs, batch, True), min(steps, 110), batch)
            print(f"ratio_compiled={ours.rate / peer.rate:.2f}")
        print(f"ratio={ours.rate / eager.rate:.2f}")


if __name__ == "__main__":
    typer.run(main)
