"""Networks that outline an embryo's components: one encoder, and one decoder for each."""

import copy
import math
from pathlib import Path
from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.models import encoders, unet
from embryoflow.shared.models.backbone import normalised
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.weights import CONFIG, Model
from embryoflow.shared.training.devices import autocast

MEDSAM = "medsam"
WIDTHS = (16, 32, 64, 128, 256)


class UnetrEncoder(nn.Module):
    """UNETR's pyramid: the picture, and a ViT's tokens at each quarter of its depth, the earlier enlarged more."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit, depth = vit, len(vit.blocks)
        self.taps = [math.ceil(depth * quarter / 4) - 1 for quarter in (1, 2, 3, 4)]
        self.picture = nn.Sequential(unet.Convolution(3, WIDTHS[0]), unet.Convolution(WIDTHS[0], WIDTHS[0]))
        self.enlarge = nn.ModuleList()
        for doublings, width in zip((3, 2, 1), WIDTHS[1:], strict=False):
            layers: list[nn.Module] = []
            for inputs in (vit.embed_dim, width, width)[:doublings]:
                layers += [nn.ConvTranspose2d(inputs, width, 2, 2), unet.Convolution(width, width)]
            self.enlarge.append(nn.Sequential(*layers))
        self.channels = [*WIDTHS[:4], vit.embed_dim]

    def forward(self, images: Tensor) -> list[Tensor]:
        taps = sorted(set(self.taps))
        maps = dict(
            zip(taps, self.vit.forward_intermediates(images, taps, norm=True, intermediates_only=True), strict=True)
        )
        enlarged = [enlarge(maps[tap]) for enlarge, tap in zip(self.enlarge, self.taps, strict=False)]
        return [self.picture(images), *enlarged, maps[self.taps[-1]]]


class SegmentationModel(nn.Module):
    """(batch, 1, size, size) in [0, 1] to (batch, components, size, size) logits."""

    def __init__(self, architecture: Architecture, network: Any, components: int) -> None:
        super().__init__()
        self.architecture = architecture
        network = copy.deepcopy(network)
        is_vit = isinstance(network, VisionTransformer)
        self.encoder = UnetrEncoder(network) if is_vit else network
        self.channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC"
        channels = self.encoder.channels if is_vit else network.feature_info.channels()
        widths = WIDTHS[: len(channels) - 1]
        self.decoders = nn.ModuleList(unet.Decoder(channels, widths) for _ in range(components))

    def forward(self, images: Tensor, covariates: Tensor) -> Tensor:
        with autocast():
            pyramid = self.encoder(normalised(images, self.architecture))
            pyramid = [level.permute(0, 3, 1, 2) for level in pyramid] if self.channels_last else pyramid
            return torch.cat([decoder(pyramid, images.shape[-1]) for decoder in self.decoders], dim=1)


class MedSam(nn.Module):
    """One SAM for each component, prompted with a box around the whole picture."""

    micro_batch = 1  # each SAM keeps over 3 GB of an image for its backward pass

    def __init__(self, architecture: Architecture, network: Any, components: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.models = nn.ModuleList(copy.deepcopy(network) for _ in range(components))

    def forward(self, images: Tensor, covariates: Tensor) -> Tensor:
        pixels, size = normalised(images, self.architecture), self.architecture.size
        box = pixels.new_tensor([0, 0, size, size]).expand(len(pixels), 1, 4)
        with autocast():
            masks = [model(pixels, input_boxes=box, multimask_output=False).pred_masks[:, 0] for model in self.models]
        return F.interpolate(torch.cat(masks, dim=1).float(), images.shape[-1], mode="bilinear")


def _sam_classes() -> tuple[Any, Any]:
    try:
        from transformers import SamConfig, SamModel
    except ImportError as error:
        raise EmbryoflowError("MedSAM needs transformers: install embryoflow with its [medsam] extra.") from error
    return SamConfig, SamModel


def blank_encoder(architecture: Architecture) -> Any:
    if architecture.name != MEDSAM:
        return architecture.build(blank=True)
    config, model = _sam_classes()
    return model(config(**architecture.args))


def _load_sam(start: Path | None) -> Any:
    config, sam = _sam_classes()
    if start is None:
        return sam(config())
    if encoders.read_config(start).get("model_type") != "sam":
        raise EmbryoflowError(f'head = "{MEDSAM}" needs a SAM checkpoint, and {start / CONFIG} is not one\'s.')
    network, loading = sam.from_pretrained(start, use_safetensors=True, output_loading_info=True)
    if missing := sorted(loading["missing_keys"]):
        raise EmbryoflowError(f"The weights in {start} load only in part. Missing: {some(missing)}.")
    return network


def load_encoder(model: Model, start: Path | None) -> tuple[Architecture, Any]:
    if model.head == MEDSAM:
        network = _load_sam(start)
        size = network.config.vision_config.image_size
        return Architecture(
            name=MEDSAM, args=network.config.to_diff_dict(), size=size, mean=(0,) * 3, std=(1,) * 3
        ), network
    architecture, network = encoders.load(model, start)
    if isinstance(network, VisionTransformer):
        return architecture, network
    pyramid = architecture.model_copy(update={"args": architecture.args | {"features_only": True}})
    return pyramid, pyramid.build(start)
