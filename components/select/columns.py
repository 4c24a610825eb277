"""The cells of a column that `where` or `subgroups` names, and whether they are numbers or categories."""

import pandas as pd

from embryoflow.shared.data import sheets
from embryoflow.shared.data.text import codes_for_none
from embryoflow.shared.linear.covariates import OOCYTE_AGE, are_categories, one_spelling, written_cells
from embryoflow.shared.tasks.study import Study


def cells_of(name: str, study: Study) -> pd.DataFrame:
    """Returns by embryo the `value` as typed, its `origin` and the `patient`, for each cell that is not blank."""
    subjects = study.subjects.set_index("embryo")
    if name == OOCYTE_AGE:
        cells = pd.DataFrame({"value": subjects["age"].dropna().map(sheets.text_of), "origin": name}, dtype="str")
    else:
        cells = written_cells(name, study.labels)
    return cells.join(subjects["patient"], how="inner")


def hold_categories(cells: pd.DataFrame) -> bool:
    return are_categories(one_spelling(cells["value"]), cells["patient"])


def numbers_in(name: str, cells: pd.DataFrame) -> pd.Series:
    """Returns the numbers by embryo, without the codes for none. It names the row of any text."""
    numbers = sheets.numbers(cells["value"], cells["origin"], name).dropna()
    return numbers[~numbers.isin(codes_for_none(numbers.unique()))]
