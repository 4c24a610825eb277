"""What the report is told of a recipe: each task's card, and the sentences of its methods."""

from collections.abc import Iterator
from string import ascii_uppercase

from embryoflow.components.evaluate.spec import ROUNDS, ReportedTask, pretraining_shares
from embryoflow.pipelines.config.schema import ModelEntry, Recipe, RoundsEntry, TaskEntry
from embryoflow.shared.models.auto import public_name
from embryoflow.shared.models.weights import AGE, AUTO, PRETRAINED_HERE, Weights

OBJECTIVES = {"mae": "a masked autoencoder", "simmim": "SimMIM", "ijepa": "I-JEPA"}
SEGMENTERS = {
    "shipped": "a U-Net that was trained beforehand",
    "femi": "a network that was trained on masks of the training patients",
    "erlich": "a U-Net that was trained on masks of the training patients",
}


def _start(weights: Weights) -> str:
    if weights.backbone.startswith(PRETRAINED_HERE):
        return f"the encoder “{weights.backbone.removeprefix(PRETRAINED_HERE)}” that was pretrained here"
    return public_name(weights.backbone) + ("" if weights.pretrained else " from random weights")


def _trained(blocks: object) -> str:
    return {0: "a head", 1: "the last block", "all": "every block"}.get(blocks, f"the last {blocks} blocks")


def _network(model: ModelEntry, blocks: tuple[object, ...]) -> str:
    if model.backbone == AGE:
        return "of the oocyte's age, with no picture"
    if model.backbone == AUTO:
        return f"calibrated ridge heads, given {' and '.join(map(_start, model.starts))}"
    return f"{_start(model)}, training {' or '.join(map(_trained, blocks))}"


def _question(what: str, entry: TaskEntry | RoundsEntry) -> str:
    also = f", and {', '.join(entry.covariate_names)}" if entry.covariate_names else ""
    return f"{what}{also}." + (f" Only where {entry.where_in_words}." if entry.where else "")


def task_card(recipe: Recipe, entry: TaskEntry) -> ReportedTask:
    task, models = entry.task, recipe.models_of(entry)
    blocks = {name: model.blocks or recipe.search_of(entry).blocks for name, model in models.items()}
    return ReportedTask(
        kind=task.kind,
        question=_question(task.question, entry),
        networks={name: _network(it, ("all",) if task.whole_network else blocks[name]) for name, it in models.items()},
        stages=task.class_names,
        covariates=entry.covariate_names,
        without_picture=tuple(name for name, model in models.items() if model.backbone == AGE),
        pretraining_shares=pretraining_shares(models, recipe.pretrain),
    )


def rounds_card(recipe: Recipe, entry: RoundsEntry, exportable: dict[str, int]) -> ReportedTask:
    question = (
        f"Ranks embryos by their chance of implanting, from the film from {entry.hours[0]:g} to {entry.test_hours:g} h"
    )
    rounds = f"a ridge and Erlich et al.'s rounds A to {ascii_uppercase[2 * entry.rounds - 1]}"
    networks = {
        name: f"{rounds} on {_network(it, (entry.ranking_of(it).blocks,))}"
        for name, it in recipe.models_of(entry).items()
    }
    return ReportedTask(
        kind=ROUNDS,
        question=_question(question, entry),
        networks=networks,
        covariates=entry.covariates,
        outside=tuple(entry.scores),
        exportable=exportable,
        embryologists=tuple(name for name, score in entry.scores.items() if score.embryologist),
        given_at={name: score.hours for name, score in entry.scores.items() if score.hours is not None},
    )


def methods(recipe: Recipe) -> Iterator[str]:
    """Yields what the recipe alone says of the split, the crops and pretraining."""
    how = "as a file prescribed" if recipe.split.file else "at random, and before any training"
    yield f"Patients were split {how}, so that all embryos of one patient are in one part."
    yield (
        f"Training patients were cut into {recipe.split.folds} folds. Each fold's model learned from the other folds, "
        "and its own served for early stopping, calibration and the choice of settings and of the model."
    )
    yield f"Each frame was cropped to the embryo at {recipe.crop.size} pixels, by {SEGMENTERS[recipe.segment.method]}."
    if recipe.outside_weights:
        yield "If the study's pictures are public, starting weights from elsewhere may have seen them."
    for name, it in recipe.pretrain.items():
        objective = OBJECTIVES.get(it.objective, it.objective)
        share = "the" if it.fraction == 1 else f"{it.fraction:.0%} of the"
        yield (
            f"The encoder “{name}” ({_start(it)}) was pretrained as {objective} on {share} training "
            f"embryos, without labels, for at most {it.epochs} epochs."
        )
