"""Each embryo's value in the columns that its results are divided by. The values are printed in the report."""

from collections.abc import Sequence

import pandas as pd

from embryoflow.components.select.columns import cells_of, hold_categories, numbers_in
from embryoflow.shared.data.sheets import text_of
from embryoflow.shared.data.tables import SUBGROUP
from embryoflow.shared.errors import EmbryoflowError, Problems
from embryoflow.shared.linear.covariates import FEW_VALUES
from embryoflow.shared.tasks.study import Study
from embryoflow.shared.tasks.subgroups import MAX_CATEGORIES, commonest_spelling

SMALLEST_ID = 10_000  # whole numbers from here on may be IDs or dates


def _refuse_names(name: str, values: pd.Series, patients: pd.Series) -> None:
    own = patients[values.index].groupby(values).transform("nunique") == 1
    if values[own].nunique() > FEW_VALUES or own.mean() > 0.5:
        raise EmbryoflowError(
            f'"{name}" cannot be a subgroup: {values[own].nunique():,} of its {values.nunique():,} values are each '
            "one patient's alone, so the report could name patients or embryos. Use a column of shared categories."
        )


def _values(name: str, cells: pd.DataFrame) -> pd.Series:
    if hold_categories(cells):
        values = commonest_spelling(cells["value"])
        if values.nunique() > MAX_CATEGORIES:
            raise EmbryoflowError(
                f'"{name}" cannot be a subgroup: it holds {values.nunique():,} different texts, and the most is '
                f"{MAX_CATEGORIES}. Join them into fewer in another column."
            )
        _refuse_names(name, values, cells["patient"])
        return values
    numbers = numbers_in(name, cells)
    if ((numbers >= SMALLEST_ID) & (numbers % 1 == 0)).mean() > 0.5:
        _refuse_names(name, numbers, cells["patient"])
    return numbers.map(text_of)


def subgroup_table(names: Sequence[str], embryos: pd.Series, study: Study) -> pd.DataFrame:
    """Returns a row for each of the embryos, with a column of text for each subgroup. No other embryo's is read."""
    table, problems = pd.DataFrame({"embryo": embryos.unique()}), Problems()
    for name in names:
        cells = cells_of(name, study)
        with problems.gather():
            values = _values(name, cells[cells.index.isin(table["embryo"])])
            table[SUBGROUP + name] = table["embryo"].map(values).astype("str")
    problems.raise_any()
    return table
