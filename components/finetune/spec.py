"""finetune: one task and one model, over the grid and the folds."""

from embryoflow.shared.models.weights import AGE, Model
from embryoflow.shared.settings import Blocks, Search, Settings
from embryoflow.shared.step import Component
from embryoflow.shared.tasks.kinds import AnyTask


class FinetuneSettings(Settings):
    task_name: str
    model_name: str
    task: AnyTask
    model: Model
    search: Search = Search()
    folds: int = 4

    @property
    def cuts(self) -> tuple[Blocks, ...]:
        whole = self.task.whole_network or self.model.backbone == AGE
        return ("all",) if whole else tuple(dict.fromkeys(self.search.blocks))

    @property
    def draws_saliency(self) -> bool:
        """Whether Score-CAM maps are asked for, and the model makes its answer from one image."""
        one_image = self.model.view == "frames" and self.model.backbone != AGE
        return bool(self.search.saliency) and one_image and self.task.has_saliency

    @property
    def stored_cuts(self) -> list[int]:
        """The cut points at which the trunk's output comes from embed."""
        same_every_epoch = self.model.view == "frames" and not self.search.augment
        return [blocks for blocks in self.cuts if blocks != "all" and same_every_epoch]


COMPONENT = Component(FinetuneSettings, image="torch", revision=4)
