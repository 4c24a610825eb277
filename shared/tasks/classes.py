"""What the kinds share that predict one of several named classes, with a probability for each."""

__lazy_modules__ = ["embryoflow.shared.evaluation"]

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy
from pydantic import Field

from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.average import probabilities_of
from embryoflow.shared.evaluation.reporting import Averaged, Chart
from embryoflow.shared.settings import OneOrMore
from embryoflow.shared.tasks.labelled import LabelledTask
from embryoflow.shared.tasks.labels import Label, read_label

MAX_CLASSES = 100


def are_places(rows: pd.DataFrame) -> bool:
    """Tells whether targets and predictions can be places in a list of classes."""
    places = pd.concat([rows["target"].dropna(), rows["prediction"].round()])
    return bool((places % 1 == 0).all() and places.between(0, MAX_CLASSES).all())


def probabilities_by_sample(rows: pd.DataFrame, keys: Sequence[str]) -> DataFrameGroupBy:
    """Groups the folds' probabilities, with a column for each class, by the keys that name a sample."""
    probabilities = pd.DataFrame(probabilities_of(rows), rows.index)
    return probabilities.groupby([rows[key] for key in keys], dropna=False, sort=False)


def confusion_chart(averaged: Averaged) -> Iterator[Chart]:
    image = figures.confusion(averaged.by_model[averaged.lead], averaged.classes)
    yield Chart(f"The answers of {averaged.lead}, counted by label.", image, name="confusion")


def surprise(rows: pd.DataFrame) -> np.ndarray:
    """Returns the probability that a model gave to the wrong classes."""
    probabilities = probabilities_of(rows)
    return 1 - (probabilities * (np.arange(probabilities.shape[1]) == rows[["target"]].to_numpy())).sum(axis=1)


class ClassTask(LabelledTask):
    """A target is a class's place in `classes`."""

    classes: Annotated[tuple[OneOrMore[str], ...], Field(min_length=2, max_length=MAX_CLASSES)]  # with their synonyms

    names_its_answer = True

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(names[0] for names in self.classes)

    def label(self) -> Label:
        places = [(name, place) for place, names in enumerate(self.classes) for name in names]
        if repeated := [name for name, place in places if dict(places)[name] != place]:
            raise ValueError(f'"{repeated[0]}" is in `classes` twice.')
        label = Label(
            column=self.column, ignore=None if self.grade else self.ignore, grade=self.grade, values=dict(places)
        )
        # With `grade`, a class may be ignored too: a cell that holds only "B" is left out, and the B of 4AB counts.
        return label.model_copy(update={"ignore": self.ignore})

    def read_targets(self, labels: pd.DataFrame, where: str) -> pd.Series:
        return read_label(self.label(), labels, where, lists="`classes`")

    def calibrated_predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        return samples.assign(prediction=self.decide(values).astype(float), probabilities=list(values))
