"""What a round learns from: KID labels in the first, a teacher's scores in the later ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.components.rank import pairs
from embryoflow.components.rank.spec import RankSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.patients.parts import may_learn_from, trains
from embryoflow.shared.tasks.outcomes import KIDN, KIDP
from embryoflow.shared.training.devices import device
from embryoflow.shared.training.loop import shuffled_batches
from embryoflow.shared.training.losses import soft_hinge


@dataclass(frozen=True)
class PseudoLabels:
    """`embryos` has a row for each that the round may use. Methods take positions in it, one for each frame."""

    embryos: pd.DataFrame
    settings: RankSettings
    theta: float | None = None  # None where each frame has a label of its own, `target`
    bce: bool = False

    def _column(self, name: str, owners: np.ndarray) -> np.ndarray:
        return self.embryos[name].to_numpy()[owners]

    def draw(self, owners: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
        if self.theta is None or self.settings.batches == "random":
            return shuffled_batches(np.arange(len(owners)), self.settings.batch, random)
        return pairs.batches_by_age(self._column("age", owners), self.settings.batch, self.settings.age_gap, random)

    def of_batch(self, owners: np.ndarray) -> tuple[np.ndarray, int]:
        """Returns the batch's labels, and how many terms they put into the loss."""
        if self.theta is None:
            return self._column("target", owners), len(owners)
        teacher, target, age = (self._column(name, owners) for name in ("score", "target", "age"))
        won = pairs.wins(teacher, target == 1, age, self.theta, self.settings.age_gap)
        return won, int(won.sum())

    def loss(self, score: Tensor, labels: np.ndarray) -> Tensor:
        label = torch.from_numpy(labels.astype(np.float32)).to(device(), non_blocking=True)
        if self.theta is not None:
            return pairs.pair_loss(score, label)
        return F.binary_cross_entropy_with_logits(score, label) if self.bce else soft_hinge(score, 2 * label - 1).mean()


def outcome_labels(outcomes: pd.DataFrame, settings: RankSettings) -> PseudoLabels:
    return PseudoLabels(outcomes[may_learn_from(outcomes["part"]) & outcomes["target"].notna()], settings)


def teacher_labels(
    outcomes: pd.DataFrame, teacher: pd.DataFrame, theta: float, fold: int, settings: RankSettings
) -> PseudoLabels:
    if not theta > 0:
        raise EmbryoflowError(
            f"The teacher of fold {fold} does not separate KIDp from KIDn on its training patients (theta is "
            f"{theta:.3g}), so it has nothing to teach. Train the round before it longer, or on more transfers."
        )
    embryos = outcomes[may_learn_from(outcomes["part"])].merge(
        teacher.loc[teacher["fold"] == fold, ["embryo", "score"]]
    )
    if settings.loss == "pairs":
        return PseudoLabels(embryos.dropna(subset="age"), settings, theta)
    means = embryos[trains(fold, embryos["part"])].groupby("group")["score"].mean()
    positive = (embryos["score"] > (means[KIDP] + means[KIDN]) / 2) | (embryos["group"] == KIDP)
    return PseudoLabels(embryos.assign(target=positive.astype(float)), settings, bce=True)
