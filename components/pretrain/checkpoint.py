"""One file, replaced atomically, from which any number of ranks can go on."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from embryoflow.components.pretrain.parallelize import Ranks
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared.data.text import strip_prefix
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.step import Step
from embryoflow.shared.training.loop import Epoch

FILE = "checkpoint.safetensors"
GROUPS = ("weights", "optimizer_state", "best")


class Position(BaseModel):
    """The number of steps taken fixes the rate, the next frames and every random draw."""

    steps: int = 0
    loss_this_epoch: float = 0.0
    history: list[Epoch] = []


@dataclass
class Checkpoint:
    position: Position = field(default_factory=Position)
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer_state: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)

    def save(self, step: Step[PretrainSettings]) -> None:
        if not all(value.isfinite().all() for value in self.weights.values()):
            raise not_finite(self.position.steps)
        tensors = {f"{group}:{name}": value for group in GROUPS for name, value in getattr(self, group).items()}
        save_file(tensors, step.scratch / FILE, {"position": self.position.model_dump_json()})
        step.store.move_in(step.scratch / FILE, f"{step.checkpoints}/{FILE}")

    @classmethod
    def load(cls, step: Step[PretrainSettings], ranks: Ranks) -> "Checkpoint":
        """Loads the step's checkpoint, or returns an empty one if none has been saved."""
        copy, loaded = step.scratch / f"resumed-{FILE}", cls()

        def fetch() -> Path | None:
            with suppress(FileNotFoundError):
                return step.store.fetch(f"{step.checkpoints}/{FILE}", copy)
            return None

        if path := ranks.once_a_node(fetch):
            with suppress(FileNotFoundError), safe_open(path, "pt") as file:  # once, since another run may replace it
                position = Position.model_validate_json(file.metadata()["position"])
                tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
                loaded = cls(position, *(strip_prefix(f"{group}:", tensors) for group in GROUPS))
        ranks.total(0)  # until every rank has read the copy
        copy.unlink(missing_ok=True)
        return loaded


def not_finite(steps: int) -> EmbryoflowError:
    return EmbryoflowError(
        f"The loss or the weights were no longer finite by step {steps:,}. The last good checkpoint is kept. "
        "Lower `rate` or lengthen `warmup`."
    )
