"""Keeping only the embryos that meet the conditions of `where`."""

from dataclasses import replace

import pandas as pd

from embryoflow.components.select.columns import cells_of, hold_categories, numbers_in
from embryoflow.shared.data.sheets import text_of
from embryoflow.shared.data.text import comparable
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.linear.covariates import one_spelling, spelling
from embryoflow.shared.tasks.scope import Range, Scope, in_words, limits
from embryoflow.shared.tasks.study import Funnel, Study


def _require_found(name: str, listed: tuple[str, ...], values: pd.Series) -> None:
    counts = values.value_counts()
    known = set(map(spelling, counts.index))
    if absent := [text for text in listed if spelling(text) not in known]:
        found = some((f"{text} ({count})" for text, count in counts.items()), 12) or "no value"
        raise EmbryoflowError(f'`where` lists "{absent[0]}" for "{name}", which no embryo has.\nFound: {found}.')


def _keep_range(name: str, span: Range, cells: pd.DataFrame, funnel: Funnel) -> None:
    numbers, (least, most) = numbers_in(name, cells), limits(span)
    funnel.require(numbers.index, f'no value for "{name}"')
    funnel.require(numbers.index[numbers >= least], f'"{name}" below {text_of(least)}')
    funnel.require(numbers.index[numbers <= most], f'"{name}" above {text_of(most)}')


def _keep_listed(name: str, listed: tuple[str, ...], cells: pd.DataFrame, funnel: Funnel) -> None:
    if all(isinstance(comparable(text), float) for text in listed) and not hold_categories(cells):
        numbers_in(name, cells)  # a "D5" among numbers would be left out unseen
    wanted = one_spelling(cells["value"]).isin([spelling(text) for text in listed])
    funnel.require(cells.index, f'no value for "{name}"')
    funnel.require(cells.index[wanted], f'"{name}" other than {in_words(listed)}')


def narrowed(study: Study, scope: Scope, funnel: Funnel) -> Study:
    """Returns the study without the frames and labels of the embryos that `where` leaves out, and counts those."""
    if not scope.where:
        return study
    for name, condition in scope.where.items():
        cells = cells_of(name, study)
        remaining = cells[cells.index.isin(funnel.embryos)]
        if isinstance(condition, dict):
            _keep_range(name, condition, remaining, funnel)
        else:
            _require_found(name, condition, cells["value"])
            _keep_listed(name, condition, remaining, funnel)
    if funnel.embryos.empty:
        raise EmbryoflowError(f"There is no embryo where {scope.where_in_words}. Embryos left out: {funnel}.")
    return replace(study, central=funnel.of(study.central), labels=funnel.of(study.labels))
