"""The steps that a recipe asks for, and what each of them reads. Building it touches no file."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from embryoflow import components
from embryoflow.components.crop.spec import CropSettings
from embryoflow.components.embed.spec import EmbedSettings
from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.components.ingest.spec import IngestSettings
from embryoflow.components.rank.spec import Loss, RankSettings
from embryoflow.components.select.spec import SelectSettings
from embryoflow.components.smooth.spec import SmoothSettings
from embryoflow.components.unpack.spec import UnpackSettings
from embryoflow.pipelines.config import descriptions
from embryoflow.pipelines.config.schema import ModelEntry, Recipe, RoundsEntry, TaskEntry, as_data
from embryoflow.shared.errors import EmbryoflowError, suggest
from embryoflow.shared.linear.covariates import sheet_columns
from embryoflow.shared.models.weights import AUTO, PRETRAINED_HERE, Model, Weights
from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Component, Sharded
from embryoflow.shared.storage.artifact import Record
from embryoflow.shared.tasks.outcomes import Outcomes
from embryoflow.shared.tasks.scope import Scope

COMPONENTS = sorted(path.parent.name for path in Path(components.__file__).parent.glob("*/spec.py"))
EVIDENCE = ("ingest", "split", "select")  # the steps that say, in sentences, what is known of who is who


class Link(Record):
    """An output of one step or of all the shards of one; or else, by name, starting weights from outside the run."""

    steps: tuple[str, ...] = ()
    output: str = ""
    weights: str | None = None


class Node(Record):
    name: str
    component: str
    settings: dict[str, Any]
    inputs: dict[str, Link] = {}
    after: tuple[str, ...] = ()  # steps that it waits for without reading them

    def settings_as[S: Settings](self, schema: type[S]) -> S:
        return schema.model_validate(self.settings)

    @property
    def reads(self) -> list[str]:
        return [step for link in self.inputs.values() for step in link.steps]

    @property
    def weights(self) -> list[str]:
        return [link.weights for link in self.inputs.values() if link.weights]

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys([*self.reads, *self.after]))


def links(steps: str | Sequence[str], *outputs: str) -> dict[str, Link]:
    return {output: link(steps, output) for output in outputs}


def link(steps: str | Sequence[str], output: str) -> Link:
    return Link(steps=(steps,) if isinstance(steps, str) else tuple(steps), output=output)


def project[S: Settings](kind: type[S], entry: Settings) -> S:
    """Takes the settings of one kind out of a recipe's table, so that a key holds only what its step uses."""
    return kind.model_validate(entry.model_dump(include=set(kind.model_fields)))


def ingest_settings(recipe: Recipe) -> IngestSettings:
    columns = {name for entry in recipe.entries.values() for name in entry.sheet_columns}
    details = {name for entry in recipe.entries.values() for name in sheet_columns(entry.scope_names)} - columns
    return IngestSettings(
        sources=recipe.sources,
        columns=tuple(sorted(columns)),
        details=tuple(sorted(details)),
        **recipe.ingest.model_dump(),
    )


def select_settings(recipe: Recipe) -> SelectSettings:
    planes = [
        name
        for name, task in recipe.tasks.items()
        if any(it.view == "planes" for it in recipe.models_of(task).values())
    ]
    return SelectSettings(
        tasks={name: entry.task for name, entry in recipe.tasks.items()},
        rounds={name: project(Outcomes, rounds) for name, rounds in recipe.rounds.items()},
        scopes={name: project(Scope, entry) for name, entry in recipe.entries.items() if entry.scope_names},
        with_planes=tuple(planes),
        folds=recipe.split.folds,
        cropping=recipe.crop,
    )


def _encoder(network: Weights) -> dict[str, Link]:
    """Links a network to the weights that it starts from, if it has any."""
    if network.backbone.startswith(PRETRAINED_HERE):
        return links(f"pretrain-{network.backbone.removeprefix(PRETRAINED_HERE)}", "encoder")
    return {"encoder": Link(weights=network.backbone)} if network.from_outside else {}


