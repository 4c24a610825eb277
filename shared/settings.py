"""Validated, frozen settings, and those that several components have in common."""

from collections.abc import Collection, Iterable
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

GPUS_GIVEN = "EMBRYOFLOW_GPUS_GIVEN"  # set in a container that was given a GPU, which must then be used


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else (value,)


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_]*$", max_length=40)]
Alpha = Annotated[float, Field(gt=0, le=1)]  # a moving average's weight for a new frame
Share = Annotated[float, Field(ge=0, le=1)]
OneOrMore = Annotated[
    tuple[Item, ...],
    BeforeValidator(as_list),
    Field(min_length=1),
]
Optimizer = Literal["adamw", "adam"]
Blocks = NonNegativeInt | Literal["all"]


# Keys, whether they apply to the table at hand, and the words that follow "It applies only".
Rule = tuple[str, bool, str]

# What other libraries call our keys, and where ours stands.
TRAINING, MODEL = "[finetune], a task, rounds or a pretraining", "[models.NAME]"
SYNONYMS = {
    **dict.fromkeys(("lr", "learning_rate"), ("rate", TRAINING)),
    **dict.fromkeys(("batch_size", "batchsize"), ("batch", TRAINING)),
    **dict.fromkeys(("num_epochs", "max_epochs"), ("epochs", TRAINING)),
    **dict.fromkeys(("tta", "test_time_augmentation"), ("turns", MODEL)),
    **dict.fromkeys(("img_size", "image_size"), ("size", MODEL)),
    "trainable_blocks": ("blocks", MODEL),
    "lr_schedule": ("decay", "[finetune], a task or rounds"),
    "lr_patience": ("plateau", "[finetune], a task or rounds"),
    "label_smoothing": ("smoothing", "[finetune] or a binary task"),
    "num_frames": ("length", "a task with `video`"),
    "warmup_epochs": ("warmup", "[pretrain.NAME]"),
    "sampler": ("batches", "[rounds.NAME]"),
    "exclude_patients": ("leave_out", "a source"),
    "micro_batch_size": ("device_batch", "a site's [resources]"),
}


def _hint(key: str, known: Collection[str]) -> str:
    if key.lower() not in SYNONYMS:
        return suggest(key, known)
    ours, table = SYNONYMS[key.lower()]
    return f'Our key for it is "{ours}".' if ours in known else f'Our key for it is "{ours}", in {table}.'


def refuse_unknown_keys(keys: Iterable[str], known: Collection[str]) -> None:
    if unknown := [key for key in keys if key not in known]:
        raise ValueError(" ".join(f'Unknown key "{key}". {_hint(key, known)}' for key in unknown))


class Settings(BaseModel):
    """A table of a recipe or a site. An unknown key is an error that suggests the nearest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _has_only_known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            refuse_unknown_keys(data, cls.model_fields)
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
