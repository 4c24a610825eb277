"""Reads `crops`, `frames` (a selection, or the boxes) and perhaps `encoder`. Writes `features`."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from embryoflow.components.embed.spec import EmbedSettings
from embryoflow.shared.data.tables import ROW_BITS
from embryoflow.shared.frames.crops import READERS, Crops
from embryoflow.shared.imaging import OK
from embryoflow.shared.models.backbone import load_backbone
from embryoflow.shared.parallel import in_batches, in_threads
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.step import Step
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.features import as_images, features_name

FILE_BYTES = 2**28


def frames_by_part(step: Step[EmbedSettings]) -> Iterator[np.ndarray]:
    for table in step.inputs["frames"].parts():
        if step.settings.hours:
            table = table[(table["status"] == OK) & table["hours"].between(*step.settings.hours)]
        frames = table["frame"].to_numpy()
        yield from (part for part in np.split(frames, np.flatnonzero(np.diff(frames >> ROW_BITS)) + 1) if len(part))


def run(step: Step[EmbedSettings]) -> None:
    settings, crops = step.settings, Crops(step.inputs["crops"])
    backbone = load_backbone(settings.model, step.local_folder("encoder"), settings.blocks)
    parts, batch = list(frames_by_part(step)), 256 if device().type == "cuda" else 16
    step.counts["frames"] = sum(map(len, parts))

    def read(frames: np.ndarray) -> tuple[np.ndarray, Tensor]:
        return frames, as_images(crops.rows(int(frames[0]) >> ROW_BITS, frames % (1 << ROW_BITS)))

    def write(done: list[tuple[np.ndarray, Tensor]]) -> None:
        frames, features = zip(*done, strict=True)
        tensors = {"frames": torch.from_numpy(np.concatenate(frames)), "features": torch.cat(features)}
        step.write_weights(features_name(int(frames[0][0])), tensors)

    bar = ProgressBar(step.name, step.counts["frames"], "frames")
    for part in parts:
        done: list[tuple[np.ndarray, Tensor]] = []
        for frames, images in in_threads(read, in_batches(part, batch), READERS):
            done.append((frames, backbone.frozen(images[:, None])[:, 0]))
            bar.update(len(frames))
            if frames[-1] == part[-1] or len(done) * done[0][1].nbytes > FILE_BYTES:
                write(done)
                done = []
