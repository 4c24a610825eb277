"""Made-up inputs and timing for the benchmarks."""

import io
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from embryoflow.components.segment.drawn import any_anatomy
from embryoflow.pipelines import graph
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.pipelines.engine import execute
from embryoflow.pipelines.engine.planning import plan_of
from embryoflow.pipelines.engine.runs import Run
from embryoflow.shared import imaging
from embryoflow.shared.data import tables
from embryoflow.shared.drawing.embryo import Specimen
from embryoflow.shared.drawing.microscope import Scene, photograph
from embryoflow.shared.parallel import in_threads
from embryoflow.shared.settings import Resources, Settings
from embryoflow.shared.storage.artifact import Artifact
from embryoflow.shared.storage.store import Store
from tests.support import output, step_in


@contextmanager
def workspace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="embryoflow-bench-") as folder:
        yield Path(folder)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def drawn(seed: int, side: int, radius: float, well: float | None) -> np.ndarray:
    random = np.random.default_rng(seed)
    scene = Scene(place=complex(*random.normal(0, 0.02, 2)), well=well, turn=random.uniform(0, 7), defocus=0.002)
    return photograph(Specimen(any_anatomy(random), radius * side, random), scene, side, random)[0]


def drawn_crops(count: int, side: int) -> list[bytes]:
    return list(in_threads(lambda seed: imaging.jpeg(drawn(seed, side, 0.45, None)), range(count)))


def stored_crops(folder: Path, parts: list[list[bytes]]) -> Artifact:
    step = step_in(folder, "crop", Settings())
    for number, jpegs in enumerate(parts):
        table = pd.DataFrame({"jpeg": jpegs})
        step.write_table(tables.part_name("crops", number), table, tables.CROPS, tables.CROPS_PER_GROUP)
    return output(step, "crops")


def run_recipe(recipe: Path, store: Path, overrides: Sequence[str] = (), until: str = "evaluate") -> Run:
    """Every step in this process, so that the manifests' times hold no start-up."""
    plan = plan_of(load_recipe(recipe, overrides), Resources(), Store(str(store)))
    run = Run.create(Store(str(store)), plan)
    for node in graph.upstream(plan.nodes, graph.named(plan.nodes, until)):
        execute.execute(run, node)
    return run


def seconds_in(run: Run, *components: str) -> float:
    return sum(manifest.seconds for manifest in run.finished().values() if manifest.component in components)


def metrics_of(run: Run) -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(run.artifact(("evaluate",), "metrics").read()))


def mean_and_interval(values: pd.Series) -> str:
    """With Student's 95% interval, over seeds."""
    half = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():.3f} ({values.mean() - half:.3f} to {values.mean() + half:.3f})"
