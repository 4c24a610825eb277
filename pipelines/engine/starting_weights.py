"""Starting weights by way of the store, for containers that reach neither the hub nor the user's folders."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from embryoflow.pipelines.engine.runs import Plan, Run, StartingWeights
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import weights
from embryoflow.shared.patients.fingerprints import SEEN_FILE
from embryoflow.shared.storage.store import Store

FOLDER = "weights"


def _upload(name: str, store: Store) -> str:
    folder = weights.find(name)
    location = f"{FOLDER}/{weights.folder_digest(folder)[:32]}"
    sizes = {entry.name: entry.size for entry in store.list(location)}
    for path in (folder / file for file in (weights.CONFIG, weights.TENSORS, SEEN_FILE)):
        if path.exists() and sizes.get(path.name) != path.stat().st_size:
            store.copy_in(path, f"{location}/{path.name}")
    return location


def stored(plan: Plan, store: Store) -> Plan:
    """The plan, with a copy of each start in the store. Equal weights are stored once."""
    starts = {
        name: StartingWeights(licence=start.licence, location=start.location or _upload(name, store))
        for name, start in plan.starts.items()
    }
    return plan.model_copy(update={"starts": starts})


def _download(store: Store, location: str, scratch: Path) -> Path:
    paths = [store.fetch(f"{location}/{it.name}", scratch / location / it.name) for it in store.list(location)]
    if not paths or not location.endswith(weights.folder_digest(paths[0].parent)[:32]):
        raise EmbryoflowError(f"The weights in {store.locate(location)} are damaged. Delete them, and run again.")
    return paths[0].parent


@contextmanager
def from_store(run: Run) -> Iterator[None]:
    """Within it, the weights that the run has stored are found there, and fetched only if they are asked for."""
    with tempfile.TemporaryDirectory(prefix="embryoflow-") as scratch:
        folders = {
            name: cache(partial(_download, run.store, start.location, Path(scratch)))
            for name, start in run.plan.starts.items()
            if start.location
        }
        with weights.provided(folders):
            yield
