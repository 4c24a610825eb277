"""The last layer of a model: from its scores and the covariates to probabilities, or to a number in the label's units.

It is a small convex model, fitted to the scores that validation patients got from folds that never trained on them.
With no scores, it is the baseline of the covariates alone.
"""

__lazy_modules__ = ["scipy.optimize", "scipy.special"]

from typing import Literal, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from embryoflow.shared.storage.artifact import Record

# Log-cosh regression; proportional odds, which for two classes is logistic regression; and softmax regression.
Family = Literal["number", "ordered", "unordered"]

SCORE_PRIOR, COVARIATE_PRIOR = 10.0, 1.0  # the SD of a weight on a standardised input
LEAST_SLOPE = 1e-3  # above 0, so that calibration never reverses or erases a model's order
MOST_ROWS = 200_000  # that so few weights can use
UNSEEN = 0.1  # imagined average embryos of each class, so that a class which no one has keeps a probability
SHARPNESS = 4.0  # of log-cosh, in units of one over the targets' SD. It is then close to the absolute error


def _log_cosh(predictor: np.ndarray, intercepts: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
    error = SHARPNESS * (predictor + intercepts - target[:, None])
    return np.logaddexp(error, -error)[:, 0] / SHARPNESS, np.tanh(error), np.tanh(error)


def _at_most(predictor: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Returns P(class <= k), from k = -1. The intercepts are the first threshold, and the gaps to the next ones."""
    return expit(np.r_[-np.inf, intercepts.cumsum(), np.inf] - predictor)


def _proportional_odds(predictor: np.ndarray, intercepts: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
    rows, own, at_most = np.arange(len(target)), target.astype(int), _at_most(predictor, intercepts)
    below, upto = at_most[rows, own], at_most[rows, own + 1]
    probability = (upto - below).clip(1e-300)
    by_threshold = np.zeros_like(at_most)
    by_threshold[rows, own] = below * (1 - below) / probability
    by_threshold[rows, own + 1] = -upto * (1 - upto) / probability
    by_gap = by_threshold[:, -2:0:-1].cumsum(axis=1)[:, ::-1]
    return -np.log(probability), (1 - upto - below)[:, None], by_gap


def _cross_entropy(predictor: np.ndarray, intercepts: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
    probabilities, true = softmax(predictor + intercepts, axis=1), np.eye(len(intercepts))[target.astype(int)]
    return -np.log(probabilities[true == 1].clip(1e-300)), probabilities - true, probabilities - true


# From the linear predictor, the intercepts and the targets, to each row's loss and its gradients by the first two.
LOSSES = {"number": _log_cosh, "ordered": _proportional_odds, "unordered": _cross_entropy}


class Calibration(Record):
    """Scores are (samples, members, outputs), and covariates (samples, width), standardised.

    There is one output, or for unordered classes one a class.
    """

    family: Family
    slopes: list[float]  # one a member
    weights: list[list[float]]  # (width, outputs)
    intercepts: list[float]

    def predictor(self, scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        weights = np.reshape(self.weights, (covariates.shape[1], scores.shape[2]))
        return np.array(self.slopes) @ scores + covariates @ weights

    def __call__(self, scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Returns a number for each sample, or (samples, classes) probabilities."""
        predictor, intercepts = self.predictor(scores, covariates), np.array(self.intercepts)
        if self.family == "ordered":
            return np.diff(_at_most(predictor, intercepts), axis=1)
        return softmax(predictor + intercepts, axis=1) if self.family == "unordered" else predictor[:, 0] + intercepts

    @classmethod
    def fit(cls, family: Family, classes: int, scores: np.ndarray, covariates: np.ndarray, target: np.ndarray) -> Self:
        if len(target) > MOST_ROWS:
            rows = np.random.default_rng(0).choice(len(target), MOST_ROWS, replace=False)
            scores, covariates, target = scores[rows], covariates[rows], target[rows]
        centre = scores.mean(axis=0, dtype=float)
        spread = np.sqrt(((scores - centre) ** 2).mean(axis=(0, 2))).clip(1e-9)
        standardised = (scores - centre) / spread[:, None]
        middle, unit = (target.mean(), target.std() or 1.0) if family == "number" else (0.0, 1.0)
        slopes, weights, intercepts = _minimise(family, classes, standardised, covariates, (target - middle) / unit)
        slopes, weights, intercepts = slopes * unit / spread, weights * unit, intercepts * unit + middle
        if family == "ordered":
            intercepts[0] += (slopes @ centre).item()
        else:
            intercepts -= slopes @ centre
        return cls(family=family, slopes=slopes.tolist(), weights=weights.tolist(), intercepts=intercepts.tolist())


def _first_intercepts(family: Family, counts: np.ndarray) -> np.ndarray:
    """Returns the intercepts that give each class its share."""
    if family == "ordered":
        return np.diff(logit(counts.cumsum()[:-1] / counts.sum()), prepend=0)
    return np.log(counts) if family == "unordered" else np.zeros(1)


def _minimise(
    family: Family, classes: int, scores: np.ndarray, covariates: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the most probable slopes, weights and intercepts."""
    shares = np.r_[np.ones(len(target)), np.full(classes, UNSEEN)]
    scores, covariates = (np.concatenate([it, np.zeros((classes, *it.shape[1:]))]) for it in (scores, covariates))
    target = np.r_[target, np.arange(classes)]
    (_, members, outputs), width = scores.shape, covariates.shape[1]
    first = _first_intercepts(family, np.array([shares[target == number].sum() for number in range(classes)]))
    precision = np.repeat([SCORE_PRIOR**-2, COVARIATE_PRIOR**-2, 0], [members, width * outputs, len(first)])

    def unpacked(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        slopes, weights, intercepts = np.split(parameters, [members, members + width * outputs])
        return slopes, weights.reshape(width, outputs), intercepts

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, weights, intercepts = unpacked(parameters)
        losses, by_predictor, by_intercept = LOSSES[family](slopes @ scores + covariates @ weights, intercepts, target)
        by_predictor = shares[:, None] * by_predictor
        by_slope = np.einsum("nmk,nk->m", scores, by_predictor)
        gradient = np.r_[by_slope, (covariates.T @ by_predictor).ravel(), shares @ by_intercept]
        total = shares @ losses + precision @ parameters**2 / 2
        return total / len(target), (gradient + precision * parameters) / len(target)

    gaps = len(first) - 1 if family == "ordered" else 0
    start = np.r_[np.full(members, 0.1), np.zeros(width * outputs), first]
    least = np.repeat([LEAST_SLOPE, -np.inf, 1e-6], [members, len(start) - members - gaps, gaps])
    bounds = [(low, np.inf) for low in least]
    return unpacked(minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10).x)
