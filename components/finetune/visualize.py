"""What the first fold's model makes of a few test embryos: outlines, Score-CAM maps, or witnessing's vectors."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.components.finetune.batches import BatchLoader
from embryoflow.components.finetune.predictions import answers
from embryoflow.shared import imaging
from embryoflow.shared.models.backbone import Backbone
from embryoflow.shared.models.heads import TunedModel

COLOURS = ((60, 60, 230), (230, 170, 40), (60, 200, 230), (90, 200, 90))  # red, blue, yellow, green
CAM_CHANNELS = 256
SIDE = 144


def _tile(image: Tensor) -> np.ndarray:
    return cv2.cvtColor(imaging.resize((image * 255).byte().cpu().numpy(), SIDE, SIDE), cv2.COLOR_GRAY2BGR)


def _outlined(image: Tensor, masks: Tensor) -> np.ndarray:
    tile = _tile(image)
    for index, mask in enumerate(masks):
        inside = _tile(mask)[..., 0] > 127
        tile[inside] = 0.6 * tile[inside] + 0.4 * np.array(COLOURS[index % len(COLOURS)])
    return tile


def outlines(model: torch.nn.Module, batches: BatchLoader, rows: np.ndarray) -> bytes:
    """The given masks above, the predicted below."""
    found, batch = next(answers(model, batches, rows))
    tiles = [
        _outlined(image[0], mask)
        for masks in (batch.target, found)
        for image, mask in zip(batch.inputs, masks, strict=True)
    ]
    return imaging.contact_sheet(tiles, len(found))


def _unit_range(maps: Tensor) -> Tensor:
    low, high = maps.amin(dim=(-2, -1), keepdim=True), maps.amax(dim=(-2, -1), keepdim=True)
    return (maps - low) / (high - low).clamp(min=1e-12)


@torch.no_grad()
def score_cam(model: TunedModel, backbone: Backbone, image: Tensor, age: Tensor) -> Tensor:
    """Where one (size, size) image raises the output (Wang et al. 2020). Each of the last layer's most varied
    channels masks the image, and is weighted by the softmax of the outputs that the masked images get."""
    maps = backbone.through(model.top, backbone.frozen(image[None, None], pool=False))[0]
    varied = maps.flatten(1).std(dim=1, correction=0).topk(min(CAM_CHANNELS, len(maps))).indices
    masks = _unit_range(F.interpolate(maps[varied, None], image.shape, mode="bilinear"))
    scores = torch.cat([model(backbone.frozen(some * image), age.expand(len(some)))[:, 0] for some in masks.split(32)])
    return _unit_range((scores.softmax(dim=0)[:, None, None] * masks[:, 0]).sum(dim=0))


def saliency(model: TunedModel, backbone: Backbone, images: Tensor, ages: Tensor) -> bytes:
    plain = [_tile(image) for image in images]
    maps = [_tile(score_cam(model, backbone, image, age)) for image, age in zip(images, ages, strict=True)]
    heated = [
        cv2.addWeighted(tile, 0.55, cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO), 0.45, 0)
        for tile, heat in zip(plain, maps, strict=True)
    ]
    return imaging.contact_sheet(plain + heated, len(plain))


def principal_plane(model: torch.nn.Module, batches: BatchLoader, rows: np.ndarray) -> list[list[list[float]]]:
    """(embryos, 2 frames, 2 components) of witnessing's vectors."""
    vectors = torch.cat([found for found, _ in answers(model, batches, rows)]).flatten(0, 1).cpu()
    centred = vectors - vectors.mean(dim=0)
    return (centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].T).view(-1, 2, 2).tolist()
