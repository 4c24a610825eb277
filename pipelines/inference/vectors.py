"""Pictures as vectors, by an exported model, an encoder's folder, or a backbone's name."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from embryoflow.components.crop.cropper import Cropper
from embryoflow.components.crop.folder import in_pieces
from embryoflow.components.rank.model import Ranker, load_rankers
from embryoflow.components.segment.spec import SHIPPED
from embryoflow.pipelines.inference.bundle import SCORING, read_scoring
from embryoflow.pipelines.inference.models import cropper_of, load_task_model
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import auto
from embryoflow.shared.models.backbone import load_backbone
from embryoflow.shared.models.descriptors import Describer, load_encoder
from embryoflow.shared.models.encoders import describe
from embryoflow.shared.models.segmenter import Segmenter
from embryoflow.shared.models.weights import AUTO, CROP_SIDE, TENSORS, Model, find
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.settings import Cropping
from embryoflow.shared.storage.store import Store
from embryoflow.shared.training.features import as_images, frames_at_once

Encode = Callable[[Tensor], Tensor]  # from (batch, size, size) to (batch, width)


def _of_model(folder: Path) -> tuple[Encode, Cropper]:
    scoring = read_scoring(folder)
    if scoring.smoothing:
        _, backbone, rankers = load_rankers(folder)
        top = rankers[0].top if isinstance(rankers[0], Ranker) else backbone.top
        return partial(backbone.pooled, top), cropper_of(folder, scoring)
    model = load_task_model(folder)
    if not model.has_vectors:
        raise EmbryoflowError(f"{folder} makes no vector of a single picture. Give another model, or its backbone.")
    return model.vectors, cropper_of(folder, scoring)


def _of_weights(name: str) -> Encode:
    if name == AUTO:  # with the same views on any hardware
        views = auto.views_of(auto.ENCODERS, auto.size_class(0), on_gpu=False)
        loaded = [load_encoder(it, find(it.backbone), count) for it, count in zip(auto.ENCODERS, views, strict=True)]
        describer = Describer(*zip(*loaded, strict=True))
        return lambda images: describer(images[:, None])[:, 0]
    model, folder = Model(backbone=name), find(name)
    size = min(describe(model, folder).size, CROP_SIDE)  # a larger input would hold no more than the crop does
    backbone = load_backbone(model.model_copy(update={"size": size}), folder, 0)
    return partial(backbone.pooled, backbone.top)


def load_encoding(model: str) -> tuple[Encode, Cropper]:
    folder = Path(model)
    if (folder / SCORING).exists():
        return _of_model(folder)
    if folder.is_dir() or model.startswith((".", "/")) or model.count("/") > 1:
        model = str((folder / "timm" if (folder / "timm" / TENSORS).exists() else folder).resolve())
    return _of_weights(model), Cropper(Segmenter.load(SHIPPED), Cropping(), Store("/"))


@torch.no_grad()
def vectors_of(frames: pd.DataFrame, encode: Encode, cropper: Cropper) -> Iterator[pd.DataFrame]:
    """Yields the frames a piece at a time, with a `status` and, if they could be cropped, a `vector`."""
    bar = ProgressBar("embed", len(frames), "frames")
    for piece in in_pieces(frames):
        crops, vectors = list(cropper.crop(piece, ProgressBar("crop", len(piece), "frames"))), dict[int, object]()
        for batch in batched(crops, frames_at_once()):
            if usable := {crop.row: crop.jpeg for crop in batch if crop.jpeg}:
                vectors |= dict(zip(usable, encode(as_images(list(usable.values()))).cpu().numpy(), strict=True))
            bar.update(len(batch))
        yield piece.assign(
            status=pd.Series({it.row: it.status for it in crops}), vector=pd.Series(vectors, dtype=object)
        )
