"""Validated, frozen settings, and those that several components have in common."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from embryoflow.shared.errors import suggest

Item = TypeVar("Item")

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_]*$", max_length=40)]
Share = Annotated[float, Field(ge=0, le=1)]
OneOrMore = Annotated[
    tuple[Item, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,)),
    Field(min_length=1),
]
Optimizer = Literal["adamw", "adam"]
Blocks = NonNegativeInt | Literal["all"]


class Settings(BaseModel):
    """A table of a recipe or a site. An unknown key is an error that suggests the nearest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        unknown = [key for key in data if key not in cls.model_fields] if isinstance(data, dict) else []
        if unknown:
            raise ValueError(" ".join(f'Unknown key "{key}". {suggest(key, cls.model_fields)}' for key in unknown))
        return data


class Schedule(Settings):
    """How long to train, and when to slow down."""

    epochs: PositiveInt = 100
    patience: PositiveInt = 10
    plateau: PositiveInt = 5
    decay: Literal["plateau", "cosine"] = "plateau"
    weight_decay: NonNegativeFloat = 0.004
    seed: NonNegativeInt = 0


class Training(Schedule):
    """One run of the supervised training loop."""

    rate: PositiveFloat = 1e-3
    batch: PositiveInt = 32
    optimizer: Optimizer = "adamw"


class Resources(Settings):
    """How a site spreads the work. Only `precision` changes what a step computes, and enters a key."""

    shards: PositiveInt = 1
    nodes: PositiveInt = 1
    processes: PositiveInt = 1
    sharding: Literal["ddp", "fsdp"] = "ddp"
    device_batch: PositiveInt = 256
    checkpoint_minutes: PositiveFloat = 15
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class Cropping(Settings):
    size: Annotated[int, Field(ge=16, le=1024)] = 224
    margin: Share = 0.05  # of the box's longer side, at each edge
    stretch: bool = False
    quality: Annotated[int, Field(ge=50, le=100)] = 95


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
