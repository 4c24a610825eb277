"""Each model's metrics, on the patients as they are and on resamples of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.stats.intervals import Estimate
from embryoflow.shared.evaluation.average import AVERAGE
from embryoflow.shared.evaluation.metrics import Metric
from embryoflow.shared.evaluation.weighted import Rows
from embryoflow.shared.parallel import in_batches, in_threads

CELLS_AT_ONCE = 12_000_000  # rows times resamples

Estimates = dict[str, dict[str, Estimate]]  # by metric and model


def _stacked(probabilities: np.ndarray) -> np.ndarray | None:
    return np.stack(probabilities.tolist()) if pd.notna(probabilities).all() else None


@lru_cache(1)
def draws(patients: int, resamples: int) -> np.ndarray:
    """Returns how often each resample draws each patient."""
    random, counts = np.random.default_rng(0), np.empty((resamples, patients), np.uint8)
    for some in in_batches(counts, 100):
        drawn = random.integers(patients, size=some.shape) + patients * np.arange(len(some))[:, None]
        some[:] = np.bincount(drawn.ravel(), minlength=some.size).reshape(some.shape)
    return counts


def _measured(rows: Rows, metric: Metric, weights: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return metric.compute(rows, weights)


@dataclass(frozen=True)
class Bootstrap:
    """Resamples the patients of some rows. Every model meets the same resamples, so differences are paired."""

    resamples: int
    thresholds: dict[tuple[str, int], float]  # by model and fold
    classes: tuple[float, float]

    def _by_model_and_fold(self, table: pd.DataFrame, patient: np.ndarray) -> dict[tuple[str, int], Rows]:
        target, prediction, overlap = (table[name].to_numpy(float) for name in ("target", "prediction", "overlap"))
        probabilities = table["probabilities"].to_numpy()
        stratum = pd.factorize(table["stratum"])[0] if "stratum" in table else np.zeros(len(table), int)
        return {
            key: Rows(
                target[own],
                prediction[own],
                patient[own],
                overlap[own],
                self.thresholds.get(key, np.nan),
                self.classes,
                _stacked(probabilities[own]),
                stratum[own],
            )
            for key, own in table.groupby(["model", "fold"]).indices.items()
        }

    def estimate(self, table: pd.DataFrame, metrics: Mapping[str, Metric]) -> Estimates:
        """Takes each model's averaged rows, and those of its folds if it has several."""
        patient, patients = pd.factorize(table["patient"], sort=True)
        found, once = self._by_model_and_fold(table, patient), np.ones((len(patients), 1))
        averaged = {model: found[model, AVERAGE] for model in table["model"].unique()}

        def resampled(counts: np.ndarray) -> np.ndarray:
            weights = np.ascontiguousarray(counts.T, np.float32)
            return np.array([[_measured(rows, it, weights) for rows in averaged.values()] for it in metrics.values()])

        width = max(64, CELLS_AT_ONCE // max(len(rows.target) for rows in averaged.values()))
        batches = in_threads(resampled, in_batches(draws(len(patients), self.resamples), width))
        values = np.concatenate([np.empty((len(metrics), len(averaged), 0)), *batches], axis=2)

        def estimate_of(model: str, metric: Metric, resamples: np.ndarray) -> Estimate:
            rows, folds = averaged[model], [it for key, it in found.items() if key[0] == model and key[1] != AVERAGE]
            value, *of_folds = (float(_measured(it, metric, once)[0]) for it in (rows, *folds))
            own_patients = len(np.unique(rows.patient))
            support = metric.support(rows)
            return Estimate(value, resamples, np.array(of_folds or [value]), own_patients, support, metric.span)

        return {
            name: {model: estimate_of(model, metric, own) for model, own in zip(averaged, of_metric, strict=True)}
            for (name, metric), of_metric in zip(metrics.items(), values, strict=True)
        }
