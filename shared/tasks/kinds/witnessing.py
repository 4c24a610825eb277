"""Whether an early and a late frame show the same embryo. A prediction is the cosine of their two vectors."""

__lazy_modules__ = [
    "embryoflow.shared.evaluation",
    "embryoflow.shared.models.heads",
    "embryoflow.shared.training.losses",
    "torch",
    "torch.linalg",
]

import json
from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.linalg import svd

from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Chart, Reporting, error_in_rank
from embryoflow.shared.models.heads import EmbeddingModel, Encoder
from embryoflow.shared.settings import Search
from embryoflow.shared.tasks.frames import Timing, embryo_samples
from embryoflow.shared.tasks.labels import is_binary
from embryoflow.shared.tasks.study import Funnel, Study
from embryoflow.shared.tasks.task import Task
from embryoflow.shared.training.losses import semi_hard_triplet

ANY_DISH, SAME_DISH = "any dish", "same dish"


def _partners(pools: pd.DataFrame) -> np.ndarray:
    """Gives each row the position of an equal one, the same for every model, or its own if it is alone."""
    partners = np.arange(len(pools))
    for members in pools.groupby(list(pools)).indices.values():
        ring = np.random.default_rng(0).permutation(members)
        partners[ring] = np.roll(ring, 1)
    return partners


def _similarity(early: np.ndarray, late: np.ndarray) -> np.ndarray:
    return (early * late).sum(axis=1)


def _same_dish(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    yield SAME_DISH, rows[rows["group"] == SAME_DISH]


def _illustration(model: str, points: bytes) -> Chart:
    caption = f"{model}: a line joins a test embryo's early (open) and late frame."
    return Chart(caption, figures.principal_plane(np.array(json.loads(points))), name=f"pairs-{model}")


class WitnessingTask(Task):
    kind: Literal["witnessing"]
    pair: tuple[NonNegativeFloat, NonNegativeFloat] = (96, 112)
    tolerance: NonNegativeFloat = 2.0

    loss_keys = ("margin",)
    has_target = False
    fewest_validation_samples = 2
    illustrated = 20
    reporting = Reporting(
        metrics_named("f1", "auroc"),
        baselines={"matching every pair": lambda samples, known: samples.assign(prediction=1.0)},
        threshold="f1",
        unit="pairs of frames",
        illustration=_illustration,
        error=error_in_rank,
        headline_rows=lambda rows: rows[rows["target"].notna() & (rows["group"] != SAME_DISH)],
        subgroups=_same_dish,
        accepts=is_binary,
        recognises=lambda rows: is_binary(rows) and rows["group"].isin([ANY_DISH, SAME_DISH]).any(),
    )

    @property
    def question(self) -> str:
        return "Tells whether frames at {:g} and {:g} h show the same embryo (positive)".format(*self.pair)

    @property
    def timing(self) -> Timing:
        return Timing(np.array(self.pair, float), self.tolerance)

    @property
    def selection(self) -> str:
        return "{:.0f}and{:.0f}h".format(*self.pair)

    @property
    def default_batch(self) -> int:
        return 144

    def samples_per_batch(self, batch: int) -> int:
        return max(2, batch // 2)  # `batch` counts frames

    def samples(self, name: str, study: Study, funnel: Funnel) -> pd.DataFrame:
        return embryo_samples(self.timing, study.central, funnel, name).assign(target=np.nan)

    def build(self, encoder: Encoder, mean_target: Tensor) -> nn.Module:
        assert encoder.backbone
        return EmbeddingModel(encoder.backbone)

    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor:
        return semi_hard_triplet(output, search.margin)

    def decode(self, output: Tensor) -> Tensor:
        return output

    def predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        return samples.assign(prediction=_similarity(values[:, 0], values[:, 1]))

    def test_predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """Returns two balanced sets of pairs: each embryo's early frame with its own late one, and with another's.

        The other is of the same cohort, since a different incubator gives a pair away.
        """
        own, found = np.arange(len(samples)), []
        for group, alike in ((ANY_DISH, ["part", "cohort"]), (SAME_DISH, ["part", "cohort", "dish"])):
            partners = _partners(samples[alike])
            for target, whose, late in ((1.0, "same", own), (0.0, "other", partners)):
                pairs = samples.assign(target=target, group=group, sample=f"{group}: {whose} embryo")
                found.append(pairs.assign(prediction=_similarity(values[:, 0], values[late, 1]))[partners != own])
        return pd.concat(found)

    def illustrate(self, decoded: Tensor, images: Tensor, target: Tensor) -> tuple[str, bytes]:
        """Returns the vectors in their principal plane, as (embryos, 2 frames, 2 components)."""
        vectors = decoded.flatten(0, 1).cpu()
        centred = vectors - vectors.mean(dim=0)
        points = centred @ svd(centred, full_matrices=False).Vh[:2].T
        return "picture.json", json.dumps(points.view(-1, 2, 2).tolist()).encode()
