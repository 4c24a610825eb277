"""What divides a task's samples without a picture: their clinic, the recipe's subgroups, and age or the hour."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from embryoflow.shared.data.tables import SUBGROUP, subgroup_columns
from embryoflow.shared.evaluation.baselines import in_each_level
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.linear.covariates import FEW_VALUES, OOCYTE_AGE

NOT_GIVEN = "not given"
LARGEST_STRATUM = 24  # samples. In a larger one, a number still tells much. A smaller one costs power


class Division(NamedTuple):
    name: str
    baseline: str
    levels: str | None = None  # the column of those that the report lists
    number: str | None = None  # the column of its values, if they are many numbers

    def predict(self, samples: pd.DataFrame, known: pd.DataFrame, reporting: Reporting) -> pd.DataFrame:
        """Returns the predictions of its baseline, or none if there is nothing to learn from."""
        if self.number and reporting.from_number and known[self.number].nunique() > 1:
            return reporting.from_number(samples, known, self.number)
        constant = next(iter(reporting.baselines.values()))
        return in_each_level(constant, samples, known, self.levels) if self.levels else samples.head(0)


def _quartiles(numbers: pd.Series, one_each: pd.Series) -> pd.Series:
    """Cuts at round numbers, since the report prints them. A minimum that most share is a level of its own."""
    own = numbers[one_each]
    quartiles = own.quantile([0.25, 0.5, 0.75]).clip(lower=own[own > own.min()].min()).to_numpy()
    cuts = np.unique(quartiles.round(1 - int(np.floor(np.log10(np.ptp(quartiles) or quartiles[0] - own.min())))))
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    names = [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} or more"]
    return pd.cut(numbers, [-np.inf, *cuts, np.inf], right=False, labels=names, ordered=False)


def divided(rows: pd.DataFrame, reporting: Reporting) -> tuple[pd.DataFrame, list[Division]]:
    """Adds the columns of each division that has several values."""
    subgroups = {name.removeprefix(SUBGROUP): rows[name] for name in subgroup_columns(rows)}
    clinic = next(name for name in ("clinic", "cohort", "the study's cohort") if name not in subgroups)
    columns: dict[Any, pd.Series] = {}
    divisions = []
    for name, values in ({clinic: rows["cohort"]} | subgroups).items():
        division, levels = Division(name, f"{name} alone", f"level {name}"), values.astype("category")
        numbers = pd.to_numeric(levels.cat.categories.to_series(), errors="coerce")
        if name != clinic and len(numbers) > FEW_VALUES and np.isfinite(numbers).all():
            division = division._replace(number=f"number {name}")
            columns[division.number] = values.map(numbers).astype(float)
            levels = _quartiles(columns[division.number], ~rows["embryo"].duplicated())
        levels = levels.cat.set_categories([*levels.cat.categories.drop(NOT_GIVEN, "ignore"), NOT_GIVEN])
        columns[division.levels] = levels.fillna(NOT_GIVEN)
        divisions.append(division)
    name, baseline, numbers_of = reporting.always_known
    if reporting.from_number and name not in subgroups and (name != "age" or OOCYTE_AGE not in subgroups):
        divisions.append(Division(name, baseline, number=f"number {name}"))
        columns[f"number {name}"] = numbers_of(rows).astype(float)
    rows = rows.assign(**columns)
    return rows, varying(divisions, rows)


def varying(divisions: list[Division], rows: pd.DataFrame) -> list[Division]:
    return [it for it in divisions if rows[it.number or it.levels].nunique() > 1]


def _halved(stratum: np.ndarray, numbers: pd.Series) -> np.ndarray:
    """Cuts each large stratum at its median. Equal numbers stay together."""
    grouped = numbers.groupby(stratum)
    median, is_large = grouped.transform("median"), grouped.transform("size") > LARGEST_STRATUM
    is_upper = (numbers > median) | (numbers == grouped.transform("max"))
    return pd.factorize(2 * stratum + (is_large & is_upper).to_numpy())[0]


def strata(rows: pd.DataFrame, divisions: list[Division]) -> pd.Series:
    """Numbers the sets of samples that share each category, and are close in each number."""
    samples = rows.drop_duplicates("key").set_index("key").sort_index()
    alike = [samples[it.number].isna() if it.number else samples[it.levels] for it in divisions]
    stratum, count = samples.groupby(alike, observed=True).ngroup().to_numpy(), -1
    while stratum.max() > count:
        count = stratum.max()
        for column in filter(None, (division.number for division in divisions)):
            stratum = _halved(stratum, samples[column])
    return rows["key"].map(pd.Series(stratum, samples.index))
