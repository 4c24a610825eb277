"""The networks that find the embryo in a frame, and their file."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from embryoflow.shared import imaging
from embryoflow.shared.errors import Damaged
from embryoflow.shared.models import unet
from embryoflow.shared.storage.artifact import Record
from embryoflow.shared.training.devices import device


class SegmenterConfig(Record):
    network: Literal["small", "femi", "erlich"]
    size: int

    def extent(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """Returns the height and width that a picture takes up in the network's square."""
        scale = self.size / max(shape)
        return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))

    def letterbox(self, picture: np.ndarray, gain: float = 1, offset: float = 0) -> np.ndarray:
        height, width = self.extent(picture.shape)
        square = np.zeros((self.size, self.size), np.float32)
        square[:height, :width] = imaging.resize(picture, width, height) * np.float32(gain) + np.float32(offset)
        return square

    def thumbnail(self, grey: np.ndarray, gain: float, offset: float) -> np.ndarray:
        """Applies FEMI's stretch, onto [-1, 1]. Only FEMI's network has it clipped: the zona often lies in a tail."""
        limit = 1 if self.network == "femi" else 4
        return self.letterbox(grey, gain / 127.5, offset / 127.5 - 1).clip(-limit, limit)


class Segmenter(nn.Module):
    def __init__(self, design: SegmenterConfig, start: Path | None = None) -> None:
        """Builds the network. `start` is a folder of InceptionV3 weights for FEMI's encoder."""
        super().__init__()
        self.design = design
        self.encoder: nn.Module
        if design.network == "femi":
            import timm

            name = f"local-dir:{start}" if start else "inception_v3"
            encoder: Any = timm.create_model(name, pretrained=bool(start), features_only=True, in_chans=1)
            self.encoder, self.decoder = encoder, unet.Decoder(encoder.feature_info.channels(), (32, 64, 128, 256))
        elif design.network == "erlich":
            widths = (64, 128, 256, 512, 1024)
            self.encoder, self.decoder = unet.Encoder(widths, 1), unet.Decoder(widths, widths[:-1])
        else:
            widths = (16, 32, 48, 80, 96)
            self.encoder, self.decoder = unet.Encoder(widths, 4), unet.Decoder(widths, (16, 16, 32, 64), depth=1)

    def forward(self, thumbnails: Tensor) -> Tensor:
        """Maps (batch, 1, size, size) to logits of the same shape."""
        return self.decoder(self.encoder(thumbnails), self.design.size)

    def save(self, path: Path) -> None:
        state = {name: value.cpu().contiguous() for name, value in self.state_dict().items()}
        halved = {name: value.half() if value.ndim == 4 else value for name, value in state.items()}
        save_file(halved, path, {"design": self.design.model_dump_json()})

    @classmethod
    def load(cls, path: Path) -> "Segmenter":
        """Loads a segmenter, ready for inference."""
        try:
            with safe_open(path, "pt") as file:
                segmenter = cls(SegmenterConfig.model_validate_json(file.metadata()["design"]))
            segmenter.load_state_dict(load_file(path))
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise Damaged(f"{path} is damaged, or is not an exported segmenter.") from error
        unet.fold_norms(segmenter.eval())
        return segmenter.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def probabilities(self, thumbnails: list[np.ndarray]) -> np.ndarray:
        batch = torch.from_numpy(np.stack(thumbnails))[:, None].to(device())
        return self(batch)[:, 0].sigmoid().cpu().numpy()
