"""Training a segmenter on thumbnails and masks."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.shared import imaging
from embryoflow.shared.models.segmenter import Segmenter, SegmenterConfig
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.settings import Training
from embryoflow.shared.training.augment import flip_rotate_zoom_shift
from embryoflow.shared.training.devices import autocast, device
from embryoflow.shared.training.loop import Epoch, fit, shuffled_batches
from embryoflow.shared.training.losses import soft_hinge


def example(design: SegmenterConfig, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Stacks the thumbnail and its mask in [0, 1], as (2, size, size)."""
    thumbnail = design.thumbnail(grey, *imaging.brightness(grey))
    return np.stack([thumbnail, design.letterbox(mask, 1 / 255)]).astype(np.float16)


def weighted_soft_hinge(score: Tensor, mask: Tensor) -> Tensor:
    """Weighs each class 1 an image, and within it the worst pixels most (Erlich et al., eq. 2-3)."""
    score, inside = score.flatten(1), mask.flatten(1) > 0.5
    label = torch.where(inside, 1.0, -1.0)
    error = (-label * score).detach()
    weight = sum(own * error.masked_fill(~own, -1e9).softmax(dim=1) for own in (inside, ~inside))
    return (weight * soft_hinge(score, label)).sum(dim=1).mean()


def unweighted_soft_hinge(score: Tensor, mask: Tensor) -> Tensor:
    return soft_hinge(score, torch.where(mask > 0.5, 1.0, -1.0)).mean()


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "weighted_hinge": weighted_soft_hinge,
    "hinge": unweighted_soft_hinge,
    "bce": F.binary_cross_entropy_with_logits,
}


def fit_segmenter(
    segmenter: Segmenter, examples: Tensor, held_out: np.ndarray, loss: str, training: Training, label: str
) -> list[Epoch]:
    """Trains on the examples that `held_out` does not mark, and stops early on those that it does."""
    segmenter.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss_of(batch: Tensor) -> Tensor:
        with autocast():
            score = segmenter(batch[:, :1])
        return LOSSES[loss](score, batch[:, 1:])

    def losses(random: np.random.Generator) -> Iterator[Tensor]:
        for rows in shuffled_batches(np.flatnonzero(~held_out), training.batch, random):
            batch = examples[rows].to(device()).float()
            # Half stay square to the pixel grid and unblurred, as the frames to be cropped are.
            batch[::2] = flip_rotate_zoom_shift(batch[::2])
            yield loss_of(torch.rot90(batch, int(random.integers(4)), (2, 3)))

    def validate() -> float:
        batches = in_batches(np.flatnonzero(held_out), training.batch)
        return float(sum(len(rows) * loss_of(examples[rows].to(device()).float()) for rows in batches) / held_out.sum())

    return fit(segmenter, training, losses, validate, label)
