"""Either paper's segmenter, trained on the masks of training patients."""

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
HELD_OUT = 0.2


def masked_frames(step: Step[SegmentSettings]) -> pd.DataFrame:
    masks = step.inputs["masks"].table().merge(step.inputs["split"].table())
    masks = masks[(masks["name"] == MASK) & parts.may_learn_from(masks["part"])]
    usable = pd.concat(part[part["status"] == imaging.OK].merge(masks) for part in step.inputs["brightness"].parts())
    frames = pd.concat(part.merge(usable) for part in step.inputs["frames"].parts(["frame", "path", "size", "bits"]))
    if frames["group"].nunique() < 2:
        raise EmbryoflowError(
            f'The "{step.settings.method}" segmenter needs masks of two or more training patients, and has '
            f'{frames["group"].nunique()}. Give a source masks.{MASK} = "masks/{{embryo}}.png", or use the shipped one.'
        )
    return frames


def train(step: Step[SegmentSettings]) -> None:
    settings, frames = step.settings, masked_frames(step)
    assert settings.method != "shipped"
    design = SegmenterConfig(network=settings.method, size=settings.size or SIZES[settings.method])

    def prepared(frame: Any) -> np.ndarray:
        grey = read_frame(step.store, frame).grey
        assert grey is not None
        return example(design, grey, imaging.decode_stored(frame.png))

    examples = np.stack(list(step.store.each(prepared, frames.itertuples())))
    held_out = parts.held_out(frames["group"], HELD_OUT, f"masks {settings.seed}").to_numpy()
    losses = ["bce"] if settings.method == "femi" else ["weighted_hinge"]
    if settings.method == "erlich" and settings.ablation:
        losses.append("hinge")
    measured = {}
    for loss in losses:
        torch.manual_seed(settings.seed)
        segmenter = Segmenter(design, step.local_folder("weights"))
        fit_segmenter(segmenter, torch.from_numpy(examples), held_out, loss, settings, f"{step.name} ({loss})")
        batches = in_batches(examples[held_out, 0].astype(np.float32), settings.batch)
        probabilities = np.concatenate([segmenter.probabilities(list(batch)) for batch in batches])
        measured[loss] = measures(probabilities, examples[held_out, 1] > 0.5)
        if loss == losses[0]:
            with step.output(f"segmenter/{TENSORS}") as path:
                segmenter.save(path)
    step.write(f"segmenter/{SEEN_FILE}", seen_file(frames["patient"]))
    step.write("measures.json", json.dumps(measured))
    step.counts.update({"masks": len(frames), "held out": int(held_out.sum())})
