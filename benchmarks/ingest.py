"""ingest and split of a made-up listing, at two sizes; and `check` on 100,000 files on a disk."""

import resource
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import typer
from common import seconds, workspace

from embryoflow.components.ingest import run as ingest
from embryoflow.components.ingest.spec import COMPONENT
from embryoflow.components.split import run as split
from embryoflow.components.split.spec import SplitSettings
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.pipelines.graph import ingest_settings
from embryoflow.shared.data import tables
from embryoflow.shared.frames import sketches
from embryoflow.shared.settings import Settings
from embryoflow.shared.storage.common import Entry
from embryoflow.shared.storage.store import Store
from tests.support import output, step_in

PLANES, MOMENTS, WELLS = range(-30, 31, 15), 200, 4
RECIPE = """
[[sources]]
name = "clinic"
images = "images"
layout = "embryoscope"
start_hours = 20
interval_minutes = 30
sheet = "sheet.csv"
columns = { embryo = "Embryo", patient = "Patient" }
[tasks.grade]
kind = "regression"
column = "Grade"
hours = 110
[models.resnet]
backbone = "resnet18"
pretrained = false
"""


def write_study(folder: Path, frames: int) -> Iterator[str]:
    """Writes the recipe and the sheet, and yields the images' names."""
    embryos = [divmod(number, WELLS) for number in range(frames // (len(PLANES) * MOMENTS))]
    rows = (f"S{slide}_{well:02},P{slide},{(slide + well) % 4}" for slide, well in embryos)
    (folder / "sheet.csv").write_text("\n".join(["Embryo,Patient,Grade", *rows]))
    (folder / "study.toml").write_text(RECIPE)
    for slide, well in embryos:
        yield from (f"S{slide}/WELL{well:02}/F{focal}/{moment:03}.jpg" for focal in PLANES for moment in range(MOMENTS))


def ingest_and_split(frames: int) -> tuple[float, float]:
    """Seconds, and peak gigabytes. The listing is made twice, for the key and for the work, as in a run."""
    with workspace() as folder:

        class Listed(Store):
            def list_data(self, listed: str) -> Iterator[Entry]:
                return (Entry(name, 30_000, "1700000000000000000") for name in write_study(folder, frames))

        next(write_study(folder, frames))
        settings = ingest_settings(load_recipe(folder / "study.toml"))
        first = replace(step_in(folder, "ingest", settings), store=Listed(str(folder)))
        took = seconds(lambda: (COMPONENT.fingerprint(settings, first.store), ingest.run(first)))
        normalize, random = step_in(folder, "normalize", Settings()), np.random.default_rng(0)
        for part, table in enumerate(output(first, "frames").parts()):
            drawn = [random.bytes(sketches.BYTES) for _ in range(len(table))]
            table = table.assign(
                status="ok", checksum=random.integers(2**63, size=len(table)), sketch=drawn, flat=False
            )
            normalize.write_table(tables.part_name("sketches", part), table, tables.SKETCHES)
        inputs = {name: output(first, name) for name in ("embryos", "withdrawn")}
        inputs["sketches"] = output(normalize, "sketches")
        took += seconds(lambda: split.run(step_in(folder, "split", SplitSettings(), inputs)))
    return took, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main(frames: int = 2_000_000) -> None:
    for count in (frames // 10, frames):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(
                "{:9,} frames: {:.1f} s, {:.2f} GB at most".format(
                    count, *pool.submit(ingest_and_split, count).result()
                )
            )
    with workspace() as folder:
        for name in write_study(folder, 100_000):
            (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "images" / name).touch()
        check = [sys.executable, "-m", "embryoflow.pipelines", "check", "study.toml"]
        took = seconds(lambda: subprocess.run(check, cwd=folder, check=True, capture_output=True))
        print(f"check on 100,000 files: {took:.1f} s")


if __name__ == "__main__":
    typer.run(main)
