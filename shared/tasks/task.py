"""What a kind of task is: its keys, samples, network, loss, predictions and report. Each is a module of `kinds`.

Recipes are read where torch and the plotting libraries are slow to import or absent, so a kind imports those lazily.
"""

__lazy_modules__ = [
    "embryoflow.shared.models",
    "embryoflow.shared.models.encoders",
    "embryoflow.shared.models.heads",
    "embryoflow.shared.training.augment",
    "embryoflow.shared.training.features",
    "torch",
]

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator
from torch import Tensor, nn

from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.linear.calibration import Calibration, Family
from embryoflow.shared.models import encoders
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.models.weights import AGE, Model
from embryoflow.shared.settings import Cropping, Rule, Search, Settings, as_list
from embryoflow.shared.tasks.frames import Timing
from embryoflow.shared.tasks.study import Funnel, Study
from embryoflow.shared.training.augment import flip_rotate_zoom_shift
from embryoflow.shared.training.features import on_device


class Task(Settings):
    """The keys of a [tasks.NAME] table. A kind writes the abstract methods, and overrides what differs."""

    kind: str
    bands: dict[str, tuple[float, float]] = {}
    band_column: str | None = None
    external: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()  # cohorts that it is only tested on

    reporting: ClassVar[Reporting]
    family: ClassVar[Family | None] = None  # of its calibration. Without one, `auto` is an ordinary network
    names_its_answer: ClassVar[bool] = False  # `score` gives a class by its name, and each class's probability
    loss_keys: ClassVar[tuple[str, ...]] = ()  # of [finetune], that only this kind's loss reads
    has_target: ClassVar[bool] = True  # each sample has a number in `target`
    target_has_ranges: ClassVar[bool] = False  # `bands` can divide the target itself
    per_frame: ClassVar[bool] = False  # every frame is a sample, and not every embryo
    whole_network: ClassVar[bool] = False  # `build` takes the network uncut, trains all of it, and always augments
    fewest_validation_samples: ClassVar[int] = 1
    illustrated: ClassVar[int] = 0  # test samples that `illustrate` takes

    # The recipe

    @property
    def sheet_columns(self) -> list[str]:
        return [self.band_column] if self.band_column else []

    @property
    def label_columns(self) -> list[str]:
        """The sheet's columns that hold what is to be predicted."""
        return [column for column in self.sheet_columns if column != self.band_column]

    @property
    def question(self) -> str:
        """What it predicts and from what, for the report: a sentence without its full stop."""
        return f"A task of the kind {self.kind}"

    def suits(self, model: Model) -> bool:
        return model.backbone != AGE and model.view == "frames" and model.head == "linear"

    def rules(self, models: Sequence[Model]) -> list[Rule]:
        """Lists the keys that apply only beside others."""
        ranged = self.target_has_ranges or bool(self.band_column)
        return [
            ("band_column", bool(self.bands), "with `bands`"),
            ("bands", ranged, f"with `band_column`, since a {self.kind} target has no ranges"),
        ]

    def inferred_keys(self) -> dict[str, object]:
        """Returns what the other keys imply for those that a recipe's file leaves out."""
        return {}

    # Samples

    @property
    def timing(self) -> Timing | None:
        """The hours at which a sample's frames are taken. Without any, an embryo must be one still."""
        return None

    @property
    def selection(self) -> str:
        """A name for the frames that it takes. Tasks with the same one share a pass of a frozen trunk."""
        return "stills"

    @property
    def clip_length(self) -> int | None:
        return None

    @property
    def needs_age(self) -> bool:
        """Whether an embryo with no age is left out."""
        return False

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return ()

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names of the targets 0, 1..., where they are classes."""
        return ()

    @abstractmethod
    def samples(self, name: str, study: Study, funnel: Funnel) -> pd.DataFrame:
        """Returns rows of `study.central` with `frames` and `target`, and tells the funnel why embryos have none."""

    def with_pixel_targets(self, samples: pd.DataFrame, study: Study, cropping: Cropping) -> pd.DataFrame:
        """Adds the targets that must be cut as the frames were."""
        return samples

    # Training

    @property
    def default_batch(self) -> int:
        return 8 if self.clip_length else 32

    def samples_per_batch(self, batch: int) -> int:
        return batch

    def scaled_by(self, deviation: float) -> Self:
        """Returns the task as it is learned, given the standard deviation of its training targets."""
        return self

    def load_encoder(self, model: Model, start: Path | None) -> tuple[Architecture, Any]:
        return encoders.load(model, start)

    @abstractmethod
    def build(self, encoder: Encoder, mean_target: Tensor) -> nn.Module:
        """Returns a fold's model, which maps frozen features and covariates to an output."""

    def targets(self, samples: pd.DataFrame) -> Callable[[np.ndarray], Tensor]:
        """Returns a function from positions among the samples to their targets, on the device."""
        return on_device(samples["target"]).__getitem__

    def augment(self, images: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return flip_rotate_zoom_shift(images), target

    @abstractmethod
    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor: ...

    # Predictions

    @property
    def lower_is_better(self) -> bool:
        return False

    @property
    def has_saliency(self) -> bool:
        """Whether a model makes one number of one image, which Score-CAM can explain."""
        return self.has_target and not self.clip_length

    def explained(self, output: Tensor) -> Tensor:
        """Returns that number for a batch of outputs. It rises with the prediction."""
        return output[:, 0]

    @abstractmethod
    def decode(self, output: Tensor) -> Tensor:
        """Turns a batch of outputs into the clinic's units."""

    def reduce(self, decoded: Tensor, target: Tensor) -> Tensor:
        """Returns as much of a decoded batch as the predictions need."""
        return decoded

    def predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """Returns rows with a `prediction`, from what `reduce` gave for each sample."""
        return samples.assign(prediction=values)

    @property
    def calibrates_networks(self) -> bool:
        """Whether a network's outputs go through a calibration, as those of `auto` always do."""
        return False

    @property
    def outputs(self) -> int:
        """How many scores a sample has before calibration."""
        return len(self.class_names) if self.family == "unordered" else 1

    def scores(self, output: Tensor) -> Tensor:
        """Returns (batch, outputs) for the calibration."""
        return self.decode(output)[:, None] if self.family == "number" else output

    def calibrate(self, scores: np.ndarray, covariates: np.ndarray, target: np.ndarray) -> Calibration:
        assert self.family
        return Calibration.fit(self.family, len(self.class_names), scores, covariates, target)

    def calibrated_predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """Returns rows with a `prediction`, from the calibration's numbers or probabilities."""
        return samples.assign(prediction=values)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns each sample's class, for a kind that names its answer."""
        raise NotImplementedError

    def test_predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """Returns the rows that a run evaluates."""
        return self.predictions(samples, values)

    def illustrate(self, decoded: Tensor, images: Tensor, target: Tensor) -> tuple[str, bytes]:
        """Returns the name and content of a file for the report's `illustration`."""
        raise NotImplementedError
