"""The loss that Erlich et al. use for pixels, frames and pairs."""

from torch import Tensor
from torch.nn import functional as F


def soft_hinge(score: Tensor, label: Tensor, margin: float = 1.0, gamma: float = 1.0) -> Tensor:
    """Smooth upper bound on the 0-1 loss, elementwise, for labels of +1 or -1 (Erlich et al., eq. 1)."""
    return F.softplus(gamma * (margin - label * score))