class _Builder:
    def __init__(self, recipe: Recipe, shards: int) -> None:
        self.recipe, self.shards = recipe, shards
        self.nodes: dict[str, Node] = {}
        self.reported: dict[str, Link] = {}  # evaluate's inputs
        self.exportable: dict[str, dict[str, int]] = defaultdict(dict)  # by rounds table; see ReportedTask
        self.crop = self._prepare()

    def add(self, name: str, settings: Settings, inputs: dict[str, Link], after: Sequence[str] = ()) -> str:
        """Adds a step, whose name begins with its component's, and returns the name."""
        component, stated = name.partition("-")[0], settings.model_dump(mode="json")
        self.nodes[name] = Node(name=name, component=component, settings=stated, inputs=inputs, after=tuple(after))
        return name

    def report(self, step: str, label: str, *outputs: str) -> None:
        self.reported |= {f"{output}/{label}": link(step, output) for output in outputs}

    def _sharded(self, component: str, settings: Sharded, inputs: dict[str, Link]) -> list[str]:
        names = [component] if self.shards == 1 else [f"{component}-{shard}" for shard in range(self.shards)]
        return [
            self.add(name, settings.model_copy(update={"shard": shard, "shards": self.shards}), inputs)
            for shard, name in enumerate(names)
        ]

    def _prepare(self) -> list[str]:
        recipe = self.recipe
        drawn = {"toy": link(self.add("toy", recipe.toy, {}), "export")} if recipe.toy else {}
        unpacked = {
            f"listing/{it.name}": link(self.add(f"unpack-{it.name}", UnpackSettings(videos=it.images), {}), "listing")
            for it in recipe.sources
            if it.has_videos
        }
        frames = links(self.add("ingest", ingest_settings(recipe), drawn | unpacked), "frames")
        normalize = self._sharded("normalize", Sharded(), frames)
        brightness, sketches = links(normalize, "brightness"), links(normalize, "sketches")
        split = links(self.add("split", recipe.split, links("ingest", "embryos", "withdrawn") | sketches), "split")
        inputs = {} if recipe.segment.method == "shipped" else frames | brightness | split | links("ingest", "masks")
        if recipe.segment.start_name:
            inputs["weights"] = Link(weights=recipe.segment.start_name)
        self.add("segment", recipe.segment, inputs, after=["split"])
        inputs = frames | brightness | links("split", "refused") | links("segment", "segmenter")
        crop = self._sharded("crop", CropSettings(**recipe.crop.model_dump()), inputs)
        known = links("ingest", "embryos", "labels", "stages", "masks")
        known |= links("split", "copies")
        if recipe.outside_weights:
            known |= sketches | {f"weights/{name}": Link(weights=name) for name in recipe.outside_weights}
        self.add("select", select_settings(recipe), known | split | links(crop, "boxes"))
        self.reported |= {f"evidence/{step}": link(step, "evidence") for step in EVIDENCE}
        self.reported |= split | links("ingest", "embryos", "left_out") | links(crop, "boxes", "sheets")
        self.reported |= {"unused": link("select", "left_out")} | links("segment", "measures")
        for name, settings in recipe.pretrain.items():
            inputs = links(crop, "crops", "boxes") | split | _encoder(settings)
            step = self.add(f"pretrain-{name}", settings, inputs, after=["select"])
            self.reported |= {f"pretraining/{name}": link(step, "history")}
            self.report(step, name, "reconstructions")
        return crop

    def _pixels(self, model: Model) -> dict[str, Link]:
        return links(self.crop, "crops") | _encoder(model)

    def _embed(self, name: str, settings: EmbedSettings, selection: str, frames: Link) -> Link:
        """Adds an embed step. Adding the same one again changes nothing, so tasks share it."""
        step = f"embed-{name}-{selection}-{f'top{settings.blocks}' if settings.blocks else 'pooled'}"
        return link(self.add(step, settings, self._pixels(settings.model) | {"frames": frames}, ["select"]), "features")

    def _auto_inputs(self, name: str, model: Model, selection: str) -> dict[str, Link]:
        """Adds the one pass of `auto`'s encoders over a selection, which all tasks on those frames share."""
        inputs = links(self.crop, "crops") | {it: link("select", f"{it}-{selection}") for it in ("frames", "size")}
        for place, start in enumerate(model.starts):
            inputs |= {f"{alias}/{place}": source for alias, source in _encoder(start).items()}
        step = self.add(f"embed-{name}-{selection}-pooled", EmbedSettings(model=model, blocks=0), inputs)
        return links(self.crop, "crops") | links(step, "features", "encoder")

    def _network_inputs(self, settings: FinetuneSettings) -> dict[str, Link]:
        model, selection, inputs = settings.model, settings.task.selection, self._pixels(settings.model)
        for blocks in settings.stored_cuts:
            frames, embed = link("select", f"frames-{selection}"), EmbedSettings(model=model, blocks=blocks)
            inputs[f"features/{blocks}"] = self._embed(settings.model_name, embed, selection, frames)
        return inputs

    def _picture_free(self, name: str, entry: TaskEntry | RoundsEntry) -> None:
        """Gives evaluate what is known without a picture."""
        if entry.subgroups:
            self.reported[f"subgroups/{name}"] = link("select", f"subgroups-{name}")
        if entry.covariate_names:
            self.reported[f"predictions/{name}/covariates alone"] = link("select", f"baseline-{name}")

    def task(self, name: str, entry: TaskEntry) -> None:
        task, search = entry.task, self.recipe.search_of(entry)
        for model_name, written in self.recipe.models_of(entry).items():
            model = project(Model, written)
            settings = FinetuneSettings(
                task_name=name, model_name=model_name, task=task, model=model, folds=self.recipe.split.folds
            )
            if model.backbone == AUTO:
                inputs, outputs = self._auto_inputs(model_name, model, task.selection), ["choices"]
            else:
                own = search.model_copy(update={"blocks": written.blocks or search.blocks})
                settings = settings.model_copy(update={"search": own})
                inputs, outputs = self._network_inputs(settings), ["picture", "history"]
            inputs["samples"] = link("select", f"samples-{name}")
            step = self.add(f"finetune-{name}-{model_name}", settings, inputs)
            self.report(step, f"{name}/{model_name}", "predictions", *outputs)
        self.reported[f"samples/{name}"] = link("select", f"samples-{name}")
        self._picture_free(name, entry)

    def _smooth(
        self, name: str, entry: RoundsEntry, rank: str, inputs: dict[str, Link], **own: str | float | None
    ) -> dict[str, Link]:
        """Adds the smooth step of a rank step, and returns what a student reads of it."""
        shared = entry.model_dump(include={"alpha", "hours", "test_hours", "covariates"})
        settings = SmoothSettings.model_validate(shared | own | {"task_name": name})
        step = f"smooth-{name}-{settings.model_name.replace(' ', '-')}"
        self.add(step, settings, links(rank, "scores") | inputs)
        self.report(step, f"{name}/{settings.model_name}", "predictions", "curves", "theta")
        return links(step, "teacher", "theta")

    def _chain(self, name: str, entry: RoundsEntry, model_name: str, written: ModelEntry) -> None:
        """Adds one encoder's ridge and rounds."""
        model, outcomes = project(Model, written), {"outcomes": link("select", f"outcomes-{name}")}
        on_images = self._pixels(model) | links(self.crop, "boxes") | outcomes
        embed, span = EmbedSettings(model=model, blocks=0, hours=entry.hours), "all{:g}to{:g}h".format(*entry.hours)
        on_vectors = on_images | {"features": self._embed(model_name, embed, span, on_images["boxes"])}
        convex = RankSettings(model=model, convex=True, hours=entry.hours, folds=entry.folds)
        ridge = self.add(f"rank-{name}-{model_name}-ridge", convex, on_vectors)
        self._smooth(name, entry, ridge, outcomes, model_name=f"{model_name} ridge", alpha=1)
        self.exportable[name][f"{model_name} ridge"] = 1
        ranking = entry.ranking_of(written).model_dump() | {"hours": entry.hours, "test_hours": entry.test_hours}
        known = outcomes | links(ridge, "guide") if entry.guide and entry.rounds > 1 else outcomes

        def add_round(number: int, loss: Loss, teacher: dict[str, Link], suffix: str = "") -> dict[str, Link]:
            first, second = (f"{model_name} {letter}{suffix}" for letter in ascii_uppercase[2 * number :][:2])
            settings = RankSettings(model=model, loss=loss, **ranking)
            inputs = (on_images if settings.blocks else on_vectors) | teacher
            rank = self.add(f"rank-{name}-{first.replace(' ', '-')}", settings, inputs)
            self.exportable[name][second] = number + 1 if number and not suffix else 0
            return self._smooth(name, entry, rank, known, frame_model=first, model_name=second)

        first_teacher, (main, *others) = add_round(0, "pairs", {}), dict.fromkeys(entry.loss)
        for loss in others if entry.rounds > 1 else ():
            add_round(1, loss, first_teacher, f" {loss}")
        teacher = first_teacher
        for number in range(1, entry.rounds):
            teacher = add_round(number, main, teacher)

    def rounds(self, name: str, entry: RoundsEntry) -> None:
        for model_name, written in self.recipe.models_of(entry).items():
            self._chain(name, entry, model_name, written)
        self.reported[f"predictions/{name}/outside scores"] = link("select", f"scores-{name}")
        self._picture_free(name, entry)

    def evaluate(self) -> None:
        recipe = self.recipe
        cards = {name: descriptions.task_card(recipe, entry) for name, entry in recipe.tasks.items()}
        for name, rounds in recipe.rounds.items():
            cards[name] = descriptions.rounds_card(recipe, rounds, self.exportable[name])
            self.reported[f"outcomes/{name}"] = link("select", f"outcomes-{name}")
        settings = EvaluateSettings(
            title=recipe.name,
            tasks=cards,
            methods=tuple(descriptions.methods(recipe)),
            synthetic=recipe.toy is not None,
            recipe=as_data(recipe),
            **recipe.evaluate.model_dump(),
        )
        self.add("evaluate", settings, self.reported)


