"""The models that a run has made, whether by finetune or by rank and smooth."""

from collections.abc import Iterator
from typing import NamedTuple

from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.components.rank.spec import RankSettings
from embryoflow.components.smooth.spec import SmoothSettings
from embryoflow.pipelines.engine.runs import Run
from embryoflow.pipelines.graph import Link
from embryoflow.shared.models.weights import Model


class TrainedModel(NamedTuple):
    task: str
    name: str
    network: Model
    trainer: str  # the step that wrote its weights
    samples: Link
    smoother: str | None = None


def trained_models(run: Run) -> Iterator[TrainedModel]:
    for node in run.plan.nodes:
        if node.component == "finetune":
            tuned = node.settings_as(FinetuneSettings)
            yield TrainedModel(tuned.task_name, tuned.model_name, tuned.model, node.name, node.inputs["samples"])
        elif node.component == "smooth":
            smoothing, rank = node.settings_as(SmoothSettings), run.node(node.inputs["scores"].steps[0])
            names, network = (smoothing.task_name, smoothing.model_name), rank.settings_as(RankSettings).model
            yield TrainedModel(*names, network, rank.name, rank.inputs["outcomes"], node.name)
