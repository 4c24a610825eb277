"""A number, such as a score or the hour of blastulation."""

__lazy_modules__ = ["embryoflow.shared.evaluation.figures"]

from collections.abc import Iterator
from typing import Literal

from embryoflow.shared.evaluation import baselines
from embryoflow.shared.evaluation.figures import predicted_against_true
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Averaged, Chart, Reporting
from embryoflow.shared.tasks.labelled import LabelledTask
from embryoflow.shared.tasks.labels import a_is_lowest
from embryoflow.shared.tasks.numeric import NumericTask


def _charts(averaged: Averaged) -> Iterator[Chart]:
    image = predicted_against_true(averaged.by_model[averaged.lead])
    yield Chart(f"The answers of {averaged.lead}. Right ones lie on the dotted line.", image, name="answers")


class RegressionTask(NumericTask, LabelledTask):
    kind: Literal["regression"]
    values: dict[str, float] = {}

    reporting = Reporting(
        metrics_named("mae", "spearman"),
        baselines={baselines.MEDIAN: baselines.median},
        from_number=baselines.broken_line,
        within="spearman",
        charts=_charts,
        ranks_cycles=True,
        recognises=lambda rows: True,
    )

    def inferred_keys(self) -> dict[str, object]:
        return {"better": "lower"} if a_is_lowest(self.values) else {}
