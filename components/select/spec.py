"""select: the frames and targets of each task. It refuses a task that cannot be learned, before any training."""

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


COMPONENT = Component(SelectSettings, revision=5, guards=True)
