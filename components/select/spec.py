"""select: the frames and targets of each task. It refuses a task that cannot be learned, before any training."""

from embryoflow.shared.models.weights import find
from embryoflow.shared.patients.fingerprints import patients_seen
from embryoflow.shared.settings import Cropping, Settings
from embryoflow.shared.step import Component
from embryoflow.shared.storage.artifact import digest
from embryoflow.shared.storage.store import Store
from embryoflow.shared.tasks.outcomes import Outcomes
from embryoflow.shared.tasks.task import Task


class SelectSettings(Settings):
    tasks: dict[str, Task] = {}
    rounds: dict[str, Outcomes] = {}
    with_planes: tuple[str, ...] = ()  # tasks that some model sees in three planes
    folds: int = 4
    cropping: Cropping = Cropping()
    reused: tuple[str, ...] = ()  # weights from outside the run


def _outside(settings: SelectSettings, store: Store) -> str:
    return digest([patients_seen(find(name)) for name in settings.reused])


COMPONENT = Component(SelectSettings, revision=2, outside=_outside, guards=True)
