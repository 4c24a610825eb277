"""Where each key of a recipe applies. One that is written anywhere else would be ignored or misapplied."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.segment.spec import SegmentSettings
from embryoflow.shared.data.text import plain
from embryoflow.shared.models.weights import AGE, PRETRAINED_HERE, S3D
from embryoflow.shared.settings import Blocks, Search

if TYPE_CHECKING:
    from embryoflow.pipelines.config.recipe import ModelEntry, Recipe, RoundsEntry, TaskEntry

# Keys, whether they apply to the table at hand, and the words that follow "It applies only".
Rule = tuple[str, bool, str]

# --set cannot remove a key, so these may stand anywhere once they are false, 0 or empty.
SWITCHES = {"turns", "saliency", "stage_times", "ablation", "bands", "values"}
OUTCOME_LABELS = ("kid", "discarded", "blastocyst", "aneuploid")
WITH_PLATEAU = 'with decay = "plateau"'


def _search(recipe: "Recipe", task: "TaskEntry") -> Search:
    """Returns the task's own training keys over the defaults of [finetune]."""
    own = task.model_fields_set & set(Search.model_fields)
    return recipe.finetune.model_copy(update={key: getattr(task, key) for key in own})


def _task_rules(task: "TaskEntry", models: Sequence["ModelEntry"]) -> list[Rule]:
    labelled, staged, paired = task.column is not None, task.kind == "stage", task.kind == "witnessing"
    ordered = task.kind == "regression" or staged
    stages = {plain(name) for names in task.stages for name in names}
    ignores_stages = staged and (not task.stage_times or all(plain(it) in stages for it in task.ignore or ()))
    regresses = ordered and any(model.head != "softmax" for model in models)
    return [
        ("positive negative", task.kind == "binary", "to a binary task"),
        ("values", task.kind == "regression", "to a regression task; a binary one takes `positive` and `negative`"),
        ("ignore", labelled or ignores_stages, "to the values of a task's `column`, or to a stage task's stages"),
        ("hours grade better", labelled, f"to a task with a `column`, which a {task.kind} task has not"),
        ("length", bool(task.video), "with `video`"),
        ("pair", paired, "to a witnessing task"),
        ("tolerance", task.hours is not None or bool(task.video) or paired, "with `hours`, `video` or witnessing"),
        ("offset scale", regresses, "to a regression task, or a stage task whose head is not softmax"),
        ("stages stage_times per_stage", staged, "to a stage task"),
        ("masks", task.kind == "components", "to a components task"),
        ("band_column", bool(task.bands), "with `bands`"),
        ("bands", ordered or bool(task.band_column), f"with `band_column`, since a {task.kind} target has no ranges"),
        ("blocks", any(not it.blocks or it.blocks == task.blocks for it in models), "to models without their own"),
    ]


def _training_rules(task: "TaskEntry", search: Search, models: Sequence["ModelEntry"]) -> list[Rule]:
    networks, outlines = [model for model in models if model.backbone != AGE], task.kind == "components"
    single = task.kind not in ("components", "witnessing") and not task.video
    mapped = single and any(model.view == "frames" and model.head == "linear" for model in networks)
    return [
        ("blocks augment", bool(networks), "to a model that sees images"),
        ("blocks", not outlines or search.blocks == ("all",), "outside components tasks, which train all blocks"),
        ("augment", not outlines or search.augment, "outside components tasks, which always augment"),
        ("smoothing", task.kind == "binary", "to a binary task"),
        ("margin", task.kind == "witnessing", "to a witnessing task"),
        ("saliency", mapped, "where a model makes one number of one image"),
        ("plateau", search.decay == "plateau", WITH_PLATEAU),
    ]


def _model_rules(recipe: "Recipe", name: str, model: "ModelEntry") -> list[Rule]:
    tasks = [task for task in recipe.tasks.values() if name in recipe.models_of(task)]
    rounds = [entry for entry in recipe.rounds.values() if name in recipe.models_of(entry)]
    cuts: list[Blocks] = [entry.blocks for entry in rounds]
    cuts += [blocks for task in tasks if task.kind != "components" for blocks in _search(recipe, task).blocks]
    unused, made_here = not tasks and not rounds, model.backbone.startswith(PRETRAINED_HERE)
    pooled = 0 in (model.blocks or cuts or [0]) and (bool(cuts) or unused)
    return [
        ("pretrained size args blocks view turns", model.backbone != AGE, "to a model that sees images"),
        ("size args", model.head != "medsam", "outside MedSAM, whose checkpoint fixes it"),
        ("args", model.backbone != S3D, "to a timm network"),
        ("pretrained", model.pretrained or not made_here, "to weights from outside the run"),
        (
            "blocks",
            bool(cuts) or unused or model.blocks == ("all",),
            "outside components tasks, which train all blocks",
        ),
        ("blocks", not rounds or len(model.blocks or ()) < 2, "as one value to a model of rounds, which have no grid"),
        ("turns", pooled, "to pooled features, with blocks = 0"),
    ]


