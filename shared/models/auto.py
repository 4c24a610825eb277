"""What the model `auto` chooses, by the size of the data and the hardware. It imports no torch."""

from pathlib import Path
from typing import NamedTuple

from embryoflow.shared.models.weights import CROP_SIDE, PRETRAINED_HERE, Weights

ENCODERS = tuple(Weights(backbone=name, size=CROP_SIDE) for name in ("resnet18.a1_in1k", "facebook/dinov2-small"))


class Views(NamedTuple):
    """How many flips and quarter turns of a frame are averaged. An encoder with none is not used."""

    first: int
    others: int


# By the most training frames.
ON_CPU = {2_000: Views(4, 1), 20_000: Views(2, 0), 200_000: Views(1, 0), 2_000_000: Views(1, 0)}
ON_GPU = {2_000: Views(8, 8), 20_000: Views(8, 8), 200_000: Views(4, 2), 2_000_000: Views(1, 1)}
FEWEST_TO_FINETUNE = 2_000  # training samples, on a GPU
MOST_TO_FINETUNE = 1_000_000  # frames, which are held in memory


def size_class(training_frames: int) -> int:
    return next((most for most in ON_CPU if training_frames <= most), max(ON_CPU))


def views_of(encoders: tuple[Weights, ...], size: int, on_gpu: bool) -> list[int]:
    """Returns each encoder's views. One that the run has pretrained is always used."""
    views = (ON_GPU if on_gpu else ON_CPU)[size]
    others = [max(views.others, it.backbone.startswith(PRETRAINED_HERE)) for it in encoders[1:]]
    return [views.first, *others]


def public_name(backbone: str) -> str:
    return "weights in a folder" if Path(backbone).is_absolute() else backbone
