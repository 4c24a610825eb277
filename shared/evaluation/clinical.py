"""What TRIPOD+AI asks of a model of a yes or a no: its figures at a threshold, its calibration and its net benefit."""

from collections.abc import Callable

import numpy as np

from embryoflow.shared.evaluation import support
from embryoflow.shared.evaluation.metrics import SHARE, Metric
from embryoflow.shared.evaluation.weighted import Rows, mean, total

CERTAIN = 1e-6  # a probability is kept this far from 0 and 1, so that its logit is finite
NEWTON_STEPS = 50
NO_PROBABILITIES = "the predictions are not probabilities"


def _called(rows: Rows) -> np.ndarray:
    return rows.prediction >= rows.threshold


def _share_right(title: str, among: Callable[[Rows], np.ndarray], sort: str, meaning: str) -> Metric:
    def compute(rows: Rows, weights: np.ndarray) -> np.ndarray:
        share = mean(_called(rows) == rows.target, rows, weights, among(rows))
        return np.where(np.isnan(rows.threshold), np.nan, share)

    return Metric(
        compute,
        title,
        f"no threshold from validation, or no {sort}",
        span=SHARE,
        support=lambda rows: support.share_of(rows, among(rows), sort),
        meaning=meaning,
    )


def are_probabilities(predictions: np.ndarray) -> bool:
    return bool(((predictions >= 0) & (predictions <= 1)).all())


def brier(rows: Rows, weights: np.ndarray) -> np.ndarray:
    score = mean((rows.prediction - rows.target) ** 2, rows, weights)
    return np.where(are_probabilities(rows.prediction), score, np.nan)


def _logits(rows: Rows) -> np.ndarray:
    probability = rows.prediction.clip(CERTAIN, 1 - CERTAIN)
    return np.log(probability / (1 - probability))


def _last_coefficient(design: np.ndarray, offset: np.ndarray | float, rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Fits a logistic regression to all rows, and takes one Newton step from there for each weighting.

    The steps' variance is the sandwich estimate, clustered by patient. With few events that can be far too small,
    so they are lengthened where the regression's own variance is larger.
    """
    coefficients = np.zeros(design.shape[1])
    for _ in range(NEWTON_STEPS if are_probabilities(rows.prediction) and np.ptp(rows.target) else 0):
        fitted = (1 + np.tanh((offset + design @ coefficients) / 2)) / 2
        information = design.T * fitted * (1 - fitted) @ design
        if np.linalg.matrix_rank(information, tol=1e-8) < len(coefficients):
            break
        influence = np.linalg.solve(information, design.T * (rows.target - fitted))
        step = influence.sum(axis=1)
        if np.abs(step).max() < 1e-8:
            shortfall = np.linalg.inv(information)[-1, -1] / (influence[-1] ** 2).sum()
            return coefficients[-1] + np.sqrt(max(shortfall, 1)) * total(influence[-1], rows, weights)
        coefficients += step / max(1, np.abs(design @ step).std(), abs(step[0]))  # whole steps can overshoot
    return np.full(weights.shape[1], np.nan)


def calibration_slope(rows: Rows, weights: np.ndarray) -> np.ndarray:
    logits = _logits(rows)
    spread = logits.std() if logits.std() > 1e-9 else np.inf
    design = np.column_stack([np.ones(len(logits)), (logits - logits.mean()) / spread])
    return _last_coefficient(design, 0, rows, weights) / spread


def calibration_intercept(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Returns the calibration in the large: the intercept with the slope held at 1."""
    return _last_coefficient(np.ones((len(rows.target), 1)), _logits(rows), rows, weights)


def net_benefit(target: np.ndarray, probability: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Returns for each threshold the true positives less the false ones at its odds, as a share of all samples."""
    true, false = ((probability[target == it, None] >= thresholds).sum(axis=0) for it in (1, 0))
    return (true - false * thresholds / (1 - thresholds)) / len(target)


AT_THRESHOLD = {
    "sensitivity": _share_right(
        "sensitivity",
        lambda rows: rows.target == 1,
        "patients with a positive",
        "The share of positives that the model calls positive.",
    ),
    "specificity": _share_right(
        "specificity",
        lambda rows: rows.target == 0,
        "patients with a negative",
        "The share of negatives that the model calls negative.",
    ),
    "ppv": _share_right(
        "positive predictive value",
        _called,
        "patients called positive",
        "The share of those called positive that are so. It changes with the share of positives.",
    ),
    "npv": _share_right(
        "negative predictive value",
        lambda rows: ~_called(rows),
        "patients called negative",
        "The share of those called negative that are so.",
    ),
}
CALIBRATION = {
    "brier": Metric(
        brier,
        "Brier score",
        NO_PROBABILITIES,
        higher_is_better=False,
        span=SHARE,
        support=support.squared_errors,
        meaning="The mean squared error of the probabilities. Lower is better.",
    ),
    "calibration_slope": Metric(
        calibration_slope,
        "calibration slope",
        f"{NO_PROBABILITIES}, do not vary, or part the classes entirely",
        support=lambda rows: support.rarer_class(rows)._replace(needed=2 * support.FEWEST),
        meaning="1 is right. Below 1, the probabilities are too extreme, and above 1 too timid.",
    ),
    "calibration_intercept": Metric(
        calibration_intercept,
        "calibration intercept",
        f"{NO_PROBABILITIES}, or one class only",
        support=support.rarer_class,
        meaning="0 is right. Below 0, the probabilities are too high on the whole, and above 0 too low.",
    ),
}
