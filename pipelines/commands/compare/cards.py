"""What several inputs say of one task, as one description, and the name that each of their models goes by."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.kinds import REPORTINGS, kind_of
from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.patients.parts import VALIDATION

Cards = Mapping[str, ReportedTask]  # by input, of those that describe the task
Names = Mapping[tuple[str, str], str]  # by input and model


def _require_same(task: str, what: str, by_input: Mapping[str, object]) -> None:
    if len({plain(str(value)) for value in by_input.values()}) > 1:
        each = "; ".join(f"{value} in {label}" for label, value in by_input.items())
        raise EmbryoflowError(
            f"The task {task} differs in its {what}: {each}. Only tasks that are the same can be set side by side."
        )


def refuse_other_tasks(task: str, rows: pd.DataFrame, cards: Cards, told: str | None) -> None:
    """Stops where the inputs mean different things by one name. A kind that was told overrides a file's."""
    stated = rows[rows["kind"].isin(REPORTINGS) & (told is None)].groupby("input")["kind"].first().to_dict()
    _require_same(task, "kind", stated | {label: card.kind for label, card in cards.items()})
    _require_same(task, "classes", {label: ", ".join(card.stages) for label, card in cards.items() if card.stages})
    counts = rows.dropna(subset="probabilities").groupby("input")["probabilities"].first().map(len).to_dict()
    _require_same(
        task, "number of classes", {label: len(it.stages) for label, it in cards.items() if it.stages} | counts
    )
    with_curves = rows["input"].isin(rows["input"][rows["curve"]].unique())
    hours = rows[with_curves & ~rows["curve"]].groupby("input")["hours"].max()
    _require_same(task, "test hour", hours.map("{:g} h".format).to_dict())


def kind_among(task: str, rows: pd.DataFrame, cards: Cards, told: str | None) -> str:
    return kind_of(task, rows, next((card.kind for card in cards.values()), told))


def _agree(rows: pd.DataFrame) -> bool:
    """Tells whether the inputs' rows of a model give the same answers, wherever several give one."""
    answers = pd.DataFrame({"prediction": rows["prediction"]})
    if rows["probabilities"].notna().all():
        answers = answers.join(pd.DataFrame(rows["probabilities"].tolist(), rows.index))
    first = answers.groupby([rows[key] for key in ("fold", "embryo", "sample")], dropna=False).transform("first")
    return np.allclose(answers, first, rtol=1e-6, atol=1e-9)


def model_names(rows: pd.DataFrame, kind: str, cards: Cards) -> Names:
    """Puts its input's label before each model, except a baseline or outside score on which the inputs agree."""
    given = {name for card in cards.values() for name in (*card.outside, *card.without_picture)}
    names: dict[tuple[str, str], str] = {}
    for model, own in rows.groupby("model", sort=False):
        hours = {card.given_at[model] for card in cards.values() if model in card.given_at}
        shared = model in (*given, *REPORTINGS[kind].baseline_names) and len(hours) <= 1 and _agree(own)
        names |= {(label, model): model if shared else f"{label}: {model}" for label in own["input"].unique()}
    return names


def _same_folds(rows: pd.DataFrame, cards: Cards) -> bool:
    """Tells whether the rounds of every input were validated on the same embryos in the same folds."""
    validation, folds = rows[rows["part"] == VALIDATION], set()
    for label, card in cards.items():
        own = validation[(validation["input"] == label) & validation["model"].isin(card.exportable)]
        folds.add(frozenset(zip(own["fold"], own["embryo"], strict=True)))
    return len(folds) == 1 and all(folds)


def joint_card(rows: pd.DataFrame, kind: str, cards: Cards, names: Names) -> ReportedTask:
    """Keeps what every input says alike, and lists all their models under their new names."""
    everyone = {label: cards.get(label, ReportedTask(kind=kind)) for label in rows["input"].unique()}
    first, *others = (dict(card) for card in everyone.values())
    alike = {key: value for key, value in first.items() if all(other[key] == value for other in others)}

    def listed(key: str, *more: str) -> tuple[str, ...]:
        """An input that describes nothing is taken to mean by a model's name what the others do."""
        own = {label: {*more, *getattr(card, key)} for label, card in cards.items()}
        anyones = set(more).union(*own.values())
        return tuple(dict.fromkeys(name for (label, model), name in names.items() if model in own.get(label, anyones)))

    def renamed(label: str, by_model: Mapping[str, float]) -> dict[str, float]:
        return {names[label, model]: value for model, value in by_model.items() if (label, model) in names}

    given_at: dict[str, float] = {}
    exportable: dict[str, float] = {}
    for label, card in cards.items():
        given_at |= renamed(label, card.given_at)
        exportable |= renamed(label, card.exportable)
    baselines = REPORTINGS[kind].baseline_names
    joint = {
        "stages": next((card.stages for card in cards.values() if card.stages), ()),
        "without_picture": tuple(name for name in listed("without_picture", *baselines) if name not in baselines),
        "networks": {f"{label}: {name}": it for label, card in cards.items() for name, it in card.networks.items()},
        "outside": listed("outside"),
        "embryologists": listed("embryologists"),
        "given_at": given_at,
        "exportable": exportable if _same_folds(rows, everyone) else {},  # their rule pairs the models within folds
        "pretraining_shares": [renamed(label, it) for label, card in cards.items() for it in card.pretraining_shares],
    }
    return ReportedTask.model_validate(alike | joint)
