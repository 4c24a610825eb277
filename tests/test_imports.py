"""The rules of the source tree: which way imports run, who knows what, and how large a folder may be."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from embryoflow.shared.tasks.kinds import KINDS

ROOT = Path(__file__).parents[1]
SOURCES = sorted(
    path.relative_to(ROOT) for room in ("pipelines", "components", "shared") for path in (ROOT / room).rglob("*.py")
)
MODULES = {".".join(["embryoflow", *path.with_suffix("").parts]).removesuffix(".__init__"): path for path in SOURCES}


def imports(path):
    """All that a file imports, within functions and for types too."""
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_files(path):
    found = (MODULES.get(name) or MODULES.get(name.rpartition(".")[0]) for name in imports(path))
    return set(filter(None, found))


def files_with(pattern):
    return [path for path in SOURCES if re.search(pattern, (ROOT / path).read_text())]


def test_no_component_imports_another_and_nothing_imports_upwards():
    for path in SOURCES:
        allowed = {"pipelines": "", "components": Path(*path.parts[:2]), "shared": "shared"}[path.parts[0]]
        assert all(it.is_relative_to(allowed) or it.is_relative_to("shared") for it in imported_files(path)), path


def test_no_import_cycle():
    graph = {path: imported_files(path) for path in SOURCES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


@pytest.mark.parametrize(
    ("layer", "above"),
    [
        ("config/schema.py", "graph.py engine runners inference commands api.py cli.py"),
        ("graph.py", "engine runners inference commands api.py cli.py"),
        ("engine", "runners inference commands api.py cli.py"),
        ("runners", "inference commands api.py cli.py"),
        ("commands", "api.py cli.py"),
    ],
)
def test_a_layer_of_pipelines_imports_none_above_it(layer, above):
    imported = {it for path in SOURCES if path.is_relative_to(f"pipelines/{layer}") for it in imported_files(path)}
    assert imported
    assert not [it for it in imported for name in above.split() if it.is_relative_to(f"pipelines/{name}")]


@pytest.mark.parametrize(
    ("library", "owner"),
    [
        ("kfp", "pipelines/runners/kubeflow"),
        ("kubernetes", "pipelines/runners/kubeflow/trainjob.py"),
        ("docker", "pipelines/runners/container.py"),
        ("minio", "shared/storage/s3.py"),
    ],
)
def test_one_module_knows_each_service(library, owner):
    importers = [path for path in SOURCES if library in {name.split(".")[0] for name in imports(path)}]
    assert importers
    assert all(path.is_relative_to(owner) for path in importers)


def test_no_code_asks_what_kind_a_task_is():
    names, classes = "|".join(KINDS), "|".join(kind.__name__ for kind in KINDS.values())
    assert files_with(rf'kind (==|!=|in|not in) [(\[{{]?"({names})"|isinstance\(.*({classes})') == []


def test_no_other_component_knows_of_the_toy():
    knowing = [path for path in files_with(r"(?i)\btoy\b") if path.parts[0] == "components"]
    assert {path.parts[1] for path in knowing} == {"toy"}


def test_no_folder_has_more_than_twelve_modules():
    sizes = Counter(path.parent for path in SOURCES if not path.name.startswith("__"))
    assert {folder: size for folder, size in sizes.items() if size > 12} == {}


def test_the_folders_of_tests_mirror_those_of_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert folders <= {Path(), *(path.parent for path in SOURCES)}
