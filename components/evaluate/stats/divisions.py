"""What divides a task's samples without a picture: their clinic, and the subgroups that the recipe names."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from embryoflow.shared.data.tables import SUBGROUP
from embryoflow.shared.evaluation.baselines import in_each_level
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.linear.covariates import FEW_VALUES

NOT_GIVEN = "not given"
LEVEL, NUMBER = "level ", "number "  # before a division's name, as columns


class Division(NamedTuple):
    name: str
    is_number: bool = False  # and so cut into quartiles

    @property
    def column(self) -> str:
        return LEVEL + self.name

    @property
    def baseline(self) -> str:
        return f"{self.name} alone"

    def predict(self, samples: pd.DataFrame, known: pd.DataFrame, reporting: Reporting) -> pd.DataFrame:
        """Returns the predictions of its baseline."""
        if self.is_number and reporting.from_number and known[NUMBER + self.name].nunique() > 1:
            return reporting.from_number(samples, known, NUMBER + self.name)
        return in_each_level(next(iter(reporting.baselines.values())), samples, known, self.column)


def _quartiles(numbers: pd.Series, one_each: pd.Series) -> pd.Series:
    """Cuts at round numbers, since the report prints them."""
    quartiles = numbers[one_each].quantile([0.25, 0.5, 0.75]).to_numpy()
    decimals = 1 - int(np.floor(np.log10(np.ptp(quartiles) or numbers.std())))
    cuts = np.unique(quartiles.round(decimals))
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    names = [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} or more"]
    return pd.cut(numbers, [-np.inf, *cuts, np.inf], right=False, labels=names, ordered=False)


def divided(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[Division]]:
    """Adds a column of levels for each division that has several."""
    given = {name.removeprefix(SUBGROUP): rows[name] for name in rows if name.startswith(SUBGROUP)}
    given = {"cohort" if "clinic" in given else "clinic": rows["cohort"]} | given
    columns, divisions = {}, []
    for name, values in given.items():
        levels = values.astype("category")
        numbers = pd.to_numeric(levels.cat.categories.to_series(), errors="coerce")
        is_number = SUBGROUP + name in rows and len(numbers) > FEW_VALUES and bool(np.isfinite(numbers).all())
        if is_number:
            columns[NUMBER + name] = values.map(numbers).astype(float)
            levels = _quartiles(columns[NUMBER + name], ~rows["embryo"].duplicated())
        levels = levels.cat.set_categories([*levels.cat.categories.drop(NOT_GIVEN, "ignore"), NOT_GIVEN])
        if (levels := levels.fillna(NOT_GIVEN)).nunique() > 1:
            divisions.append(Division(name, is_number))
            columns[divisions[-1].column] = levels
    return rows.assign(**columns), divisions


def varying(divisions: list[Division], rows: pd.DataFrame) -> list[Division]:
    return [division for division in divisions if rows[division.column].nunique() > 1]
