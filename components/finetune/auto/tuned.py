"""The member of `auto` that is fine-tuned, where there are the samples and a GPU for it."""

from pathlib import Path

import numpy as np
import pandas as pd

from embryoflow.components.finetune.auto.model import TUNED
from embryoflow.components.finetune.batches import BatchLoader, frames_of
from embryoflow.components.finetune.model import TaskModel, TaskModelConfig
from embryoflow.components.finetune.search import trials
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.models import auto, bundle
from embryoflow.shared.models.descriptors import EncoderPass, load_trunk
from embryoflow.shared.models.weights import Model
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.settings import Search
from embryoflow.shared.step import Step
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.features import hold_images

FRAMES_SEEN, MOST_EPOCHS = 200_000, 20  # by each fold


def is_worth_tuning(samples: pd.DataFrame) -> bool:
    training = frames_of(samples[may_learn_from(samples["part"])], "frames")
    return (
        device().type == "cuda" and len(training) >= auto.FEWEST_TO_FINETUNE and training.size <= auto.MOST_TO_FINETUNE
    )


def tune(step: Step[FinetuneSettings], samples: pd.DataFrame, trunks: Path, first: EncoderPass) -> list[np.ndarray]:
    """Trains all of the first encoder and writes it. Returns each fold's scores of the samples that it never saw."""
    task, frames, training = step.settings.task, frames_of(samples, "frames"), may_learn_from(samples["part"])
    epochs = int(np.clip(FRAMES_SEEN // frames[training].size, 1, MOST_EPOCHS))
    search = Search(rate=(3e-4,), blocks=("all",), augment=True, epochs=epochs, decay="cosine")
    config = TaskModelConfig(
        task=task,
        model=Model(backbone=first.backbone, head="softmax" if task.outputs > 1 else "linear"),
        architecture=first.architecture,
        blocks="all",
        scale=samples["target"][training].std(),
        folds=step.settings.folds,
        covariates=[],
    )
    model = TaskModel.of(config, load_trunk(trunks, 0, first.architecture))
    loader = BatchLoader(samples, model, hold_images(Crops(step.inputs["crops"]), frames), augment=True)
    (trial,) = trials(loader, step.settings.model_copy(update={"search": search}), step.name)
    bundle.write_description(step, config, model.encoder.backbone, f"model/{TUNED}")
    for fold, network in enumerate(trial.models):
        bundle.write_fold(step, fold, network, f"model/{TUNED}")
    return trial.unseen(scores=True)
