"""A grade: classes that have an order, such as A, B and C."""

from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from embryoflow.shared.evaluation import baselines
from embryoflow.shared.evaluation.average import probabilities_of
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.tasks.classes import ClassTask, are_places, confusion_chart
from embryoflow.shared.tasks.labels import a_is_lowest
from embryoflow.shared.tasks.numeric import NumericTask


def median_class(probabilities: np.ndarray) -> np.ndarray:
    """Returns the class with the least expected error in grades."""
    return (probabilities.cumsum(axis=1)[:, :-1] < 0.5).sum(axis=1)


def _expected_grade(rows: pd.DataFrame) -> np.ndarray:
    probabilities = probabilities_of(rows)
    return probabilities @ np.arange(probabilities.shape[1])


class OrdinalTask(NumericTask, ClassTask):
    """A network learns the grade's place as a number, and proportional odds turn that into probabilities."""

    kind: Literal["ordinal"]

    family = "ordered"
    reporting = Reporting(
        metrics_named("qwk", "top1", "mae"),
        baselines={baselines.MEDIAN: partial(baselines.median, interpolation="lower")},
        from_number=baselines.broken_line,
        within="qwk",
        decide=median_class,
        charts=confusion_chart,
        error=lambda rows: abs(_expected_grade(rows) - rows["target"]),
        ranks_cycles=True,
        order=_expected_grade,
        accepts=are_places,
    )

    def inferred_keys(self) -> dict[str, object]:
        return {"better": "lower"} if a_is_lowest(self.label().values) else {}

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return median_class(probabilities)
