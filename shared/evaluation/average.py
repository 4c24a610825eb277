"""The answers of an exported model, which are its folds' averaged."""

import numpy as np
import pandas as pd

from embryoflow.shared.evaluation.reporting import Decision

AVERAGE = -1  # in place of a fold's number


def probabilities_of(rows: pd.DataFrame) -> np.ndarray:
    """Returns (rows, classes). A prediction that came without probabilities is taken to be certain."""
    if rows["probabilities"].notna().all():
        return np.stack(rows["probabilities"].tolist())
    places = rows["prediction"].round().to_numpy(int)
    return np.eye(places.max() + 1)[places]


def _of_one_model(rows: pd.DataFrame, keys: list[str], decide: Decision | None) -> pd.DataFrame:
    sample = pd.factorize(rows.groupby(keys, dropna=False).ngroup())[0]
    averaged = rows.iloc[np.unique(sample, return_index=True)[1]].assign(fold=AVERAGE)
    if len(averaged) == len(rows):
        return averaged
    averaged[["prediction", "overlap"]] = rows[["prediction", "overlap"]].groupby(sample).mean().to_numpy(float)
    has_probabilities = rows["probabilities"].notna().all()
    if decide or has_probabilities:
        probabilities = pd.DataFrame(probabilities_of(rows)).groupby(sample).mean().to_numpy()
        if has_probabilities:
            averaged["probabilities"] = list(probabilities)
        if decide:
            averaged["prediction"] = decide(probabilities).astype(float)
    return averaged


def fold_average(predictions: pd.DataFrame, decide: Decision | None = None, by_hour: bool = False) -> pd.DataFrame:
    """Returns one row for each model and sample. Masks' areas and overlaps become those of the folds' mean mask."""
    keys = ["embryo", "sample", "hours"] if by_hour else ["embryo", "sample"]
    averages = [_of_one_model(rows, keys, decide) for _, rows in predictions.groupby("model", sort=False)]
    return pd.concat(averages or [predictions], ignore_index=True)
