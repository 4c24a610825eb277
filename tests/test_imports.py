"""Imports run one way: pipelines, components, shared."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = sorted(
    path.relative_to(ROOT) for room in ("pipelines", "components", "shared") for path in (ROOT / room).rglob("*.py")
)


def imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_component_imports_another_and_nothing_imports_upwards():
    for path in SOURCES:
        allowed = {"pipelines": "", "components": f"components.{path.parts[1]}.", "shared": "shared."}[path.parts[0]]
        own = [name.removeprefix("embryoflow.") for name in imports(path) if name.startswith("embryoflow.")]
        assert not [name for name in own if not name.startswith((allowed, "shared."))], path


@pytest.mark.parametrize(
    ("library", "owner"),
    [
        ("kfp", "pipelines/kubeflow"),
        ("kubernetes", "pipelines/kubeflow/trainjob.py"),
        ("docker", "pipelines/containers.py"),
        ("minio", "shared/bucket.py"),
    ],
)
def test_one_module_knows_each_service(library, owner):
    importers = [path for path in SOURCES if library in {name.split(".")[0] for name in imports(path)}]
    assert importers
    assert all(path.is_relative_to(owner) for path in importers)
