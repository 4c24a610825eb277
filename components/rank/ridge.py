"""The convex model: a ridge regression of the KID labels on a film's mean vector in each of three windows."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from embryoflow.components.rank.hourly import HourlyComponents
from embryoflow.shared.training.devices import device

WINDOWS = 3


def ridge(rows: Tensor, target: Tensor, weakest: float = 0.01) -> Tensor:
    """Returns the weights, averaged over penalties by their marginal likelihood.

    With few labels that is steadier than one penalty chosen by cross-validation, and it spends no validation patient.
    They span two decades, in rows' mean squared lengths. Above 1 they leave little but the first components.
    """
    rows, target = (it.double() - it.double().mean(dim=0) for it in (rows, target))
    left, singular, right = torch.linalg.svd(rows, full_matrices=False)
    relative = weakest * torch.logspace(0, 2, 9, device=rows.device)
    penalties = relative[:, None] * rows.square().sum(dim=1).mean().clamp(min=1e-12)
    projected, variances = left.T @ target, singular.square() + penalties
    unexplained = target.square().sum() - (projected.square() * singular.square() / variances).sum(dim=1)
    evidence = -(len(rows) - 1) * unexplained.clamp(min=1e-12).log() - (variances / penalties).log().sum(dim=1)
    return ((evidence / 2).softmax(dim=0) @ (projected * singular / variances) @ right).float()


class WindowRidge(nn.Module):
    """Has a regression for each number of windows seen so far, so that a score on day 3 uses nothing later."""

    weight: Tensor  # by window, component and regression

    def __init__(self, span: tuple[float, float], width: int, components: int) -> None:
        super().__init__()
        self.span, self.components = span, HourlyComponents(span, width, components)
        self.register_buffer("weight", torch.zeros(WINDOWS, components, WINDOWS))
        self.to(device())

    def windows(self, hours: np.ndarray) -> np.ndarray:
        return np.digitize(hours, np.linspace(*self.span, WINDOWS + 1)[1:-1], right=True)

    def fit(self, means: Tensor, target: Tensor) -> None:
        """`means` is (embryos, windows, components), with zeros for a window that was not filmed."""
        for seen in range(1, WINDOWS + 1):
            self.weight[:seen, :, seen - 1] = ridge(means[:, :seen].flatten(1), target).unflatten(0, (seen, -1))

    @torch.no_grad()
    def score(self, frozen: Tensor, hours: np.ndarray) -> np.ndarray:
        """Returns each frame's part in each regression."""
        parts = torch.einsum("fc,wcr->fwr", self.components(frozen[:, 0], hours), self.weight)
        return parts.cpu().numpy()[np.arange(len(hours)), self.windows(hours)]

    def over_films(self, frames: pd.DataFrame, parts: np.ndarray) -> np.ndarray:
        """Returns at each frame the score of its film so far, or NaN if no training film had begun by then."""
        order = np.argsort(frames["hours"].to_numpy(), kind="stable")
        embryo, hours = pd.factorize(frames["embryo"])[0][order], frames["hours"].to_numpy()[order]
        window = self.windows(hours)
        within = pd.DataFrame(parts[order], dtype=float).groupby([embryo, window])
        so_far = within.cumsum().to_numpy() / (within.cumcount().to_numpy()[:, None] + 1)
        whole = np.zeros((embryo.max() + 1, WINDOWS, WINDOWS))
        whole[embryo, window] = within.transform("mean")
        earlier = whole.cumsum(axis=1) - whole
        scores = pd.Series(so_far[np.arange(len(order)), window] + earlier[embryo, window, window])
        scores = scores.groupby([embryo, hours]).transform("last")  # frames of one hour have no order
        trained = self.weight.flatten(0, 1).any(dim=0).cpu().numpy()
        return scores.where(trained[window]).to_numpy()[np.argsort(order)]
