"""pretrain: self-supervised training of an encoder on the crops of training patients."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from embryoflow.shared.models.weights import Weights
from embryoflow.shared.settings import Share
from embryoflow.shared.step import Component

Fraction = Annotated[float, Field(gt=0, le=1)]
ObjectiveName = Literal["mae", "simmim", "ijepa"]


class PretrainSettings(Weights):
    """The defaults are FEMI's."""

    backbone: str = "facebook/vit-mae-large"
    objective: ObjectiveName = "mae"
    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.75
    normalize_pixels: bool | None = None  # as in the checkpoint; from scratch, true
    decoder_width: PositiveInt = 512  # the three decoder settings apply where the start has no decoder
    decoder_depth: PositiveInt = 8
    decoder_heads: PositiveInt = 16
    epochs: PositiveInt = 800
    warmup: NonNegativeFloat = 20
    patience: PositiveInt = 20
    rate: PositiveFloat = 1.5e-4
    batch: PositiveInt = 256
    weight_decay: NonNegativeFloat = 0.05
    betas: tuple[Share, Share] = (0.9, 0.95)
    crop_scale: tuple[Fraction, Fraction] = (0.2, 1.0)
    after_hours: NonNegativeFloat = 85
    focal: tuple[float, float] = (-30, 30)
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.2
    fraction: Fraction = 1.0
    seed: NonNegativeInt = 0


COMPONENT = Component(PretrainSettings, image="torch", revision=2, distributed=True)
