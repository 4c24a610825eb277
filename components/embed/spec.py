"""embed: a frozen trunk's output, once for each encoder, cut point and selection of frames."""

from pydantic import NonNegativeInt

from embryoflow.shared.models.weights import Model
from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Component


class EmbedSettings(Settings):
    model: Model
    blocks: NonNegativeInt
    hours: tuple[float, float] | None = None  # every usable frame in these hours, in place of a selection


COMPONENT = Component(EmbedSettings, image="torch", revision=2)
