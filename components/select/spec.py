"""select: the frames and targets of each task. It refuses a task that cannot be learned, before any training."""

from typing import Any, Self

from embryoflow.shared.settings import Cropping, Settings
from embryoflow.shared.step import Component
from embryoflow.shared.tasks.kinds import AnyTask
from embryoflow.shared.tasks.outcomes import Outcomes
from embryoflow.shared.tasks.scope import Scope


class SelectSettings(Settings):
    tasks: dict[str, AnyTask] = {}
    rounds: dict[str, Outcomes] = {}
    scopes: dict[str, Scope] = {}  # of the tasks and rounds that have one
    with_planes: tuple[str, ...] = ()  # tasks that some model sees in three planes
    folds: int = 4
    cropping: Cropping = Cropping()

    @classmethod
    def stored(cls, settings: dict[str, Any]) -> Self:
        """Reads those of a finished step, which in format 1 have keys that are now gone."""
        return cls.model_validate({key: value for key, value in settings.items() if key in cls.model_fields})


COMPONENT = Component(SelectSettings, revision=5, guards=True)
