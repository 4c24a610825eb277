"""Score-CAM: where a picture raises a model's output."""

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.components.finetune.model import TaskModel
from embryoflow.shared import imaging
from embryoflow.shared.models.heads import TunedModel

CAM_CHANNELS = 256


def _unit_range(maps: Tensor) -> Tensor:
    low, high = maps.amin(dim=(-2, -1), keepdim=True), maps.amax(dim=(-2, -1), keepdim=True)
    return (maps - low) / (high - low).clamp(min=1e-12)


@torch.no_grad()
def score_cam(model: TaskModel, network: TunedModel, image: Tensor, covariates: Tensor) -> Tensor:
    """Maps where one (size, size) image raises a fold's prediction (Wang et al. 2020).

    Each of the last layer's most varied channels masks the image, and is weighted by how far the masked image's output
    lies above the mean of them all. A softmax of outputs that differ little, as a grade's do, would weigh all alike.
    """
    backbone = model.encoder.backbone
    assert backbone
    maps = backbone.through(network.top, backbone.frozen(image[None, None], pool=False))[0]
    varied = maps.flatten(1).std(dim=1, correction=0).topk(min(CAM_CHANNELS, len(maps))).indices
    masks = _unit_range(F.interpolate(maps[varied, None], image.shape, mode="bilinear"))
    outputs = [network(backbone.frozen(chunk * image), covariates.expand(len(chunk), -1)) for chunk in masks.split(32)]
    scores = model.task.explained(torch.cat(outputs)).double()  # so that equal scores leave a blank map, and not noise
    weights = (scores - scores.mean()).float()
    return _unit_range((weights[:, None, None] * masks[:, 0]).sum(dim=0).relu())


def saliency(model: TaskModel, network: TunedModel, images: Tensor, covariates: Tensor) -> bytes:
    plain = [imaging.tile(image.cpu().numpy()) for image in images]
    maps = [score_cam(model, network, image, own).cpu().numpy() for image, own in zip(images, covariates, strict=True)]
    heated = [
        cv2.addWeighted(tile, 0.55, cv2.applyColorMap(imaging.tile(heat), cv2.COLORMAP_INFERNO), 0.45, 0)
        for tile, heat in zip(plain, maps, strict=True)
    ]
    return imaging.contact_sheet(plain + heated, len(plain))
