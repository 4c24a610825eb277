"""The covariates of embryos that are to be scored."""

from collections.abc import Sequence

import pandas as pd

from embryoflow.pipelines.inference.inputs import Inputs
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.linear.covariates import OOCYTE_AGE, Covariate, require_numbers, values_of, with_covariates


def _notes(covariate: Covariate, values: pd.Series) -> list[str]:
    name, given = covariate.name, values.dropna()
    notes = [f"{some(values.index[values.isna()], 3)}: scored as having no {name}."] if values.isna().any() else []
    if covariate.categories and len(strange := given[~given.isin(covariate.categories)]):
        notes.append(
            f"{some(strange.index, 3)}: scored without {name}, since the model knows "
            f"{some(covariate.categories)} and not {some(strange.unique(), 3)}."
        )
    if covariate.limits and len(far := given[~given.between(*covariate.limits)]):
        notes.append(f"{some(far.index, 3)}: {name} is far from the study's values, such as {far.iloc[0]:g}. Check it.")
    return notes


def read_covariates(covariates: Sequence[Covariate], new: Inputs, needs_age: bool = False) -> pd.DataFrame:
    """Returns `embryo`, `age` and `covariates`, and notes the values that the model cannot use.

    With `needs_age`, an embryo that has none gets a status instead.
    """
    names = [covariate.name for covariate in covariates]
    optional = [it for it in covariates if not (needs_age and it.name == OOCYTE_AGE)]
    if absent := [it.name for it in optional if it.name not in new.columns]:
        remedy = " Name the age's column with --age." if OOCYTE_AGE in absent else ""
        raise EmbryoflowError(
            f"This model takes {some(absent)}. Give a --sheet with a column for each; its cells may be empty.{remedy}"
        )
    require_numbers(covariates, new.labels, new.embryos.index)
    known = with_covariates(new.embryos[["age"]].reset_index(), names, new.labels)
    values = values_of(known, names)
    for covariate in optional:
        new.notes += _notes(covariate, covariate.parse(values[covariate.name]).set_axis(known["embryo"]))
    return known
