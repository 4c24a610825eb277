"""Writes `segmenter`, perhaps from `weights`. To train one, it reads `frames`, `brightness`, `masks` and `split`, and
writes `measures`."""

import json

from embryoflow.components.segment.spec import SHIPPED, SegmentSettings
from embryoflow.shared.models.weights import TENSORS
from embryoflow.shared.patients.fingerprints import SEEN_FILE, patients_seen
from embryoflow.shared.step import Step


def run(step: Step[SegmentSettings]) -> None:
    if step.settings.method == "shipped":
        finished = step.local_folder("weights")
        step.write(f"segmenter/{TENSORS}", (finished / TENSORS if finished else SHIPPED).read_bytes())
        step.write(f"segmenter/{SEEN_FILE}", json.dumps(patients_seen(finished)))
    else:
        from embryoflow.components.segment.from_masks import train

        train(step)
