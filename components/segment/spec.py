"""segment: the network that finds embryos, trained on the user's masks or as shipped."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from embryoflow.shared.settings import Training
from embryoflow.shared.step import Component
from embryoflow.shared.storage.artifact import checksum
from embryoflow.shared.storage.store import Store

SHIPPED = Path(__file__).with_name("shipped.safetensors")
INCEPTION = "inception_v3.tv_in1k"
MASK = "embryo"


class SegmentSettings(Training):
    method: Literal["shipped", "femi", "erlich"] = "shipped"
    weights: str | None = None  # "shipped": a finished segmenter's folder; "femi": where the encoder starts
    pretrained: bool = True
    size: PositiveInt | None = None
    ablation: bool = True  # "erlich": also train without the weighting, to report both
    batch: PositiveInt = 8

    @property
    def start_name(self) -> str | None:
        name = {"shipped": self.weights, "femi": self.weights or INCEPTION}.get(self.method)
        return name if self.pretrained else None


def _fingerprint(settings: SegmentSettings, store: Store) -> str:
    return checksum(SHIPPED) if settings.method == "shipped" else ""


COMPONENT = Component(SegmentSettings, image="torch", fingerprint=_fingerprint, revision=2)
