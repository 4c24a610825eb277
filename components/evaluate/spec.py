"""evaluate: metrics with intervals, comparisons, and the report."""

from typing import Any

from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Component

ROUNDS = "rounds"  # the kind of the ranking rounds' predictions


class ReportedTask(Settings):
    kind: str
    stages: tuple[str, ...] = ()  # or any other classes
    covariates: tuple[str, ...] = ()
    without_picture: tuple[str, ...] = ()  # models of age alone
    outside: tuple[str, ...] = ()  # scores that came from the sheet


class EvaluateSettings(Settings):
    title: str
    tasks: dict[str, ReportedTask]
    resamples: int = 2000
    synthetic: bool = False
    recipe: dict[str, Any] = {}


COMPONENT = Component(EvaluateSettings, revision=3)
