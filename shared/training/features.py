"""Getting frames to a network: as pictures from the crops, or as the stored output of its frozen trunk."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor

from embryoflow.shared.data.tables import ROW_BITS
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.imaging import decode_stored
from embryoflow.shared.storage.artifact import Artifact
from embryoflow.shared.training.devices import device

HELD_BYTES = 4 * 2**30  # of features in the device's memory; more are read from disk as they are needed

# From an array of frame numbers, to a tensor on the device with those leading dimensions.
Fetch = Callable[[np.ndarray], Tensor]


def frames_at_once() -> int:
    """Returns the batch size of a frozen pass."""
    return 256 if device().type == "cuda" else 16


def on_device(values: pd.Series | np.ndarray) -> Tensor:
    return torch.tensor(np.asarray(values, np.float32), device=device())


def as_images(jpegs: list[bytes]) -> Tensor:
    """Decodes to (count, size, size) in [0, 1], on the device."""
    return torch.from_numpy(np.stack([decode_stored(jpeg) for jpeg in jpegs])).to(device()) / 255


def hold_images(crops: Crops, frames: np.ndarray) -> Fetch:
    """Keeps the frames as JPEG, and decodes those asked for."""
    unique = np.unique(frames)
    jpegs = dict(zip(unique.tolist(), crops.frames(unique), strict=True))
    return lambda asked: as_images([jpegs[frame] for frame in asked.ravel().tolist()]).unflatten(0, asked.shape)


def features_name(first_frame: int) -> str:
    """Names a file of consecutive frames of one part, after the first."""
    return f"features/{first_frame:015}.safetensors"


class StoredFeatures:
    def __init__(self, artifact: Artifact, scratch: Path) -> None:
        self.paths = {int(path.stem): path for path in artifact.fetch_all(scratch)}

    def hold(self, frames: np.ndarray, once: bool = False) -> Fetch:
        """Returns a fetch of these frames. Files are mapped, so what is read only `once` takes up no memory."""
        parts = set(np.unique(frames >> ROW_BITS).tolist())
        files = [load_file(path) for first, path in self.paths.items() if first >> ROW_BITS in parts]
        starts = np.cumsum([0, *(len(file["frames"]) for file in files)])
        stored, unique = torch.cat([file["frames"] for file in files]).numpy(), np.unique(frames)

        def from_disk(asked: np.ndarray) -> Tensor:
            places = np.searchsorted(stored, asked.ravel())
            assert (stored[places] == asked.ravel()).all()
            which = np.searchsorted(starts, places, "right") - 1
            rows = [
                files[file]["features"][row]
                for file, row in zip(which.tolist(), (places - starts[which]).tolist(), strict=True)
            ]
            return torch.stack(rows).to(device()).unflatten(0, asked.shape)

        if once or len(unique) * files[0]["features"][0].nbytes > HELD_BYTES:
            return from_disk
        held = from_disk(unique)
        return lambda asked: held[torch.from_numpy(np.searchsorted(unique, asked))]
