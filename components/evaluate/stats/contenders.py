"""A task's models as they are exported, beside the baselines that they must beat."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats.cohorts import SAMPLE
from embryoflow.components.evaluate.stats.divisions import Division, divided
from embryoflow.shared.data import tables
from embryoflow.shared.evaluation.average import fold_average
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.patients.parts import VALIDATION


def keyed(predictions: pd.DataFrame) -> pd.DataFrame:
    """Numbers the samples in `key`, and adds the columns that a stored table of an earlier release lacks."""
    predictions = predictions.reindex(columns=predictions.columns.union(tables.PREDICTIONS.names, sort=False))
    return predictions.assign(key=predictions.groupby(SAMPLE, dropna=False).ngroup())


def well_covered(rows: pd.DataFrame) -> list[str]:
    """Lists the models that scored half as many samples as any. Others would leave too few in common to rank by."""
    counts = rows.groupby("model", sort=False)["key"].nunique()
    return list(counts.index[2 * counts >= counts.max()])


def _fitted_baselines(averaged: pd.DataFrame, reporting: Reporting, divisions: list[Division]) -> list[pd.DataFrame]:
    """Returns those that the predictions lack. They learn from the validation rows, or else from the tested ones."""
    samples = averaged.drop_duplicates("key").assign(probabilities=None)
    known = samples.dropna(subset="target")
    if (known["part"] == VALIDATION).any():
        known = known[known["part"] == VALIDATION]
    found = {name: fit(samples, known) for name, fit in reporting.baselines.items()}
    for division in divisions if reporting.from_number else ():
        found[division.baseline] = division.predict(samples, known, reporting)
    given = set(averaged["model"].unique())
    return [rows.assign(model=name) for name, rows in found.items() if name not in given and len(rows)]


@dataclass(frozen=True)
class Contenders:
    averaged: pd.DataFrame  # one row for each model and sample. Baselines come last
    folds: pd.DataFrame  # the rows of the models that have several
    candidates: list[str]  # the models that may lead
    baselines: list[str]  # the first is the constant one
    flattered: list[str]  # the baselines that could learn from the tested samples only
    divisions: list[Division]

    @classmethod
    def of(cls, predictions: pd.DataFrame, card: ReportedTask, reporting: Reporting) -> Self:
        predictions, divisions = divided(keyed(predictions), reporting)
        averaged = fold_average(predictions, reporting.decide)
        fitted = _fitted_baselines(averaged, reporting, divisions)
        names = [*reporting.baseline_names, *card.without_picture, *(it.baseline for it in divisions)]
        is_baseline = averaged["model"].isin(names)
        is_baseline &= not is_baseline.all()  # with no other model, they are the models
        is_constant = {rows["model"].iloc[0]: rows["prediction"].nunique() == 1 for rows in fitted}
        baselines = [*is_constant, *averaged["model"][is_baseline].unique()]
        is_validation = averaged["part"] == VALIDATION
        has_validation = (is_validation & averaged["target"].notna()).any()
        return cls(
            pd.concat([averaged[~is_baseline], *fitted, averaged[is_baseline]], ignore_index=True),
            predictions[predictions.groupby("model")["fold"].transform("nunique") > 1],
            well_covered(averaged[~is_baseline & ~averaged["model"].isin(card.outside) & ~is_validation]),
            sorted(baselines, key=lambda name: name not in list(reporting.baselines)[:1]),
            [] if has_validation else [name for name in is_constant if not is_constant[name]],
            divisions,
        )
