"""Rebuilds the shipped segmenter from drawn embryos: `make segmenter`."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import typer

from embryoflow.components.segment.drawn import drawn_example
from embryoflow.components.segment.spec import SHIPPED
from embryoflow.components.segment.train import example, fit_segmenter
from embryoflow.shared.imaging import BadFrame
from embryoflow.shared.models.segmenter import Segmenter, SegmenterConfig
from embryoflow.shared.parallel import cores
from embryoflow.shared.progress import progress_sent_to
from embryoflow.shared.settings import Training
from embryoflow.shared.training.devices import device

DESIGN = SegmenterConfig(network="small", size=128)


def _draw(seed: int) -> np.ndarray | None:
    with suppress(BadFrame):  # a blank picture never reaches a segmenter
        return example(DESIGN, *drawn_example(seed))
    return None


def rebuild(output: Path = SHIPPED, pictures: int = 50_000, epochs: int = 30) -> None:
    with ProcessPoolExecutor(cores()) as pool:
        drawn = [pair for pair in pool.map(_draw, range(pictures), chunksize=64) if pair is not None]
    examples = torch.from_numpy(np.stack(drawn)).to(device())
    torch.manual_seed(0)
    segmenter = Segmenter(DESIGN)
    training = Training(rate=4e-3, batch=128, epochs=epochs, patience=epochs, decay="cosine", weight_decay=0.05)
    with progress_sent_to(print):
        history = fit_segmenter(segmenter, examples, np.arange(len(examples)) % 40 == 0, "bce", training, "segmenter")
    segmenter.save(output)
    print(f"Wrote {output}; loss on held-out drawings {min(epoch.validation for epoch in history):.4f}")


if __name__ == "__main__":
    typer.run(rebuild)
