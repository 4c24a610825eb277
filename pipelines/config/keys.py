"""Where each key of a recipe applies. One that is written anywhere else would be ignored or misapplied."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.segment.spec import SegmentSettings
from embryoflow.pipelines.config.schema import ModelEntry, Recipe, RoundsEntry, TaskEntry
from embryoflow.shared.models.weights import AGE, AUTO, PRETRAINED_HERE
from embryoflow.shared.settings import Blocks, Rule, Search
from embryoflow.shared.tasks.kinds import KINDS, TASK_KEYS

# --set cannot remove a key, so these may stand anywhere once they are false, 0 or empty.
SWITCHES = {"turns", "saliency", "stage_times", "ablation", "bands", "values", "covariates"}
OUTCOME_LABELS = ("kid", "discarded", "blastocyst", "aneuploid")
WITH_PLATEAU = 'with decay = "plateau"'


def _kinds_with(key: str) -> str:
    kinds = sorted(kind for kind, schema in KINDS.items() if key in (*schema.model_fields, *schema.loss_keys))
    return f"to a {' or '.join(kinds)} task"


def _task_rules(entry: TaskEntry, models: Sequence[ModelEntry]) -> list[Rule]:
    return [
        *((key, key in type(entry.task).model_fields, _kinds_with(key)) for key in TASK_KEYS),
        *entry.task.rules(models),
        ("blocks", any(not it.blocks or it.blocks == entry.blocks for it in models), "to models without their own"),
    ]


def _training_rules(entry: TaskEntry, search: Search, models: Sequence[ModelEntry]) -> list[Rule]:
    task, networks = entry.task, [model for model in models if model.backbone not in (AGE, AUTO)]
    mapped = task.has_saliency and any(model.view == "frames" and model.head == "linear" for model in networks)
    whole, trained = task.whole_network, any(model.backbone != AUTO for model in models)
    return [
        (
            " ".join([*Search.model_fields, "offset", "scale"]),
            trained,
            "to a model with a `backbone`, since `auto` configures itself",
        ),
        ("blocks augment", bool(networks), "to a model that sees images"),
        ("blocks", not whole or search.blocks == ("all",), f"outside {task.kind} tasks, which train all blocks"),
        ("augment", not whole or search.augment, f"outside {task.kind} tasks, which always augment"),
        *((key, key in task.loss_keys, _kinds_with(key)) for schema in KINDS.values() for key in schema.loss_keys),
        ("saliency", mapped, "where a model makes one number of one image"),
        ("plateau", search.decay == "plateau", WITH_PLATEAU),
    ]


def _model_rules(recipe: Recipe, name: str, model: ModelEntry) -> list[Rule]:
    tasks = [task for task in recipe.tasks.values() if name in recipe.models_of(task)]
    rounds = [entry for entry in recipe.rounds.values() if name in recipe.models_of(entry)]
    cuts: list[Blocks] = [entry.blocks for entry in rounds]
    cuts += [blocks for entry in tasks if not entry.task.whole_network for blocks in recipe.search_of(entry).blocks]
    unused, made_here = not tasks and not rounds, model.backbone.startswith(PRETRAINED_HERE)
    pooled = 0 in (model.blocks or cuts or [0]) and (bool(cuts) or unused)
    return [
        (
            "pretrained size args blocks view turns head",
            model.backbone != AUTO,
            "outside `auto`, which configures itself",
        ),
        ("encoders", model.backbone == AUTO, "to the model `auto`"),
        ("pretrained size args blocks view turns", model.backbone != AGE, "to a model that sees images"),
        ("size args", model.head != "medsam", "outside MedSAM, whose checkpoint fixes it"),
        ("args", model.view != "clip", "to a timm network"),
        ("pretrained", model.pretrained or not made_here, "to weights from outside the run"),
        ("blocks", bool(cuts) or unused or model.blocks == ("all",), "outside tasks that train all blocks"),
        ("blocks", not rounds or len(model.blocks or ()) < 2, "as one value to a model of rounds, which have no grid"),
        ("turns", pooled, "to pooled features, with blocks = 0"),
    ]


def _rounds_rules(entry: RoundsEntry, models: Sequence[ModelEntry]) -> list[Rule]:
    return [
        ("transferred sacs", entry.kid is None, "without `kid`, which takes its place"),
        ("blastocyst", entry.discarded is not None, "with `discarded`, whose embryos it divides"),
        ("loss age_gap batches guide", entry.rounds > 1, "with 2 or more `rounds`, since the first has no teacher"),
        ("age_gap batches", "pairs" in entry.loss, 'with loss = "pairs"'),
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


def _tables(recipe: Recipe, written: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each table's name, and its keys that do not apply."""
    yield "segment", _broken(_segment_rules(recipe.segment), written.get("segment", {}))
    for name, settings in recipe.pretrain.items():
        yield f"pretrain.{name}", _broken(_pretrain_rules(settings), written["pretrain"][name])
    for name, model in recipe.models.items():
        yield f"models.{name}", _broken(_model_rules(recipe, name, model), written["models"][name])
    defaults, unfit = written.get("finetune", {}), []
    for name, task in recipe.tasks.items():
        models, search = list(recipe.models_of(task).values()), recipe.search_of(task)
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


def misplaced_keys(recipe: Recipe, written: Mapping[str, Any]) -> list[str]:
    """Returns a problem for each key that does not apply. `written` is the recipe before presets are filled in."""
    return [
        f"{table}.{key}: `{key}` does not apply in [{table}]. It applies only {where}."
        for table, broken in _tables(recipe, written)
        for key, where in broken.items()
    ]
