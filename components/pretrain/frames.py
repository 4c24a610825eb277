"""Which frames pretraining may see, and which of them it validates on."""

from collections import Counter

import numpy as np
import pandas as pd

from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.imaging import OK
from embryoflow.shared.patients.parts import held_out, may_learn_from, seeded_share

COLUMNS = ["embryo", "status", "hours", "focal"]
TRAIN, VALIDATION = "train", "validation"


def embryo_roles(split: pd.DataFrame, settings: PretrainSettings) -> dict[str, pd.Index]:
    """Divides the embryos by patient, since frames of one embryo are near copies. Smaller fractions are nested."""
    usable = split[may_learn_from(split["part"])]
    validating = held_out(usable["group"], settings.validation, f"validation {settings.seed}")
    training = sorted(usable["embryo"][~validating], key=lambda embryo: seeded_share(embryo, settings.seed))
    return {
        TRAIN: pd.Index(training[: round(settings.fraction * len(training))], dtype="str"),
        VALIDATION: pd.Index(usable["embryo"][validating]),
    }


def wanted_rows(boxes: pd.DataFrame, embryos: pd.Index, settings: PretrainSettings) -> np.ndarray:
    """Finds those embryos' usable frames in the hours and planes asked. Frames with no hours are kept."""
    late = ~(boxes["hours"] < settings.after_hours)
    usable = late & boxes["focal"].between(*settings.focal) & (boxes["status"] == OK)
    return np.flatnonzero(usable & (embryos.get_indexer(boxes["embryo"]) >= 0))


def require_enough(counts: Counter[str], settings: PretrainSettings, name: str) -> None:
    if counts[TRAIN] < settings.batch or not counts[VALIDATION]:
        raise EmbryoflowError(
            f"{name} has {counts[TRAIN]:,} frames to train on and {counts[VALIDATION]:,} to validate on, but needs "
            f"a batch of {settings.batch} and at least one. It takes frames of training patients from "
            f"{settings.after_hours:g} h on. Lower `batch` or `after_hours`, or add images."
        )
