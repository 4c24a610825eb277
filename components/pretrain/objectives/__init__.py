"""The pretraining objectives. Each is a module of its name, whose `OBJECTIVE` is a subclass of `Objective`."""

from importlib import import_module
from pathlib import Path

import torch

from embryoflow.components.pretrain.objectives.objective import Objective
from embryoflow.components.pretrain.spec import PretrainSettings


def build_objective(settings: PretrainSettings, start: Path | None) -> Objective:
    torch.manual_seed(settings.seed)
    return import_module(f"{__name__}.{settings.objective}").OBJECTIVE(settings, start)
