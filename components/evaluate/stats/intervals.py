"""Intervals and tests that hold with few patients, from a bootstrap's standard errors.

The bootstrap's own percentiles are too narrow with few events, and have no width at a perfect score.
"""

from dataclasses import dataclass
from functools import cached_property
from math import exp, sqrt
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from embryoflow.shared.evaluation.support import Support

LEVEL = 0.05
PRIOR_PATIENTS = 10  # the weight of the variance by chance, beside the bootstrap's
ROUNDING = 1e-6  # of float32 sums
FARTHEST = 40  # standard errors


def _wilson(share: float, variance_ratio: float, z: float) -> float:
    """Returns Wilson's upper bound, or with a negative z the lower. The ratio is one over the trials."""
    share, pull = min(max(share, 0), 1), z * z * variance_ratio
    return (share + pull / 2 + z * sqrt(variance_ratio * (share * (1 - share) + pull / 4))) / (1 + pull)


@dataclass(frozen=True)
class Estimate:
    value: float
    resampled: np.ndarray
    folds: np.ndarray  # each fold model's own value
    patients: int
    support: Support
    span: tuple[float, float]

    @cached_property
    def withheld(self) -> str:
        """Why it has no interval, if so."""
        if self.support.patients < self.support.needed:
            return f"an interval needs {self.support.needed} {self.support.sort}, and there are {self.support.patients}"
        return (
            "" if np.isfinite(self.resampled).sum() > len(self.resampled) / 2 else "most resamples leave it undefined"
        )

    @property
    def freedom(self) -> float:
        """About Welch's degrees of freedom: those of the scarce patients where they are rare, and else those of all."""
        scarce = self.support.patients
        return min(self.patients - 1, (scarce - 1) * (self.patients / max(self.patients - scarce, 1)) ** 2)

    @cached_property
    def error(self) -> float:
        error = np.nanstd(self.resampled, dtype=float) * sqrt(1 + 1 / self.freedom)
        return float(error) if error > ROUNDING else 0

    def _variance_ratio(self, share: float, error: float) -> float:
        """Returns one over the effective number of trials, as Korn and Graubard find it for clustered shares.

        A variance from few patients may be small by luck, so it is drawn up towards that of independent trials.
        """
        if share * (1 - share) < ROUNDING:
            return 1 / self.support.patients
        ratio, weight = error**2 / (share * (1 - share)), PRIOR_PATIENTS / (PRIOR_PATIENTS + self.support.patients)
        return (
            max(ratio, ratio + weight * (1 / self.support.trials - ratio)) if self.support.trials and error else ratio
        )

    def margin(self, z: float) -> float:
        """Returns the distance to the bound at z standard errors, which is below the value if z is negative."""
        least, most = self.span
        if np.isfinite(most):
            share, error = (self.value - least) / (most - least), self.error / (most - least)
            step = np.sign(z) * self.support.step / 2
            return abs(_wilson(share + step, self._variance_ratio(share, error), z) - share) * (most - least)
        if least == 0 and self.value > 0:
            return abs(exp(min(z * self.error / self.value, FARTHEST)) - 1) * self.value
        return abs(z) * self.error

    def interval(self) -> tuple[float, float]:
        if self.withheld or np.isnan(self.value):
            return np.nan, np.nan
        z = special.stdtrit(self.freedom, 1 - LEVEL / 2)
        return self.value - self.margin(-z), self.value + self.margin(z)


class Difference(NamedTuple):
    difference: float
    low: float = np.nan
    high: float = np.nan
    p_bootstrap: float = np.nan


def _correlation(first: Estimate, second: Estimate) -> float:
    both = np.isfinite(first.resampled + second.resampled)
    return np.corrcoef(first.resampled[both], second.resampled[both])[0, 1] if first.error and second.error else 0


def difference(first: Estimate, second: Estimate) -> Difference:
    """Combines two intervals of the same resamples, by Zou and Donner's method. p is the level at which it meets 0."""
    gap = first.value - second.value
    if first.withheld or second.withheld or np.isnan(gap):
        return Difference(gap)
    freedom = min(first.freedom, second.freedom)
    correlation = _correlation(first, second) * freedom / (freedom + 1)  # a few patients may agree by luck

    def margin(z: float) -> float:
        own, other = first.margin(z), second.margin(-z)
        return sqrt(max(own**2 + other**2 - 2 * correlation * own * other, 0))

    def clearance(z: float) -> float:
        return abs(gap) - ROUNDING - margin(-np.sign(gap) * z)

    if clearance(ROUNDING) <= 0:
        distance = 0.0
    else:
        distance = FARTHEST if clearance(FARTHEST) > 0 else optimize.brentq(clearance, ROUNDING, FARTHEST, xtol=1e-6)
    z = special.stdtrit(freedom, 1 - LEVEL / 2)
    return Difference(gap, gap - margin(-z), gap + margin(z), 2 * special.stdtr(freedom, -distance))
