"""One head for each window of hours, on a backbone's maps or on its stored vectors."""

import copy
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.models.backbone import Backbone, Standardiser, to_channels_last
from embryoflow.shared.models.bundle import load_folds
from embryoflow.shared.models.encoders import Architecture
from embryoflow.shared.models.weights import DESCRIPTION
from embryoflow.shared.parallel import in_batches
from embryoflow.shared.storage.artifact import FORMAT, Record
from embryoflow.shared.training.devices import autocast, device


class RankerConfig(Record):
    format: int = FORMAT
    ranking: RankSettings
    architecture: Architecture


def head_count(settings: RankSettings) -> int:
    return math.ceil((settings.hours[1] - settings.hours[0]) / settings.window)


def head_of(hours: np.ndarray, settings: RankSettings) -> np.ndarray:
    """Returns each hour's head. The last hour belongs to the last head."""
    return np.minimum((hours - settings.hours[0]) // settings.window, head_count(settings) - 1).astype(int)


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

    def __init__(self, backbone: Backbone, settings: RankSettings) -> None:
        super().__init__()
        self.top, self.through, self.on_maps = copy.deepcopy(backbone.top), backbone.through, backbone.blocks != 0
        first = head(backbone.width, settings.width, self.on_maps)
        # Scores at different hours are compared and averaged, so all heads start as one function.
        self.heads = nn.ModuleList(copy.deepcopy(first) for _ in range(head_count(settings)))
        self.register_buffer("taught", torch.zeros(len(self.heads), dtype=torch.bool))
        self.standardiser = Standardiser(backbone.width)
        to_channels_last(self.to(device()))

    def forward(self, frozen: Tensor, heads: np.ndarray) -> Tensor:
        """Scores each frame by its own head alone. `heads` must be sorted."""
        features = self.through(self.top, frozen) if self.on_maps else self.standardiser(frozen[:, 0])
        used, counts = np.unique(heads, return_counts=True)
        with autocast("auto" if self.on_maps else "float32"):
            scores = [
                self.heads[own](chunk)
                for own, chunk in zip(used.tolist(), features.split(counts.tolist()), strict=True)
            ]
        return torch.cat(scores)[:, 0].float()

    @torch.no_grad()
    def score(self, frozen: Tensor, heads: np.ndarray) -> np.ndarray:
        return self(frozen, heads).where(self.taught[heads], torch.nan).cpu().numpy()


def score_frames(
    rankers: Sequence[Ranker], frozen: Callable[[np.ndarray], Tensor], heads: np.ndarray, rows: np.ndarray, batch: int
) -> np.ndarray:
    """Returns (rankers, rows) scores. The run and `score` both come through here."""
    scores = [np.empty((len(rankers), 0))]
    for chosen in in_batches(rows, batch):
        features = frozen(chosen)
        scores.append(np.stack([ranker.score(features, heads[chosen]) for ranker in rankers]))
    return np.concatenate(scores, axis=1)


def load_rankers(folder: Path) -> tuple[RankSettings, Backbone, list[Ranker]]:
    """Loads a finished round."""
    config = RankerConfig.model_validate_json((folder / DESCRIPTION).read_text())
    settings = config.ranking
    backbone = Backbone.load(folder, config.architecture, settings.model, settings.blocks)
    return settings, backbone, load_folds(folder, settings.folds, lambda: Ranker(backbone, settings))
