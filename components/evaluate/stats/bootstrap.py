"""Each model's metric over its folds, on the patients as they are and on resamples of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from embryoflow.shared.evaluation.metrics import Metric, Rows
from embryoflow.shared.parallel import in_batches, in_threads

CELLS_AT_ONCE = 4_000_000  # rows times resamples


def _stacked(probabilities: pd.Series) -> np.ndarray | None:
    return np.stack(probabilities.tolist()) if probabilities.notna().all() else None


@dataclass(frozen=True)
class Estimate:
    folds: np.ndarray
    resampled: np.ndarray  # the mean over the folds, in each resample

    @property
    def value(self) -> float:
        return float(self.folds.mean())


Estimates = dict[str, dict[str, Estimate]]  # by metric and model


@dataclass(frozen=True)
class Bootstrap:
    """Resamples the patients of some rows. Every model meets the same resamples, so differences are paired."""

    resamples: int
    thresholds: dict[tuple[str, int], float]  # by model and fold
    classes: tuple[float, float]

    def _weights(self, patients: int, rows: int) -> list[np.ndarray]:
        random, width = np.random.default_rng(0), max(64, CELLS_AT_ONCE // rows)
        counts = np.empty((self.resamples, patients), np.uint8)
        for some in in_batches(counts, 100):
            drawn = random.integers(patients, size=some.shape) + patients * np.arange(len(some))[:, None]
            some[:] = np.bincount(drawn.ravel(), minlength=some.size).reshape(some.shape)
        return [np.ascontiguousarray(counts[first : first + width].T) for first in range(0, self.resamples, width)]

    def estimate(self, table: pd.DataFrame, metrics: Mapping[str, Metric]) -> Estimates:
        patient, patients = pd.factorize(table["patient"], sort=True)
        target, prediction, overlap = (table[name].to_numpy(float) for name in ("target", "prediction", "overlap"))
        folds = {
            key: Rows(
                target[own],
                prediction[own],
                patient[own],
                overlap[own],
                self.thresholds.get(key, np.nan),
                self.classes,
                _stacked(table["probabilities"].iloc[own]) if "probabilities" in table else None,  # format 1 has none
            )
            for key, own in table.groupby(["model", "fold"]).indices.items()
        }

        def measured(weights: np.ndarray) -> np.ndarray:
            weights = weights.astype(np.float32 if weights.dtype == np.uint8 else float)
            with np.errstate(invalid="ignore", divide="ignore"):
                return np.array([[it.compute(rows, weights) for rows in folds.values()] for it in metrics.values()])

        weightings = self._weights(len(patients), max(len(rows.target) for rows in folds.values()))
        values = np.concatenate(list(in_threads(measured, [np.ones((len(patients), 1)), *weightings])), axis=2)
        models = np.array([model for model, _ in folds])
        return {
            name: {
                model: Estimate(of_metric[models == model, 0], of_metric[models == model, 1:].mean(axis=0))
                for model in table["model"].unique()
            }
            for name, of_metric in zip(metrics, values, strict=True)
        }
