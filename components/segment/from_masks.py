"""Either paper's segmenter, trained on the masks of training patients and measured on those of the others."""

import json
from typing import Any

import numpy as np
import pandas as pd
import torch

from embryoflow.components.segment.measures import measures
from embryoflow.components.segment.spec import MASK, SegmentSettings
from embryoflow.components.segment.train import example, fit_segmenter
from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames.reader import read_frame
from embryoflow.shared.models.segmenter import Segmenter, SegmenterConfig
from embryoflow.shared.models.weights import TENSORS
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.patients import parts
from embryoflow.shared.patients.fingerprints import SEEN_FILE, seen_file
from embryoflow.shared.step import Step

SIZES = {"femi": 224, "erlich": 500}
VALIDATION_SHARE = 0.2  # of the training patients, who choose the best epoch


def masked_frames(step: Step[SegmentSettings]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the masked frames of training patients, and those of test and external patients."""
    masks = step.inputs["masks"].table().merge(step.inputs["split"].table())
    masks = masks[masks["name"] == MASK]
    usable = pd.concat(part[part["status"] == imaging.OK].merge(masks) for part in step.inputs["brightness"].parts())
    frames = pd.concat(part.merge(usable) for part in step.inputs["frames"].parts(["frame", "path", "size", "bits"]))
    learnable = parts.may_learn_from(frames["part"])
    if (patients := frames["group"][learnable].nunique()) < 2:
        raise EmbryoflowError(
            f'The "{step.settings.method}" segmenter needs masks of two or more training patients, and has '
            f'{patients}. Give a source masks.{MASK} = "masks/{{embryo}}.png", or use the shipped one.'
        )
    return frames[learnable], frames[~learnable]


def read_examples(step: Step[SegmentSettings], design: SegmenterConfig, frames: pd.DataFrame) -> np.ndarray:
    def prepared(frame: Any) -> np.ndarray:
        grey = read_frame(step.store, frame).grey
        assert grey is not None
        return example(design, grey, imaging.decode_stored(frame.png))

    return np.stack(list(step.store.each(prepared, frames.itertuples())))


def measure(step: Step[SegmentSettings], segmenter: Segmenter, frames: pd.DataFrame) -> dict[str, float]:
    examples = read_examples(step, segmenter.design, frames)
    batches = in_batches(examples[:, 0].astype(np.float32), step.settings.batch)
    probabilities = np.concatenate([segmenter.probabilities(list(batch)) for batch in batches])
    return measures(probabilities, examples[:, 1] > 0.5) | {"masks": len(frames), "patients": frames["group"].nunique()}


def train(step: Step[SegmentSettings]) -> None:
    """Writes the segmenter, and its measures by loss. With no mask to test on there are none."""
    settings, (training, test) = step.settings, masked_frames(step)
    assert settings.method != "shipped"
    design = SegmenterConfig(network=settings.method, size=settings.size or SIZES[settings.method])
    examples = torch.from_numpy(read_examples(step, design, training))
    validating = parts.held_out(training["group"], VALIDATION_SHARE, f"masks {settings.seed}").to_numpy()
    losses = ["bce"] if settings.method == "femi" else ["weighted_hinge"]
    if settings.method == "erlich" and settings.ablation and len(test):
        losses.append("hinge")
    measured = {}
    for loss in losses:
        torch.manual_seed(settings.seed)
        segmenter = Segmenter(design, step.local_folder("weights"))
        fit_segmenter(segmenter, examples, validating, loss, settings, f"{step.name} ({loss})")
        if len(test):
            measured[loss] = measure(step, segmenter, test)
        if loss == losses[0]:
            with step.output(f"segmenter/{TENSORS}") as path:
                segmenter.save(path)
    step.write(f"segmenter/{SEEN_FILE}", seen_file(training["patient"]))
    step.write("measures.json", json.dumps(measured))
    step.counts["training masks"] = int((~validating).sum())
    step.counts["validation masks"] = int(validating.sum())
    step.counts["test masks"] = len(test)
