"""Every kind of task. To add one, import its class and put it in the union."""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from embryoflow.shared.errors import suggest
from embryoflow.shared.tasks.kinds.binary import BinaryTask
from embryoflow.shared.tasks.kinds.multiclass import MulticlassTask
from embryoflow.shared.tasks.kinds.ordinal import OrdinalTask
from embryoflow.shared.tasks.kinds.regression import RegressionTask
from embryoflow.shared.tasks.kinds.segmentation import SegmentationTask
from embryoflow.shared.tasks.kinds.stage import StageTask
from embryoflow.shared.tasks.kinds.witnessing import WitnessingTask
from embryoflow.shared.tasks.task import Task

# In the order in which `compare` tries them on predictions of no stated kind.
TaskUnion = SegmentationTask | WitnessingTask | BinaryTask | StageTask | RegressionTask | OrdinalTask | MulticlassTask

KINDS: dict[str, type[Task]] = {get_args(it.model_fields["kind"].annotation)[0]: it for it in get_args(TaskUnion)}
TASK_KEYS = {key for schema in KINDS.values() for key in schema.model_fields}


def parse_task(data: Any) -> Any:
    """Reads a task without the keys of other kinds, which format 1 stored. A recipe's file is refused for them."""
    if not isinstance(data, dict):
        return data
    if (kind := str(data.get("kind", ""))) not in KINDS:
        fault = f'There is no kind "{kind}".' if kind else "A task needs a `kind`."
        raise ValueError(f"{fault} {suggest(kind, KINDS)}")
    foreign = TASK_KEYS - KINDS[kind].model_fields.keys()
    return KINDS[kind].model_validate({key: value for key, value in data.items() if key not in foreign})


AnyTask = Annotated[TaskUnion, Field(discriminator="kind"), BeforeValidator(parse_task)]
