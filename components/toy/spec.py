"""toy: two drawn clinics' exports, with a signal planted in the pictures."""

from pydantic import NonNegativeInt, PositiveInt

from embryoflow.shared.settings import OneOrMore, Settings, Share
from embryoflow.shared.step import Component

TOY = "toy:"  # a path that starts so is inside the toy's export


class ToySettings(Settings):
    patients: PositiveInt = 140
    seed: NonNegativeInt = 0
    size: PositiveInt = 160
    planes: OneOrMore[int] = (0,)
    transfers: Share = 1.0  # of cycles
    receptive: Share = 0.9  # of transfers; in the others no embryo implants, however good


COMPONENT = Component(ToySettings, referenced=True)
