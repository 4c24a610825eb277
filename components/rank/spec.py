"""rank: rounds A, C and E of Erlich et al., which score single frames."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from embryoflow.shared.models.weights import Model
from embryoflow.shared.settings import Blocks, Training
from embryoflow.shared.step import Component


class Ranking(Training):
    """The defaults are the paper's, where it states them."""

    blocks: Blocks = 0  # 0: dense heads on stored vectors; else convolutional heads on images
    rate: PositiveFloat = 1e-3
    batch: PositiveInt = 24
    weight_decay: NonNegativeFloat = 1e-5
    epochs: PositiveInt = 30
    patience: PositiveInt = 5
    plateau: PositiveInt = 3
    window: PositiveFloat = 2.0  # hours that one head covers
    width: PositiveInt = 64  # of a head; the paper's is 512
    age_gap: NonNegativeFloat = 2.0
    batches: Literal["by_age", "random"] = "by_age"
    loss: Literal["pairs", "bce"] = "pairs"
    frames_per_epoch: PositiveInt | None = None
    folds: PositiveInt = 1  # how many of the split's folds get a chain of their own


class RankSettings(Ranking):
    model: Model
    hours: tuple[float, float] = (30, 120)


COMPONENT = Component(RankSettings, image="torch", revision=2)
