"""toy: two drawn clinics' exports, with a signal planted in the pictures."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from embryoflow.shared.settings import OneOrMore, Settings, Share
from embryoflow.shared.step import Component

TOY = "toy:"  # a path that starts so is inside the toy's export


class ToySettings(Settings):
    """The defaults follow Erlich et al.: 15% of embryos are transferred, and about 38% make no blastocyst."""

    patients: PositiveInt = 140
    embryos: Annotated[int, Field(ge=2, le=99)] = 15  # the most in a cycle
    arrests: Share = 0.38
    noise: Annotated[float, Field(gt=0, le=1)] = 1.0  # scales what blurs the tie of viability to pictures and labels
    seed: NonNegativeInt = 0
    size: PositiveInt = 160
    planes: OneOrMore[int] = (0,)
    transfers: Share = 1.0  # of cycles
    receptive: Share = 0.6  # of transfers; in the others no embryo implants, however good


COMPONENT = Component(ToySettings, revision=2, referenced=True)
