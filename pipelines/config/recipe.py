"""Reading a recipe from its file, or from a run that stored it."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from embryoflow.pipelines.config.keys import misplaced_keys
from embryoflow.pipelines.config.schema import Recipe, as_data
from embryoflow.pipelines.config.toml import override, read_toml, resolve_path, validate
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import Problems
from embryoflow.shared.linear.covariates import OOCYTE_AGE

RECIPES = Path(__file__).parents[1] / "recipes"


def _anchor_paths(data: dict[str, Any], folder: Path) -> None:
    """Makes a valid recipe's paths absolute. Weights are a folder if there is one, or if written like a path."""
    masks = [mask for source in data["sources"] for mask in source.get("masks", {}).values()]
    for table in (*data["sources"], *masks, data.get("split", {})):
        for key in table.keys() & {"images", "sheet", "hours_table", "path", "file"}:
            table[key] = resolve_path(table[key], folder)
    models = data.get("models", {}).values()
    encoders = [encoder for model in models for encoder in model.get("encoders", ())]
    for table in (*models, *encoders, *data.get("pretrain", {}).values(), data.get("segment", {})):
        for key in table.keys() & {"backbone", "weights"}:
            name = table[key]
            is_there = table.get("pretrained", True) and (folder / name / "model.safetensors").is_file()
            if name.startswith((".", "~")) or is_there:
                table[key] = resolve_path(name, folder)


def _name_the_age(data: dict[str, Any]) -> None:
    """Takes a column for the oocyte's age if it is a source's `columns.age`, or is spelled as that key is."""
    titles = {plain(title) for source in data["sources"] if (title := source.get("columns", {}).get("age"))}

    def renamed(name: str) -> str:
        return OOCYTE_AGE if (titles and name == "age") or plain(name) in titles else name

    for table in (*data.get("tasks", {}).values(), *data.get("rounds", {}).values()):
        for key in table.keys() & {"covariates", "subgroups"}:
            table[key] = [renamed(name) for name in table[key]]
        if "where" in table:
            table["where"] = {renamed(name): condition for name, condition in table["where"].items()}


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
    _name_the_age(data)
    return validate(Recipe, data, name)


def load_recipe(path: Path, assignments: Iterable[str] = ()) -> Recipe:
    """Reads a recipe's file, and refuses any key that does not apply."""
    recipe, problems = _overridden({"name": path.stem} | read_toml(path), list(assignments), path.name)
    Problems(problems).raise_any()
    _anchor_paths(data := as_data(recipe), path.parent)
    _name_the_age(data)
    for name, entry in recipe.tasks.items():
        data["tasks"][name] = entry.task.inferred_keys() | data["tasks"][name]
    return validate(Recipe, data, path.name)
