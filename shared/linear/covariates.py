"""What is known of an embryo besides its picture, as standardised numbers. Only training patients set the scales."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from embryoflow.shared.data import sheets
from embryoflow.shared.data.text import MISSING, comparable, number, plain
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.settings import as_list
from embryoflow.shared.storage.artifact import Record

OOCYTE_AGE = "oocyte age"  # each source's `columns.age`, whatever its title
FEWEST_PATIENTS = 5  # that a category, or the lack of a value, needs for a weight of its own
FEW_VALUES = 8  # up to which numbers mixed with text are categories, such as 0, 1, 2 and 3+
TAIL = 0.005  # of the training numbers at either end, which is clipped so that a typing error cannot decide

Covariates = Annotated[
    tuple[str, ...],
    BeforeValidator(as_list),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
    Field(max_length=100),
]


class Covariate(Record):
    """A number, or with `categories` a column for each. A value that is missing or unknown counts as the average."""

    name: str
    categories: dict[str, float] | None = None  # with their shares
    mean: float = 0
    deviation: float = 1
    limits: tuple[float, float] | None = None
    missing: float = 0  # the share with no value, if that has a column

    @property
    def width(self) -> int:
        return (len(self.categories) if self.categories else 1) + bool(self.missing)

    def encode(self, values: pd.Series) -> np.ndarray:
        if self.categories:
            columns = [(values == category) - share for category, share in self.categories.items()]
            columns = [column.where(values.isin(self.categories), 0) for column in columns]
        else:
            columns = [((values.astype(float).clip(*self.limits or ()) - self.mean) / self.deviation).fillna(0)]
        if self.missing:
            columns.append(values.isna() - self.missing)
        return np.column_stack(columns)


def sheet_columns(names: Sequence[str]) -> list[str]:
    return [name for name in names if name != OOCYTE_AGE]


def refuse_labels(names: Sequence[str], labels: Sequence[str]) -> None:
    if leaked := [name for name in names if plain(name) in map(plain, labels)]:
        raise ValueError(f'"{leaked[0]}" holds what is to be predicted, so it cannot be a covariate.')


def _written(name: str, labels: pd.DataFrame) -> pd.DataFrame:
    rows = labels[labels["column"] == name]
    blank = [text for text in rows["value"].unique() if plain(text) in MISSING]
    return rows[~rows["value"].isin(blank)].set_index("embryo")


def with_covariates(samples: pd.DataFrame, names: Sequence[str], labels: pd.DataFrame) -> pd.DataFrame:
    """Adds `covariates`: for each of the names that is a sheet's column, one spelling of its value."""
    columns = []
    for name in sheet_columns(names):
        written = _written(name, labels)["value"]
        spelled = written.map({text: str(comparable(text)) for text in written.unique()})
        columns.append(samples["embryo"].map(spelled).to_numpy(object, na_value=None))
    return samples.assign(covariates=np.column_stack(columns).tolist()) if columns else samples


def values_of(samples: pd.DataFrame, names: Sequence[str]) -> dict[str, pd.Series]:
    values = {OOCYTE_AGE: samples["age"]}
    for place, name in enumerate(sheet_columns(names)):
        values[name] = samples["covariates"].map(lambda row, place=place: row[place]).astype("str")
    return {name: values[name] for name in names}


def encode(covariates: Sequence[Covariate], samples: pd.DataFrame) -> np.ndarray:
    """Returns (samples, width)."""
    values = values_of(samples, [covariate.name for covariate in covariates])
    return np.column_stack([np.empty((len(samples), 0)), *(it.encode(values[it.name]) for it in covariates)])


def _as_number(value: object) -> float:
    with suppress(ValueError):
        return number(str(value))
    return np.nan


def _fit(name: str, values: pd.Series, patients: pd.Series) -> Covariate:
    given = values.dropna()
    missing = values.isna().mean() if patients[values.isna()].nunique() >= FEWEST_PATIENTS else 0
    numbers = given.map({value: _as_number(value) for value in given.unique()}).astype(float).dropna()
    if len(numbers) == len(given) or (given.nunique() > FEW_VALUES and len(numbers) > len(given) / 4):
        if numbers.nunique() > 1:
            low, high = numbers.quantile([TAIL, 1 - TAIL], "nearest")
            limits = (low, high) if low < high else (numbers.min(), numbers.max())
            mean, deviation = numbers.clip(*limits).agg(["mean", "std"])
            return Covariate(name=name, mean=mean, deviation=deviation, limits=limits, missing=missing)
        given = given.head(len(given) if missing else 0).astype("str")  # a column that is filled in only for a yes
    common = given[patients[given.index].groupby(given).transform("nunique") >= FEWEST_PATIENTS]
    if common.nunique() + bool(missing) < 2:
        raise EmbryoflowError(
            f'The covariate "{name}" tells the training patients apart neither as numbers nor as categories of '
            f"{FEWEST_PATIENTS} patients or more. It holds {some(values.dropna().unique()) or 'no value'}."
        )
    return Covariate(name=name, categories=common.value_counts(normalize=True).sort_index().to_dict(), missing=missing)


def fit_covariates(names: Sequence[str], samples: pd.DataFrame) -> list[Covariate]:
    training = samples[may_learn_from(samples["part"])].reset_index(drop=True)
    return [_fit(name, values, training["patient"]) for name, values in values_of(training, names).items()]


def require_numbers(covariates: Sequence[Covariate], labels: pd.DataFrame, embryos: pd.Series | pd.Index) -> None:
    """Names the cells of these embryos that hold text where a covariate is a number."""
    for covariate in covariates:
        if not covariate.categories:
            rows = _written(covariate.name, labels[labels["embryo"].isin(embryos)])
            sheets.numbers(rows["value"], rows["origin"], covariate.name)
