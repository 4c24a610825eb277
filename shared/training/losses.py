"""The loss that Erlich et al. use for pixels, frames and pairs."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def soft_hinge(score: Tensor, label: Tensor, margin: float = 1.0, gamma: float = 1.0) -> Tensor:
    """Bounds the 0-1 loss smoothly, elementwise, for labels of +1 or -1 (Erlich et al., eq. 1)."""
    return F.softplus(gamma * (margin - label * score))


def log_cosh(predicted: Tensor, target: Tensor) -> Tensor:
    error = predicted - target
    return (error + F.softplus(-2 * error) - math.log(2)).mean()


def smoothed_bce(logit: Tensor, target: Tensor, smoothing: float) -> Tensor:
    return F.binary_cross_entropy_with_logits(logit, target * (1 - smoothing) + smoothing / 2)


def dice_and_bce(logits: Tensor, masks: Tensor) -> Tensor:
    """Adds BCE to each image's and component's Dice loss, of (batch, components, height, width)."""
    probability = logits.sigmoid()
    dice = (2 * (probability * masks).sum(dim=(2, 3)) + 1) / ((probability + masks).sum(dim=(2, 3)) + 1)
    return 1 - dice.mean() + F.binary_cross_entropy_with_logits(logits, masks)


def semi_hard_triplet(pairs: Tensor, margin: float) -> Tensor:
    """Returns the triplet loss of (embryos, 2, width) unit vectors (Schroff et al. 2015).

    As in TensorFlow Addons, an anchor takes the nearest negative farther than its positive, or else the farthest.
    """
    points = pairs.flatten(0, 1)
    distance = (2 - 2 * points @ points.T).clamp(min=1e-12).sqrt()
    index = torch.arange(len(points), device=points.device)
    positive, other = distance[index, index ^ 1], index[:, None] // 2 != index // 2
    farther = other & (distance > positive[:, None])
    nearest_farther = distance.masked_fill(~farther, math.inf).amin(dim=1)
    negative = torch.where(farther.any(dim=1), nearest_farther, (distance * other).amax(dim=1))
    return F.relu(positive - negative + margin).mean()
