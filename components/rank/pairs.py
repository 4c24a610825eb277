"""Pseudo-contrastive labels (Erlich et al., eq. 6-7), and batches in which most pairs count."""

import math

import numpy as np
from torch import Tensor

from embryoflow.shared.training.losses import soft_hinge


def wins(teacher: np.ndarray, kidp: np.ndarray, age: np.ndarray, theta: float, age_gap: float) -> np.ndarray:
    """Tells at [i, j] whether frame i should outscore frame j. Eq. 7's label is wins - wins.T, without its zeros.

    A comparison with a missing age or teacher score is false, so such a frame is in no pair.
    """
    close_in_age = np.abs(age[:, None] - age) <= age_gap + 1e-9
    return (teacher[:, None] - teacher > theta) & ~kidp & close_in_age


def pair_loss(score: Tensor, won: Tensor) -> Tensor:
    """Returns the mean soft hinge of eq. 6's differences, over the pairs that count."""
    difference = score[:, None] - score
    return (soft_hinge(difference, difference.new_ones(())) * won).sum() / won.sum()


def batches_by_age(age: np.ndarray, size: int, age_gap: float, random: np.random.Generator) -> list[np.ndarray]:
    """Batches positions in a jittered order of age, so that neighbours are within a gap, yet many patients'."""
    order = np.argsort(age + random.uniform(0, 0.9 * age_gap + 1e-6, len(age)))
    batches = np.array_split(order, math.ceil(len(age) / size))
    return [batches[index] for index in random.permutation(len(batches))]
