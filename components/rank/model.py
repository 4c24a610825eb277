"""One head for each window of hours, on a backbone's maps or on its stored vectors."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.components.rank.hourly import HourlyComponents, window_count, window_of
from embryoflow.components.rank.ridge import WindowRidge
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.models.backbone import Backbone, to_channels_last
from embryoflow.shared.models.bundle import load_folds
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.weights import DESCRIPTION
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.storage.artifact import FORMAT, Record
from embryoflow.shared.training.devices import autocast, device


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1))

    def forward(self, maps: Tensor) -> Tensor:
        return F.relu(maps + super().forward(maps))


def head(inputs: int, width: int, on_maps: bool) -> nn.Sequential:
    """Builds the paper's head: a convolution, two residual blocks, two dense layers; on vectors, only the last."""
    layers: list[nn.Module] = []
    if on_maps:
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(), Residual(width), Residual(width)]
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(width if on_maps else inputs, width), nn.ReLU(), nn.Linear(width, 1))


class Ranker(nn.Module):
    """Scores frozen features. A head that no training frame has reached answers NaN."""

    taught: Tensor  # which heads have been trained; stored models use this name

    def __init__(self, backbone: Backbone, settings: RankSettings, components: int = 0) -> None:
        super().__init__()
        self.top, self.through, self.on_maps = copy.deepcopy(backbone.top), backbone.through, backbone.blocks != 0
        self.head_of = partial(window_of, span=settings.hours, window=settings.window)
        first = head(backbone.width if self.on_maps else components, settings.width, self.on_maps)
        if not self.on_maps:  # few labels would never unlearn a random start
            nn.init.zeros_(first.get_parameter("2.weight"))
        # Scores at different hours are compared and averaged, so all heads start as one function.
        self.heads = nn.ModuleList(copy.deepcopy(first) for _ in range(window_count(settings.hours, settings.window)))
        self.register_buffer("taught", torch.zeros(len(self.heads), dtype=torch.bool))
        if not self.on_maps:
            self.components = HourlyComponents(settings.hours, backbone.width, components)
        self.register_load_state_dict_pre_hook(_from_format_1)
        to_channels_last(self.to(device()))

    def forward(self, frozen: Tensor, hours: np.ndarray) -> Tensor:
        """Scores each frame by its own head alone. `hours` must be sorted."""
        features = self.through(self.top, frozen) if self.on_maps else self.components(frozen[:, 0], hours)
        used, counts = np.unique(self.head_of(hours), return_counts=True)
        with autocast("auto" if self.on_maps else "float32"):
            scores = [
                self.heads[own](chunk)
                for own, chunk in zip(used.tolist(), features.split(counts.tolist()), strict=True)
            ]
        return torch.cat(scores)[:, 0].float()

    @torch.no_grad()
    def score(self, frozen: Tensor, hours: np.ndarray) -> np.ndarray:
        return self(frozen, hours).where(self.taught[self.head_of(hours)], torch.nan).cpu().numpy()

    def over_films(self, frames: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        """A frame's score owes nothing to the frames before it."""
        return scores


def _from_format_1(ranker: Ranker, state: dict[str, Tensor], *_: object) -> None:
    """Format 1 standardised each feature, alike at every hour."""
    centre, spread = state.pop("standardiser.centre", None), state.pop("standardiser.spread", None)
    if centre is not None and spread is not None and not ranker.on_maps:
        state["components.centre"] = centre.expand_as(ranker.components.centre)
        state["components.projection"] = spread.reciprocal().diag()


type FrameScorer = Ranker | WindowRidge


class RankerConfig(Record):
    format: int = FORMAT
    ranking: RankSettings
    architecture: Architecture
    components: int | None = None  # that a model on stored vectors reads; by default one for each feature

    def build(self, backbone: Backbone) -> FrameScorer:
        components = self.components or backbone.width
        if self.ranking.convex:
            return WindowRidge(self.ranking.hours, backbone.width, components)
        return Ranker(backbone, self.ranking, components)


def score_frames(
    model: FrameScorer, frozen: Callable[[np.ndarray], Tensor], hours: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Scores rows of stored features, in batches."""
    batch = 64 if isinstance(model, Ranker) and model.on_maps else 8192
    return np.concatenate([model.score(frozen(chosen), hours[chosen]) for chosen in in_batches(rows, batch)])


def load_rankers(folder: Path) -> tuple[RankSettings, Backbone, list[FrameScorer]]:
    """Loads a finished round, or the ridge."""
    config = RankerConfig.model_validate_json((folder / DESCRIPTION).read_text())
    settings = config.ranking
    backbone = Backbone.load(folder, config.architecture, settings.model, settings.blocks)
    return settings, backbone, load_folds(folder, settings.folds, lambda: config.build(backbone))
