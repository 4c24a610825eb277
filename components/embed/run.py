"""Reads `crops`, `frames` (a selection, or the boxes) and perhaps `encoder`. Writes `features`.

For the model `auto` it reads `size` and each `encoder/PLACE`, and writes those that it used as `encoder`.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from embryoflow.components.embed.auto import choose_encoders
from embryoflow.components.embed.spec import EmbedSettings
from embryoflow.shared.data.tables import ROW_BITS
from embryoflow.shared.frames.crops import READERS, Crops
from embryoflow.shared.imaging import OK
from embryoflow.shared.models.backbone import load_backbone
from embryoflow.shared.models.weights import AUTO
from embryoflow.shared.parallel import in_batches, in_threads
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.step import Step
from embryoflow.shared.training.features import as_images, features_name, frames_at_once

FILE_BYTES = 2**28


def frames_by_part(step: Step[EmbedSettings]) -> Iterator[np.ndarray]:
    for table in step.inputs["frames"].parts():
        if step.settings.hours:
            table = table[(table["status"] == OK) & table["hours"].between(*step.settings.hours)]
        frames = table["frame"].to_numpy()
        yield from (part for part in np.split(frames, np.flatnonzero(np.diff(frames >> ROW_BITS)) + 1) if len(part))


def _trunk(step: Step[EmbedSettings]) -> Callable[[Tensor], Tensor]:
    if step.settings.model.backbone == AUTO:
        return choose_encoders(step)
    return load_backbone(step.settings.model, step.local_folder("encoder"), step.settings.blocks).frozen


def run(step: Step[EmbedSettings]) -> None:
    frozen, crops = _trunk(step), Crops(step.inputs["crops"])
    parts, batch = list(frames_by_part(step)), frames_at_once()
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
            done.append((frames, frozen(images[:, None])[:, 0]))
            bar.update(len(frames))
            if frames[-1] == part[-1] or len(done) * done[0][1].nbytes > FILE_BYTES:
                write(done)
                done = []
