"""Counts the frames that pretraining would have."""

from collections import Counter

from embryoflow.components.pretrain import frames
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared.check import Check, Outputs


def check(step: Check[PretrainSettings]) -> Outputs:
    boxes, roles = step.table("boxes"), frames.embryo_roles(step.table("split"), step.settings)
    counts = Counter({role: len(frames.wanted_rows(boxes, own, step.settings)) for role, own in roles.items()})
    frames.require_enough(counts, step.settings, f"[{step.name.replace('-', '.')}]")
    return {}
