"""finetune: one task and one model, over the grid and the folds."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from embryoflow.shared.settings import Blocks, OneOrMore, Optimizer, Schedule, Settings, Share
from embryoflow.shared.step import Component
from embryoflow.shared.task import Task
from embryoflow.shared.weights import AGE, Model, start_digest


class Search(Schedule):
    """How a task is trained. Lists are searched as a grid, by the mean validation loss over the folds."""

    rate: OneOrMore[PositiveFloat] = (1e-3,)
    batch: OneOrMore[PositiveInt] | None = None  # by default FEMI's for the kind of task
    optimizer: OneOrMore[Optimizer] = ("adamw",)
    blocks: OneOrMore[Blocks] = (1,)
    augment: bool = False
    smoothing: Share = 0.1
    margin: PositiveFloat = 1.0  # of the triplet loss
    saliency: NonNegativeInt = 0  # Score-CAM maps to draw


class FinetuneSettings(Settings):
    task_name: str
    model_name: str
    task: Task
    model: Model
    search: Search = Search()
    folds: int = 4

    @property
    def cuts(self) -> tuple[Blocks, ...]:
        whole = self.task.kind == "components" or self.model.backbone == AGE
        return ("all",) if whole else tuple(dict.fromkeys(self.search.blocks))

    @property
    def draws_saliency(self) -> bool:
        """Whether Score-CAM maps are asked for, and the model makes its answer from one image."""
        one_image = self.model.view == "frames" and self.model.backbone != AGE and not self.task.video
        return bool(self.search.saliency) and one_image and self.task.kind not in ("components", "witnessing")

    @property
    def stored_cuts(self) -> list[int]:
        """The cut points at which the trunk's output comes from embed."""
        same_every_epoch = self.model.view == "frames" and not self.search.augment
        return [blocks for blocks in self.cuts if blocks != "all" and same_every_epoch]


COMPONENT = Component(
    FinetuneSettings, image="torch", revision=2, outside=lambda settings, store: start_digest(settings.model)
)
