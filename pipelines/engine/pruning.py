"""Forgetting runs, and freeing what no other run uses."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from embryoflow.pipelines.engine import starting_weights
from embryoflow.pipelines.engine.runs import Run, manifest_location
from embryoflow.pipelines.graph import COMPONENTS, Node, component_of
from embryoflow.shared.errors import Damaged, EmbryoflowError, some
from embryoflow.shared.storage.store import Store


class Pruning(NamedTuple):
    runs: list[str]
    bytes: int
    spared_for: list[str]  # runs that have not ended, and may yet use more than they have so far


@dataclass
class _InUse:
    folders: set[str]
    may_resume: set[str]  # components
    running: list[str]

    @classmethod
    def by_others(cls, store: Store, forgotten: set[str]) -> "_InUse":
        used = cls(set(), set(), [])
        damaged: dict[str, Damaged] = {}
        runs = [run for run in Run.all(store, damaged) if run.id not in forgotten]
        for name in damaged.keys() - forgotten:
            raise Damaged(f"{damaged[name]} What that run uses is not known, so prune it too: name {name}.")
        for run in runs:
            records = [status.manifest for status in run.statuses().values() if status]
            used.folders.update(_folder_of(record) for record in records if record)
            # A cached table may point into another attempt of such a step than this run's.
            referenced = tuple(f"steps/{node.component}/" for node in run.plan.nodes if _is_referenced(node))
            used.folders.update(it.rsplit("/", 2)[0] for it in records if it and it.startswith(referenced))
            used.folders.update(str(start.location) for start in run.plan.starts.values() if start.is_stored)
            unfinished = {node.component for node in map(run.node, run.unfinished())}
            used.may_resume |= unfinished
            if run.is_running():
                used.running.append(run.id)
                used.folders.update([f"scratch/{run.id}", *(f"steps/{component}" for component in unfinished)])
        return used

    def holds(self, folder: str) -> bool:
        parts = folder.partition(".")[0].split("/")  # a scratch folder's name is its run's, up to the dot
        resumable = parts[-1] == "checkpoints" and parts[1] in self.may_resume
        return resumable or any("/".join(parts[:depth]) in self.folders for depth in (2, 3, 4))


def _is_referenced(node: Node) -> bool:
    return node.component in COMPONENTS and component_of(node).referenced


def _folder_of(location: str) -> str:
    """Names the attempt, checkpoints, scratch folder or weights that a file belongs to. A manifest is its attempt's."""
    parts = location.split("/")
    if parts[0] != "steps":
        return "/".join(parts[:2])
    return "/".join([*parts[:3], parts[-1].removesuffix(".json") if parts[3:4] == ["manifests"] else parts[3]])


def _unused(store: Store, forgotten: set[str]) -> tuple[Counter[str], _InUse]:
    """Returns the unused sizes by folder.

    The files are listed before the runs, so what a new run writes meanwhile is in neither.
    """
    sizes: Counter[str] = Counter()
    for top, depth in (("steps", 3), ("scratch", 1), (starting_weights.FOLDER, 1)):
        for entry in store.list(top):
            if entry.name.count("/") >= depth:
                sizes[_folder_of(f"{top}/{entry.name}")] += entry.size
    used = _InUse.by_others(store, forgotten)
    return Counter({folder: size for folder, size in sizes.items() if not used.holds(folder)}), used


def _hide(store: Store, attempt: str) -> bytes | None:
    """Deletes its manifest, and returns what that held."""
    with suppress(FileNotFoundError):
        manifest = store.read(manifest_location(attempt))
        store.delete(manifest_location(attempt))
        return manifest
    return None


def _is_running(store: Store, name: str) -> tuple[str, bool]:
    """Returns the run's name, and whether it may be running. One whose records are damaged cannot be."""
    try:
        run = Run.open(store, name)
        return run.id, run.is_running()
    except Damaged:
        if name == "last":
            raise
        return name, False


def prune(store: Store, names: Sequence[str], killed: bool = False, dry_run: bool = False) -> Pruning:
    runs = dict(_is_running(store, name) for name in names)
    if not killed and (running := [name for name in runs if runs[name]]):
        raise EmbryoflowError(f"No end is on record for {some(running)}. If it is no longer running, add --killed.")
    sizes, used = _unused(store, set(runs))
    if dry_run:
        return Pruning(list(runs), sizes.total(), used.running)
    for name in runs:
        store.delete(f"runs/{name}/plan.json")
        store.remove(f"runs/{name}")
    # First the attempts are hidden. A run that began just before is then seen, and one that begins later sees none.
    hidden = dict(zip(sizes, store.each(partial(_hide, store), sizes), strict=True))
    used = _InUse.by_others(store, set(runs))
    for folder, manifest in hidden.items():
        if manifest and used.holds(folder):
            store.write(manifest_location(folder), manifest)
    freed = [folder for folder in sizes if not used.holds(folder)]
    list(store.each(store.remove, freed))
    return Pruning(list(runs), sum(sizes[folder] for folder in freed), used.running)