def _rounds_rules(entry: "RoundsEntry", models: Sequence["ModelEntry"]) -> list[Rule]:
    return [
        ("transferred sacs", entry.kid is None, "without `kid`, which takes its place"),
        ("blastocyst", entry.discarded is not None, "with `discarded`, whose embryos it divides"),
        ("loss age_gap batches", entry.rounds > 1, "with 2 or more `rounds`, since the first has no teacher"),
        ("age_gap batches", entry.loss == "pairs", 'with loss = "pairs"'),
        ("blocks", any(not it.blocks or it.blocks == (entry.blocks,) for it in models), "to models without their own"),
        ("plateau", entry.decay == "plateau", WITH_PLATEAU),
    ]


def _pretrain_rules(settings: PretrainSettings) -> list[Rule]:
    mae, ijepa = settings.objective == "mae", settings.objective == "ijepa"
    new_decoder = ijepa or (mae and not settings.pretrained)
    return [
        ("normalize_pixels", mae, 'with objective = "mae"'),
        ("mask_ratio", not ijepa, "to MAE and SimMIM; I-JEPA hides blocks of a fixed size"),
        ("patience", not ijepa, "to MAE and SimMIM; I-JEPA never stops early"),
        ("decoder_width decoder_depth decoder_heads", new_decoder, "to I-JEPA, or to an MAE with pretrained = false"),
    ]


def _segment_rules(settings: SegmentSettings) -> list[Rule]:
    method, training = settings.method, " ".join(sorted(set(SegmentSettings.model_fields) - {"method", "weights"}))
    return [
        ("ablation", method == "erlich", 'with method = "erlich"'),
        (training, method != "shipped", 'to a segmenter that is trained, with method = "femi" or "erlich"'),
        ("weights", method != "erlich", 'with method = "shipped" or "femi"; Erlich\'s network starts from nothing'),
        ("weights", method != "femi" or settings.pretrained, "without pretrained = false"),
        ("pretrained", method != "erlich" or not settings.pretrained, 'with method = "femi"'),
        ("plateau", settings.decay == "plateau", WITH_PLATEAU),
    ]


def _broken(rules: Sequence[Rule], written: Mapping[str, Any]) -> dict[str, str]:
    """Returns each written key that does not apply, with the words of the first rule that it breaks."""
    asked = {key for key, value in written.items() if value or key not in SWITCHES}
    broken: dict[str, str] = {}
    for keys, applies, where in rules:
        broken = {key: where for key in keys.split() if key in asked and not applies} | broken
    return {key: broken[key] for key in written if key in broken}


def _tables(recipe: "Recipe", written: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each table's name, and its keys that do not apply."""
    yield "segment", _broken(_segment_rules(recipe.segment), written.get("segment", {}))
    for name, settings in recipe.pretrain.items():
        yield f"pretrain.{name}", _broken(_pretrain_rules(settings), written["pretrain"][name])
    for name, model in recipe.models.items():
        yield f"models.{name}", _broken(_model_rules(recipe, name, model), written["models"][name])
    defaults, unfit = written.get("finetune", {}), []
    for name, task in recipe.tasks.items():
        models, search = list(recipe.models_of(task).values()), _search(recipe, task)
        rules = _task_rules(task, models) + _training_rules(task, search, models)
        yield f"tasks.{name}", _broken(rules, written["tasks"][name])
        unfit.append(_broken(_training_rules(task, search, models), defaults))
    unfit = unfit or [dict.fromkeys(defaults, "to tasks, and this recipe has none")]
    yield "finetune", {key: where for key, where in unfit[0].items() if all(key in other for other in unfit)}
    for name, entry in recipe.rounds.items():
        table = written["rounds"][name]
        yield f"rounds.{name}", _broken(_rounds_rules(entry, list(recipe.models_of(entry).values())), table)
        binary: Rule = ("values", False, "to `scores`; this label takes `positive` and `negative`")
        yield from ((f"rounds.{name}.{label}", _broken([binary], table.get(label, {}))) for label in OUTCOME_LABELS)


def misplaced_keys(recipe: "Recipe", written: Mapping[str, Any]) -> list[str]:
    """Returns a problem for each key that does not apply. `written` is the recipe before presets are filled in."""
    return [
        f"{table}.{key}: `{key}` does not apply in [{table}]. It applies only {where}."
        for table, broken in _tables(recipe, written)
        for key, where in broken.items()
    ]