def build_graph(recipe: Recipe, shards: int = 1) -> list[Node]:
    """Lists a recipe's steps, in an order in which they can run."""
    builder = _Builder(recipe, shards)
    for name, task in recipe.tasks.items():
        builder.task(name, task)
    for name, rounds in recipe.rounds.items():
        builder.rounds(name, rounds)
    builder.evaluate()
    return list(builder.nodes.values())


def is_named(step: str, name: str) -> bool:
    """Tells whether a step has that name, wholly or as its first words."""
    return f"{step}-".startswith(f"{name}-")


def named(nodes: Sequence[Node], name: str) -> set[str]:
    """Finds the step of that name, or all whose names begin so: `crop`, `finetune-ploidy`."""
    found = {node.name for node in nodes if is_named(node.name, name)}
    if not found:
        raise EmbryoflowError(f'There is no step "{name}". {suggest(name, (node.name for node in nodes))}')
    return found


def upstream(nodes: Sequence[Node], names: Iterable[str]) -> list[Node]:
    """Returns those steps, and all that they need."""
    wanted = set(names)
    for node in reversed(nodes):
        wanted.update(node.needs if node.name in wanted else ())
    return [node for node in nodes if node.name in wanted]


def downstream(nodes: Sequence[Node], names: Iterable[str]) -> set[str]:
    """Returns those steps, and all that read from them."""
    reached = set(names)
    for node in nodes:
        if any(reached.intersection(source.steps) for source in node.inputs.values()):
            reached.add(node.name)
    return reached


def component_of(node: Node) -> Component[Any]:
    return import_module(f"embryoflow.components.{node.component}.spec").COMPONENT
