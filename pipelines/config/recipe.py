"""A recipe says what to learn."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator

from embryoflow.components.ingest.spec import Source
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.rank.spec import Ranking
from embryoflow.components.segment.spec import SegmentSettings
from embryoflow.components.smooth.spec import Alpha
from embryoflow.components.split.spec import SplitSettings
from embryoflow.components.toy.spec import TOY, ToySettings
from embryoflow.pipelines.config.keys import misplaced_keys
from embryoflow.pipelines.config.presets import PRESETS
from embryoflow.pipelines.config.toml import override, read_toml, resolve_path, validate
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import Problems, suggest
from embryoflow.shared.models.weights import AGE, PRETRAINED_HERE, Model
from embryoflow.shared.settings import Blocks, Cropping, Name, OneOrMore, Search, Settings
from embryoflow.shared.tasks.outcomes import Outcomes
from embryoflow.shared.tasks.task import Task

RECIPES = Path(__file__).parents[1] / "recipes"
LETTER_GRADE = re.compile(r"\d? ?([a-f][-+]?/?){1,2}")  # A, B+, A/B, AB or 4AB


class ModelEntry(Model):
    blocks: OneOrMore[Blocks] | None = None  # in place of the task's

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "preset" not in data:
            return data
        own = {key: value for key, value in data.items() if key != "preset"}
        if str(data["preset"]) not in PRESETS:
            raise ValueError(f'There is no preset "{data["preset"]}". {suggest(str(data["preset"]), PRESETS)}')
        return PRESETS[data["preset"]] | own


class TaskEntry(Task, Search):
    models: OneOrMore[str] | None = None  # by default all that fit the task

    def suits(self, model: Model) -> bool:
        if model.backbone == AGE:
            return self.kind in ("binary", "regression")
        views = {
            "frames": True,
            "clip": bool(self.video),
            "planes": not self.video and self.kind in ("stage", "binary", "regression"),
        }
        return (
            views[model.view] and {"softmax": "stage", "medsam": "components"}.get(model.head, self.kind) == self.kind
        )


class RoundsEntry(Outcomes, Ranking):
    models: OneOrMore[str] | None = None
    rounds: Annotated[int, Field(ge=1, le=13)] = 3  # of rank and smooth: three are A to F
    alpha: Alpha = 0.05

    def suits(self, model: Model) -> bool:
        return model.backbone != AGE and model.view == "frames" and model.head == "linear"


class Ingest(Settings):
    frames_per_part: Annotated[PositiveInt, Field(le=100_000)] = 8192


class Evaluation(Settings):
    resamples: Annotated[int, Field(ge=100, le=100_000)] = 2000


class Recipe(Settings):
    name: str = "study"
    toy: ToySettings | None = None
    sources: Annotated[tuple[Source, ...], Field(min_length=1)]
    ingest: Ingest = Ingest()
    split: SplitSettings = SplitSettings()
    segment: SegmentSettings = SegmentSettings()
    crop: Cropping = Cropping()
    pretrain: dict[Name, PretrainSettings] = {}
    models: dict[Name, ModelEntry] = {}
    finetune: Search = Search()  # defaults for every task
    tasks: dict[Name, TaskEntry] = {}
    rounds: dict[Name, RoundsEntry] = {}
    evaluate: Evaluation = Evaluation()

    def models_of(self, entry: TaskEntry | RoundsEntry) -> dict[str, ModelEntry]:
        names = entry.models or [name for name, model in self.models.items() if entry.suits(model)]
        return {name: self.models[name] for name in names}

    @property
    def outside_weights(self) -> list[str]:
        """The names of all starting weights that the run does not make itself."""
        entries: list[TaskEntry | RoundsEntry] = [*self.tasks.values(), *self.rounds.values()]
        starts = [*(model for it in entries for model in self.models_of(it).values()), *self.pretrain.values()]
        return sorted({*(it.backbone for it in starts if it.from_outside), *filter(None, [self.segment.start_name])})

    @property
    def outside_paths(self) -> list[str]:
        """Every folder and sheet that steps read from outside the store."""
        paths = [self.split.file]
        for source in self.sources:
            paths += [source.images, source.sheet, source.hours_table, *(it.folder for it in source.masks.values())]
        return sorted({path for path in paths if path and not path.startswith(TOY)})

    @model_validator(mode="after")
    def _names_refer_to_something(self) -> Self:
        for kind, names in (
            ("sources", [source.name for source in self.sources]),
            ("tasks and rounds", [*self.tasks, *self.rounds]),
            ("models", [*self.models]),
        ):
            if len({name.casefold() for name in names}) < len(names):
                raise ValueError(f"Two {kind} have the same name.")
        if self.toy is None and any(source.images.startswith(TOY) for source in self.sources):
            raise ValueError(f'A path that starts with "{TOY}" needs a [toy] table.')
        for name, model in self.models.items():
            made = model.backbone.removeprefix(PRETRAINED_HERE)
            if made != model.backbone and made not in self.pretrain:
                raise ValueError(f"models.{name} needs a [pretrain.{made}] table. {suggest(made, self.pretrain)}")
        entries: dict[str, TaskEntry | RoundsEntry] = {**self.tasks, **self.rounds}
        for name, entry in entries.items():
            for wanted in entry.models or ():
                if wanted not in self.models:
                    raise ValueError(f'{name} names the model "{wanted}". {suggest(wanted, self.models)}')
                if not entry.suits(self.models[wanted]):
                    raise ValueError(f"The model {wanted} does not fit the input or the target of {name}.")
            ageless = not any(source.columns.age for source in self.sources)
            if ageless and any(model.backbone == AGE for model in self.models_of(entry).values()):
                raise ValueError(f"{name} has a model of age alone, but no source has `columns.age`.")
            if not self.models_of(entry):
                raise ValueError(f'{name} has no model. Add one: [models.resnet] backbone = "resnet18.a1_in1k".')
        for name, rounds in self.rounds.items():
            if rounds.folds > self.split.folds:
                raise ValueError(f"rounds.{name} asks for more folds than the split's {self.split.folds}.")
            if not rounds.hours[0] <= rounds.test_hours <= rounds.hours[1] or rounds.hours[0] == rounds.hours[1]:
                raise ValueError(f"rounds.{name}: `hours` is a first and a last hour, with `test_hours` between them.")
        return self


def _anchor_paths(data: dict[str, Any], folder: Path) -> None:
    """In a validated recipe. Weights are a folder if there is one, or if they are written like a path."""
    masks = [mask for source in data["sources"] for mask in source.get("masks", {}).values()]
    for table in (*data["sources"], *masks, data.get("split", {})):
        for key in table.keys() & {"images", "sheet", "hours_table", "path", "file"}:
            table[key] = resolve_path(table[key], folder)
    for table in (*data.get("models", {}).values(), *data.get("pretrain", {}).values(), data.get("segment", {})):
        for key in table.keys() & {"backbone", "weights"}:
            name = table[key]
            if name.startswith((".", "~")) or (folder / name / "model.safetensors").is_file():
                table[key] = resolve_path(name, folder)


def as_data(recipe: Recipe) -> dict[str, Any]:
    """Only what was written, so that a task still inherits from [finetune]."""
    return recipe.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def _a_is_lowest(values: Mapping[str, float]) -> bool:
    """Whether the values number letter grades from A upwards."""
    grades = {plain(text): value for text, value in values.items() if LETTER_GRADE.fullmatch(plain(text))}
    others = [value for grade, value in grades.items() if re.search("[b-f]", grade)]
    best = [value for grade, value in grades.items() if not re.search("[b-f]", grade)]
    return bool(best and others) and min(best) <= min(others) and max(best) < max(others)


def _overridden(data: dict[str, Any], assignments: Sequence[str], name: str) -> tuple[Recipe, list[str]]:
    """Returns the recipe with its overrides, and a problem for each key that does not apply."""
    written = override(copy.deepcopy(data), assignments)
    recipe, overrides = validate(Recipe, written, name), [it.partition("=")[0].strip() for it in assignments]
    if "tasks" in overrides and "finetune" not in overrides:  # the file's defaults were written for other tasks
        defaults = written.get("finetune", {})
        written["finetune"] = {key: defaults[key] for key in defaults if f"finetune.{key}" in overrides}
    return recipe, [f"{name}, {problem}" for problem in misplaced_keys(recipe, written)]


def parse_recipe(data: dict[str, Any], assignments: Iterable[str], folder: Path, name: str) -> Recipe:
    """Reads a run's stored recipe. Only the overrides are held to the rules on where keys apply."""
    recipe, problems = _overridden(data, list(assignments), name)
    _, stored = _overridden(data, [], name)
    Problems(problem for problem in problems if problem not in stored).raise_any()
    _anchor_paths(data := as_data(recipe), folder)
    return validate(Recipe, data, name)


def load_recipe(path: Path, assignments: Iterable[str] = ()) -> Recipe:
    """Reads a recipe's file, and refuses any key that does not apply."""
    recipe, problems = _overridden({"name": path.stem} | read_toml(path), list(assignments), path.name)
    Problems(problems).raise_any()
    _anchor_paths(data := as_data(recipe), path.parent)
    for name, task in recipe.tasks.items():
        if task.kind == "regression" and _a_is_lowest(task.values):
            data["tasks"][name].setdefault("better", "lower")
    return validate(Recipe, data, path.name)
