"""Masks of a blastocyst's components. A prediction is an area, and `overlap` what it shares with the true one."""

__lazy_modules__ = [
    "embryoflow.shared.models.encoders",
    "embryoflow.shared.models.heads",
    "embryoflow.shared.models.segmentation",
    "embryoflow.shared.training.devices",
    "embryoflow.shared.training.features",
    "embryoflow.shared.training.losses",
    "torch",
]

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from embryoflow.shared import imaging
from embryoflow.shared.errors import some
from embryoflow.shared.evaluation.metrics import dice_of, metrics_named
from embryoflow.shared.evaluation.reporting import Chart, Reporting
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.models.segmentation import MEDSAM, MedSam, SegmentationModel, load_encoder
from embryoflow.shared.models.weights import AGE, Model
from embryoflow.shared.settings import Cropping, Name, Search
from embryoflow.shared.tasks.frames import frame_samples
from embryoflow.shared.tasks.study import Funnel, Study
from embryoflow.shared.tasks.task import Task
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.features import as_images
from embryoflow.shared.training.losses import dice_and_bce

COLOURS = ((60, 60, 230), (230, 170, 40), (60, 200, 230), (90, 200, 90))  # red, blue, yellow, green


def _has_overlaps(rows: pd.DataFrame) -> bool:
    return bool(rows["overlap"].notna().all())


def _by_component(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    if rows["group"].nunique() > 1:
        yield from ((f"component {name}", own) for name, own in rows.dropna(subset="target").groupby("group"))


def _painted(image: Tensor, masks: Tensor) -> np.ndarray:
    tile = imaging.tile(image.cpu().numpy())
    for index, mask in enumerate(masks):
        inside = imaging.tile(mask.cpu().numpy())[..., 0] > 127
        tile[inside] = 0.6 * tile[inside] + 0.4 * np.array(COLOURS[index % len(COLOURS)])
    return tile


class SegmentationTask(Task):
    kind: Literal["components"]
    masks: tuple[Name, ...] = ("ICM", "TE", "ZP")

    has_target = False
    per_frame = True
    whole_network = True
    illustrated = 8
    reporting = Reporting(
        metrics_named("dice"),
        illustration=lambda model, image: Chart(
            f"{model} on test embryos: given masks above, predicted below.", image, wide=True
        ),
        unit="masks",
        error=lambda rows: 1 - dice_of(*rows[["target", "prediction", "overlap"]].to_numpy().T),
        subgroups=_by_component,
        accepts=_has_overlaps,
        recognises=_has_overlaps,
    )

    @property
    def question(self) -> str:
        return f"Outlines {', '.join(self.masks)} in a picture"

    @property
    def default_batch(self) -> int:
        return 8

    def suits(self, model: Model) -> bool:
        return model.backbone != AGE and model.view == "frames" and model.head in ("linear", "medsam")

    def _masks_by_frame(self, study: Study) -> pd.DataFrame:
        return study.masks.pivot(index="frame", columns="name", values="png").reindex(columns=list(self.masks)).dropna()

    def samples(self, name: str, study: Study, funnel: Funnel) -> pd.DataFrame:
        masked = study.central[study.central["frame"].isin(self._masks_by_frame(study).index)]
        funnel.require(masked["embryo"], f"no usable frame with masks of {some(self.masks)}")
        return frame_samples(masked).assign(target=np.nan)

    def with_pixel_targets(self, samples: pd.DataFrame, study: Study, cropping: Cropping) -> pd.DataFrame:
        def cropped(png: bytes, box: list[int]) -> bytes:
            mask = imaging.decode_stored(png)
            return imaging.png(imaging.square_crop(mask, box, cropping.size, cropping.margin, fill=False))

        boxes = samples[["x0", "y0", "x1", "y1"]].astype(int).to_numpy().tolist()
        pngs = self._masks_by_frame(study).loc[samples["frame"]].to_numpy()
        return samples.assign(masks=[[cropped(png, box) for png in row] for row, box in zip(pngs, boxes, strict=True)])

    def load_encoder(self, model: Model, start: Path | None) -> tuple[Architecture, Any]:
        return load_encoder(model, start)

    def build(self, encoder: Encoder, mean_target: Tensor) -> nn.Module:
        network = MedSam if encoder.architecture.name == MEDSAM else SegmentationModel
        return network(encoder.architecture, encoder.network, len(self.masks))

    def targets(self, samples: pd.DataFrame) -> Callable[[np.ndarray], Tensor]:
        if "masks" not in samples:  # new embryos have none
            return lambda rows: torch.zeros(len(rows), 1, 1, 1, device=device())
        return lambda rows: torch.stack([as_images(list(masks)) for masks in samples["masks"].iloc[rows]])

    def augment(self, images: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        both, _ = super().augment(torch.cat([images, target], dim=1), target)
        return both[:, :1], both[:, 1:]

    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor:
        return dice_and_bce(output, target)

    def decode(self, output: Tensor) -> Tensor:
        return output.sigmoid()

    def reduce(self, decoded: Tensor, target: Tensor) -> Tensor:
        """Returns (batch, components, 3) areas: the true one, the predicted one, and their overlap."""
        true, found = target.expand_as(decoded) > 0.5, decoded > 0.5
        return torch.stack([true, found, true & found], dim=-1).sum(dim=(2, 3))

    def predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        return pd.concat(
            samples.assign(
                group=name, sample=f"{name} " + samples["sample"], target=true, prediction=found, overlap=both
            )
            for name, (true, found, both) in zip(self.masks, values.transpose(1, 2, 0), strict=True)
        )

    def illustrate(self, decoded: Tensor, images: Tensor, target: Tensor) -> tuple[str, bytes]:
        tiles = [
            _painted(image[0], own) for masks in (target, decoded) for image, own in zip(images, masks, strict=True)
        ]
        return "picture.jpg", imaging.contact_sheet(tiles, len(images))
