"""What is known of an embryo besides its picture, as standardised numbers. Only training patients set the scales."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from embryoflow.shared.data import sheets
from embryoflow.shared.data.text import MISSING, codes_for_none, comparable, plain
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.settings import as_list
from embryoflow.shared.storage.artifact import Record

OOCYTE_AGE = "oocyte age"  # each source's `columns.age`, whatever its title
FEWEST_PATIENTS = 5  # that a category, or the lack of a value, needs for a weight of its own
FEW_VALUES = 8  # up to which numbers beside common text are categories, such as 0, 1, 2 and 3+
FENCE = 3  # interquartile ranges, beyond which a number is clipped so that a typing error cannot decide
BLANK = MISSING - {"none"}  # which may be a category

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
    codes: list[int] = []  # that stand for no value
    missing: float = 0  # the share with no value, if that has a column

    @property
    def width(self) -> int:
        return (len(self.categories) if self.categories else 1) + bool(self.missing)

    def parse(self, values: pd.Series) -> pd.Series:
        """Returns the categories or the numbers, and NaN where there is none."""
        if self.categories:
            return values
        numbers = pd.to_numeric(values, errors="coerce").astype(float)
        return numbers.mask(numbers.isin(self.codes))

    def encode(self, values: pd.Series) -> np.ndarray:
        values = self.parse(values)
        if self.categories:
            columns = [(values == category) - share for category, share in self.categories.items()]
            columns = [column.where(values.isin(self.categories), 0) for column in columns]
        else:
            columns = [((values.clip(*self.limits or ()) - self.mean) / self.deviation).fillna(0)]
        if self.missing:
            columns.append(values.isna() - self.missing)
        return np.column_stack(columns)


def sheet_columns(names: Sequence[str]) -> list[str]:
    return [name for name in names if name != OOCYTE_AGE]


def refuse_labels(names: Sequence[str], labels: Sequence[str], role: str = "covariate") -> None:
    if leaked := [name for name in names if plain(name) in map(plain, labels)]:
        raise ValueError(f'"{leaked[0]}" holds what is to be predicted, so it cannot be a {role}.')


def written_cells(name: str, labels: pd.DataFrame) -> pd.DataFrame:
    """Returns by embryo the rows of a column that are not blank."""
    rows = labels[labels["column"] == name]
    blank = [text for text in rows["value"].unique() if plain(text) in BLANK]
    return rows[~rows["value"].isin(blank)].set_index("embryo")


def spelling(text: str) -> str:
    """Returns one form whatever the case, the spacing, a closing full stop or the way a number is written."""
    return str(comparable(text)).rstrip(".")


def one_spelling(written: pd.Series) -> pd.Series:
    return written.map({text: spelling(text) for text in written.unique()})


def with_covariates(samples: pd.DataFrame, names: Sequence[str], labels: pd.DataFrame) -> pd.DataFrame:
    """Adds `covariates`: for each of the names that is a sheet's column, one spelling of its value."""
    columns = []
    for name in sheet_columns(names):
        spelled = one_spelling(written_cells(name, labels)["value"])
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


def _common(values: pd.Series, patients: pd.Series) -> pd.Series:
    return values[patients[values.index].groupby(values).transform("nunique") >= FEWEST_PATIENTS]


def _missing_share(values: pd.Series, patients: pd.Series) -> float:
    return values.isna().mean() if patients[values.isna()].nunique() >= FEWEST_PATIENTS else 0


def _limits(numbers: pd.Series) -> tuple[float, float]:
    """Returns Tukey's far fences of the distinct values, rounded outwards so that they are no patient's own."""
    first, third = numbers.drop_duplicates().quantile([0.25, 0.75], "nearest")
    unit, reach = 10 ** np.floor(np.log10(third - first)), FENCE * (third - first)
    return np.floor((first - reach) / unit) * unit, np.ceil((third + reach) / unit) * unit


def are_categories(values: pd.Series, patients: pd.Series) -> bool:
    """Tells whether values in one spelling are categories, and not numbers with perhaps a stray text among them."""
    numbers = pd.to_numeric(values, errors="coerce")
    text = values[numbers.isna()].dropna()
    return len(text) > 3 * numbers.count() or (len(_common(text, patients)) > 0 and values.nunique() <= FEW_VALUES)


def _as_number(name: str, values: pd.Series, patients: pd.Series) -> Covariate | None:
    """Returns None if the values are categories. A stray text among numbers is left for `require_numbers` to name."""
    if are_categories(values, patients):
        return None
    numbers = Covariate(name=name).parse(values)
    codes = codes_for_none(numbers.dropna().unique())
    numbers = numbers.mask(numbers.isin(codes))
    if numbers.nunique() < 2:
        return Covariate(name=name, mean=numbers.mean()) if name == OOCYTE_AGE and numbers.count() else None
    limits, missing = _limits(numbers.dropna()), _missing_share(numbers, patients)
    mean, deviation = numbers.clip(*limits).agg(["mean", "std"])
    return Covariate(name=name, mean=mean, deviation=deviation, limits=limits, codes=codes, missing=missing)


def _as_categories(name: str, values: pd.Series, patients: pd.Series) -> Covariate:
    common, missing = _common(values.dropna().astype("str"), patients), _missing_share(values, patients)
    if common.nunique() + bool(missing) < 2:
        raise EmbryoflowError(
            f'The covariate "{name}" tells the training patients apart neither as numbers nor as categories of '
            f"{FEWEST_PATIENTS} patients or more. It holds {some(values.dropna().unique()) or 'no value'}."
        )
    return Covariate(name=name, categories=common.value_counts(normalize=True).sort_index().to_dict(), missing=missing)


def fit_covariates(names: Sequence[str], samples: pd.DataFrame) -> list[Covariate]:
    training = samples[may_learn_from(samples["part"])].reset_index(drop=True)
    return [
        _as_number(name, values, training["patient"]) or _as_categories(name, values, training["patient"])
        for name, values in values_of(training, names).items()
    ]


def require_numbers(covariates: Sequence[Covariate], labels: pd.DataFrame, embryos: pd.Series | pd.Index) -> None:
    """Names the cells of these embryos that hold text where a covariate is a number."""
    for covariate in covariates:
        if not covariate.categories:
            rows = written_cells(covariate.name, labels[labels["embryo"].isin(embryos)])
            sheets.numbers(rows["value"], rows["origin"], covariate.name)
