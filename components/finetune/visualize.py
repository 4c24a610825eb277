"""Score-CAM: where a picture raises a model's output."""

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.shared import imaging
from embryoflow.shared.models.backbone import Backbone
from embryoflow.shared.models.heads import TunedModel

CAM_CHANNELS = 256


def _unit_range(maps: Tensor) -> Tensor:
    low, high = maps.amin(dim=(-2, -1), keepdim=True), maps.amax(dim=(-2, -1), keepdim=True)
    return (maps - low) / (high - low).clamp(min=1e-12)


@torch.no_grad()
def score_cam(model: TunedModel, backbone: Backbone, image: Tensor, covariates: Tensor) -> Tensor:
    """Maps where one (size, size) image raises the output (Wang et al. 2020).

    Each of the last layer's most varied channels masks the image, and is weighted by the softmax of the outputs that
    the masked images get.
    """
    maps = backbone.through(model.top, backbone.frozen(image[None, None], pool=False))[0]
    varied = maps.flatten(1).std(dim=1, correction=0).topk(min(CAM_CHANNELS, len(maps))).indices
    masks = _unit_range(F.interpolate(maps[varied, None], image.shape, mode="bilinear"))
    scores = torch.cat(
        [model(backbone.frozen(chunk * image), covariates.expand(len(chunk), -1))[:, 0] for chunk in masks.split(32)]
    )
    return _unit_range((scores.softmax(dim=0)[:, None, None] * masks[:, 0]).sum(dim=0))


def saliency(model: TunedModel, backbone: Backbone, images: Tensor, covariates: Tensor) -> bytes:
    plain = [imaging.tile(image.cpu().numpy()) for image in images]
    maps = [score_cam(model, backbone, image, own).cpu().numpy() for image, own in zip(images, covariates, strict=True)]
    heated = [
        cv2.addWeighted(tile, 0.55, cv2.applyColorMap(imaging.tile(heat), cv2.COLORMAP_INFERNO), 0.45, 0)
        for tile, heat in zip(plain, maps, strict=True)
    ]
    return imaging.contact_sheet(plain + heated, len(plain))
