"""The tables of a recipe, which says what to learn."""

from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PositiveInt,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from embryoflow.components.ingest.spec import Source
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.rank.spec import ON_IMAGES, Loss, Ranking
from embryoflow.components.segment.spec import SegmentSettings
from embryoflow.components.split.spec import SplitSettings
from embryoflow.components.toy.spec import TOY, ToySettings
from embryoflow.pipelines.config.presets import PRESETS
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import suggest
from embryoflow.shared.linear.covariates import OOCYTE_AGE, refuse_labels
from embryoflow.shared.models import auto
from embryoflow.shared.models.weights import AGE, AUTO, PRETRAINED_HERE, S3D, Model, Weights
from embryoflow.shared.settings import Blocks, Cropping, Name, OneOrMore, Search, Settings, refuse_unknown_keys
from embryoflow.shared.tasks.kinds import TASK_KEYS, AnyTask, parse_task
from embryoflow.shared.tasks.outcomes import Outcomes
from embryoflow.shared.tasks.scope import Scope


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


class TaskEntry(Search, Scope):
    """A [tasks.NAME] table, in which the keys of the task stand beside those of its training."""

    task: AnyTask
    models: OneOrMore[str] | None = None  # by default all that fit the task

    @model_validator(mode="before")
    @classmethod
    def _nest_task(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        refuse_unknown_keys(data, [*sorted(TASK_KEYS), *Search.model_fields, *Scope.model_fields, "models"])
        task = parse_task({key: value for key, value in data.items() if key in TASK_KEYS})
        return {key: value for key, value in data.items() if key not in TASK_KEYS} | {"task": task}

    @model_serializer(mode="wrap")
    def _flatten_task(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        data = dump(self)
        return data.pop("task", {}) | data

    @property
    def sheet_columns(self) -> list[str]:
        return self.task.sheet_columns

    @property
    def label_columns(self) -> list[str]:
        return self.task.label_columns

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return self.task.covariate_names

    def suits(self, model: Model) -> bool:
        return self.task.suits(model)


class RoundsEntry(Outcomes, Ranking, Scope):
    models: OneOrMore[str] | None = None
    rounds: Annotated[int, Field(ge=1, le=13)] = 3  # of rank and smooth: three are A to F
    loss: OneOrMore[Loss] = ("pairs",)  # any but the first is an ablation: one more student of round B
    guide: bool = True

    def ranking_of(self, model: ModelEntry) -> Ranking:
        blocks = model.blocks[0] if model.blocks else self.blocks
        written = self.model_dump(include=self.model_fields_set & set(Ranking.model_fields))
        return Ranking.model_validate((ON_IMAGES if blocks else {}) | written | {"blocks": blocks})

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return self.covariates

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

    @field_validator("models", mode="before")
    @classmethod
    def _auto_needs_no_backbone(cls, models: Any) -> Any:
        table = models.get(AUTO) if isinstance(models, dict) else None
        return (
            models | {AUTO: {"backbone": AUTO} | table} if isinstance(table, dict) and "preset" not in table else models
        )

    @property
    def entries(self) -> dict[str, TaskEntry | RoundsEntry]:
        return {**self.tasks, **self.rounds}

    def models_of(self, entry: TaskEntry | RoundsEntry) -> dict[str, ModelEntry]:
        """Returns the models that it names, or else all that fit it, or else `auto`."""
        names = entry.models or [name for name, model in self.models.items() if entry.suits(model)] or [AUTO]
        return {name: self._configured(self._known_models[name], entry) for name in names}

    @property
    def _known_models(self) -> dict[str, ModelEntry]:
        return {AUTO: ModelEntry(backbone=AUTO)} | self.models

    def _configured(self, model: ModelEntry, entry: TaskEntry | RoundsEntry) -> ModelEntry:
        """Gives `auto` its encoders. Where no linear head can answer, it is the first of them, trained as any other."""
        if model.backbone != AUTO:
            return model
        own = (Weights(backbone=PRETRAINED_HERE + name) for name in self.pretrain)
        encoders = model.encoders or (*auto.ENCODERS, *own)
        if isinstance(entry, TaskEntry) and entry.task.family:
            return model.model_copy(update={"encoders": encoders})
        return ModelEntry.model_validate(encoders[0].model_dump())

    def search_of(self, entry: TaskEntry) -> Search:
        """Returns the task's own training keys over the defaults of [finetune]."""
        own = entry.model_fields_set & set(Search.model_fields)
        return self.finetune.model_copy(update={key: getattr(entry, key) for key in own})

    @property
    def outside_weights(self) -> list[str]:
        """The names of all starting weights that the run does not make itself."""
        models = [model for it in self.entries.values() for model in self.models_of(it).values()]
        starts = [*(start for model in models for start in model.starts), *self.pretrain.values()]
        return sorted({*(it.backbone for it in starts if it.from_outside), *filter(None, [self.segment.start_name])})

    @property
    def outside_paths(self) -> list[str]:
        """Every folder and sheet that steps read from outside the store."""
        paths = [path for source in self.sources for path in (*source.outside_folders, *source.outside_sheets)]
        return sorted({*paths, *filter(None, [self.split.file])})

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
            for start in model.starts:
                made = start.backbone.removeprefix(PRETRAINED_HERE)
                if made != start.backbone and made not in self.pretrain:
                    raise ValueError(f"models.{name} needs a [pretrain.{made}] table. {suggest(made, self.pretrain)}")
                if start is not model and start.backbone in (AGE, AUTO, S3D):
                    raise ValueError(f'models.{name}: "{start.backbone}" is no encoder of single pictures.')
        for name, entry in self.entries.items():
            for wanted in entry.models or self.models_of(entry):
                if wanted not in self._known_models:
                    raise ValueError(f'{name} names the model "{wanted}". {suggest(wanted, self._known_models)}')
                if not entry.suits(self._known_models[wanted]):
                    raise ValueError(f"The model {wanted} does not fit the input or the target of {name}.")
            ageless = not any(source.columns.age for source in self.sources)
            if ageless and any(model.backbone == AGE for model in self.models_of(entry).values()):
                raise ValueError(f"{name} has a model of age alone, but no source has `columns.age`.")
            if ageless and OOCYTE_AGE in (*entry.covariate_names, *entry.scope_names):
                raise ValueError(f"{name} takes the oocyte's age, but no source has `columns.age`.")
        divided = [source.name for source in self.sources if source.columns.cohort]
        for name, table in self.tasks.items():
            if named := [cohort for cohort in table.task.external if cohort in divided]:
                raise ValueError(
                    f"tasks.{name}: `external` names the source {named[0]}, which `columns.cohort` divides. "
                    "List its cohorts, and if one of them has the source's name, rename the source."
                )
        for name, rounds in self.rounds.items():
            if rounds.folds > self.split.folds:
                raise ValueError(f"rounds.{name} asks for more folds than the split's {self.split.folds}.")
            if not rounds.hours[0] <= rounds.test_hours <= rounds.hours[1] or rounds.hours[0] == rounds.hours[1]:
                raise ValueError(f"rounds.{name}: `hours` is a first and a last hour, with `test_hours` between them.")
        return self

    @model_validator(mode="after")
    def _scopes_give_nothing_away(self) -> Self:
        """Refuses a subgroup that is the label, and IDs, since the report prints subgroups and conditions."""
        ids = {plain(title) for source in self.sources for title in source.id_columns}
        for name, entry in self.entries.items():
            refuse_labels(entry.subgroups, entry.label_columns, f"subgroup of {name}")
            if named := [title for title in entry.scope_names if plain(title) in ids]:
                raise ValueError(
                    f'"{named[0]}" names embryos, cycles or people, which the report must not, so it cannot be in '
                    f"`subgroups` or `where` of {name}. A source's `leave_out` drops patients, and its "
                    "`cycle_numbers = true` says that cycles only count 1, 2..."
                )
        return self


def as_data(recipe: Recipe) -> dict[str, Any]:
    """Returns only what was written, so that a task still inherits from [finetune]."""
    return recipe.model_dump(mode="json", exclude_unset=True, exclude_none=True)
