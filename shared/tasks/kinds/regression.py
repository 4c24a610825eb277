"""A number, such as a grade or the hour of blastulation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal

from embryoflow.shared.data.text import plain
from embryoflow.shared.evaluation import baselines
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Averaged, Chart, Reporting
from embryoflow.shared.tasks.labelled import LabelledTask
from embryoflow.shared.tasks.numeric import NumericTask

LETTER_GRADE = re.compile(r"\d? ?([a-f][-+]?/?){1,2}")  # A, B+, A/B, AB or 4AB


def _a_is_lowest(values: Mapping[str, float]) -> bool:
    """Tells whether the values number letter grades from A upwards."""
    grades = {plain(text): value for text, value in values.items() if LETTER_GRADE.fullmatch(plain(text))}
    others = [value for grade, value in grades.items() if re.search("[b-f]", grade)]
    best = [value for grade, value in grades.items() if not re.search("[b-f]", grade)]
    return bool(best and others) and min(best) <= min(others) and max(best) < max(others)


def _charts(averaged: Averaged) -> Iterator[Chart]:
    from embryoflow.shared.evaluation import figures

    image = figures.predicted_against_true(averaged.by_model[averaged.lead])
    yield Chart(f"{averaged.lead}, averaged over its folds.", image)


class RegressionTask(NumericTask, LabelledTask):
    kind: Literal["regression"]
    values: dict[str, float] = {}

    reporting = Reporting(
        metrics_named("mae", "spearman"),
        baselines={baselines.MEDIAN: baselines.median},
        charts=_charts,
        ranks_cycles=True,
        recognises=lambda rows: True,
    )

    def inferred_keys(self) -> dict[str, object]:
        return {"better": "lower"} if _a_is_lowest(self.values) else {}
