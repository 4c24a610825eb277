"""The supervised training loop: schedule, early stopping, and the best weights restored."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.settings import Training


class Epoch(NamedTuple):
    epoch: int
    train: float
    validation: float


def learned_state(model: nn.Module) -> dict[str, Tensor]:
    """Copies what training can change: everything but frozen parameters."""
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    return {name: value.clone() for name, value in model.state_dict().items() if name not in frozen}


def shuffled_batches(rows: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Returns batches of nearly equal size, so that none is a noisy handful."""
    return np.array_split(random.permutation(rows), math.ceil(len(rows) / size))


def accumulated(loss: Callable[[np.ndarray], Tensor], rows: np.ndarray, at_once: int) -> Tensor:
    """Returns the rows' mean loss. The gradients of all but the last micro-batch are accumulated on the way."""
    if len(rows) <= at_once:
        return loss(rows)
    *earlier, last = np.array_split(rows, math.ceil(len(rows) / at_once))
    shares = []
    for chosen in earlier:
        share = loss(chosen) * len(chosen) / len(rows)
        share.backward()
        shares.append(share.detach())
    return sum(shares) + loss(last) * len(last) / len(rows)


def fit(
    model: nn.Module,
    training: Training,
    losses: Callable[[np.random.Generator], Iterable[Tensor]],
    validate: Callable[[], float],
    label: str,
) -> list[Epoch]:
    """Trains on the batch losses that `losses` yields each epoch, and leaves the best epoch's weights in `model`."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    kind = torch.optim.AdamW if training.optimizer == "adamw" else torch.optim.Adam
    optimizer = kind(parameters, training.rate, weight_decay=training.weight_decay, fused=True)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.1, patience=training.plateau - 1)
    random = np.random.default_rng(training.seed)
    history: list[Epoch] = []
    best, best_state = Epoch(0, math.inf, math.inf), {}
    bar = ProgressBar(label, training.epochs, "epochs")
    for epoch in range(1, training.epochs + 1):
        model.train()
        seen = []
        for loss in losses(random):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            seen.append(loss.detach())
        model.eval()
        with torch.no_grad():
            history.append(Epoch(epoch, torch.stack(seen).mean().item(), validate()))
        if not math.isfinite(history[-1].train + history[-1].validation):
            raise EmbryoflowError(f"{label}: the loss is not finite in epoch {epoch}. Lower the rate.")
        if history[-1].validation < best.validation:
            best, best_state = history[-1], learned_state(model)
        elif epoch - best.epoch >= training.patience:
            break
        if training.decay == "plateau":
            plateau.step(history[-1].validation)
        else:
            optimizer.param_groups[0]["lr"] = training.rate * cosine(epoch / training.epochs)
        bar.note = f"validation loss {history[-1].validation:.4g}"
        bar.update()
    model.load_state_dict(best_state, strict=False)
    return history


def cosine(done: float) -> float:
    return 0.5 * (1 + math.cos(math.pi * done))
