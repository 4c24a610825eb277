"""rank: rounds A, C and E of Erlich et al., which score single frames, and the ridge that they must beat."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from embryoflow.shared.models.weights import Model
from embryoflow.shared.settings import Alpha, Blocks, Training
from embryoflow.shared.step import Component

Loss = Literal["pairs", "bce"]


class Ranking(Training):
    """The defaults are for stored vectors. `pseudo_contrastive.toml` has the paper's settings."""

    blocks: Blocks = 0  # 0: dense heads on stored vectors; else convolutional heads on images
    rate: PositiveFloat = 3e-3
    batch: PositiveInt = 256
    weight_decay: NonNegativeFloat = 1e-5
    epochs: PositiveInt = 30
    patience: PositiveInt = 5
    plateau: PositiveInt = 3
    window: PositiveFloat = 10.0  # hours that one head covers
    width: PositiveInt = 64  # of a head; the paper's is 512
    age_gap: NonNegativeFloat = 2.0
    batches: Literal["by_age", "random"] = "by_age"
    alpha: Alpha | None = None  # by default it is chosen on validation
    frames_per_epoch: PositiveInt | None = None
    folds: PositiveInt = 1  # how many of the split's folds get a chain of their own


# What a recipe that trains blocks has in place of those defaults.
ON_IMAGES = {"rate": 1e-3, "batch": 24, "window": 2.0}


class RankSettings(Ranking):
    model: Model
    convex: bool = False  # the window ridge, in place of a round
    loss: Loss = "pairs"
    hours: tuple[float, float] = (30, 120)
    test_hours: float = 114


COMPONENT = Component(RankSettings, image="torch", revision=3)
