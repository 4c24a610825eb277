"""evaluate: metrics with intervals, comparisons, and the report."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from embryoflow.shared.models.weights import PRETRAINED_HERE, Model
from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Component
from embryoflow.shared.storage.artifact import digest

ROUNDS = "rounds"  # the kind of the ranking rounds' predictions


class ReportedTask(Settings):
    kind: str
    question: str = ""  # what is predicted, and from what
    networks: dict[str, str] = {}  # each model, in words
    stages: tuple[str, ...] = ()  # or any other classes
    covariates: tuple[str, ...] = ()
    without_picture: tuple[str, ...] = ()  # models of age alone
    # The rounds' models of whole films. Where validation cannot tell them apart, the higher number is preferred:
    # a later student to an earlier one, those to the ridge, and the ridge to round B.
    exportable: dict[str, int] = {}
    outside: tuple[str, ...] = ()  # scores that came from the sheet
    embryologists: tuple[str, ...] = ()  # those of them that are a person's
    given_at: dict[str, float] = {}  # the hours of those that state one; the others are of the test hour
    pretraining_shares: tuple[dict[str, float], ...] = ()  # for each series of models that differ in nothing else


def pretraining_shares(models: Mapping[str, Model], pretrain: Mapping[str, Settings]) -> tuple[dict[str, float], ...]:
    """Finds the series of models that differ only in the `fraction` of their pretraining, and each model's fraction."""
    tables = {PRETRAINED_HERE + name: table.model_dump(mode="json") for name, table in pretrain.items()}
    series: dict[str, dict[str, float]] = defaultdict(dict)
    for name, model in models.items():
        match [start.backbone for start in model.starts if start.backbone in tables]:
            case [encoder]:
                other_settings = [tables[encoder] | {"fraction": None}, model.model_dump_json().replace(encoder, "")]
                series[digest(other_settings)][name] = tables[encoder]["fraction"]
    return tuple(shares for shares in series.values() if len(set(shares.values())) > 1)


class EvaluateSettings(Settings):
    title: str
    tasks: dict[str, ReportedTask]
    methods: tuple[str, ...] = ()  # sentences
    resamples: int = 2000
    synthetic: bool = False
    recipe: dict[str, Any] = {}


COMPONENT = Component(EvaluateSettings, revision=5)
