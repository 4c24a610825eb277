"""evaluate: metrics with intervals, comparisons, and the report."""

from typing import Any, Literal

from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Component
from embryoflow.shared.tasks.task import Kind

ReportedKind = Kind | Literal["rounds"]


class ReportedTask(Settings):
    kind: ReportedKind
    stages: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()  # scores that came from the sheet


class EvaluateSettings(Settings):
    title: str
    tasks: dict[str, ReportedTask]
    resamples: int = 2000
    synthetic: bool = False
    recipe: dict[str, Any] = {}


COMPONENT = Component(EvaluateSettings, revision=2)
