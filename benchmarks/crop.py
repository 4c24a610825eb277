"""normalize and crop on 500 px frames, beside a bare decode, resize and encode; then at ten times the frames."""

import os
import resource
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import typer
from common import drawn, run_recipe, seconds, seconds_in, workspace

from embryoflow.shared import imaging
from embryoflow.shared.parallel import cores, in_threads

DRAWN = 100


def write_frames(folder: Path, count: int) -> Path:
    """Every file differs: one of a hundred drawn pictures, shifted. Each is its own z-stack, the slowest case."""
    pictures = list(in_threads(lambda seed: drawn(seed, 500, 0.28, 0.43), range(DRAWN)))

    def write(index: int) -> None:
        shifted = np.roll(pictures[index % DRAWN], divmod(index // DRAWN, 25), axis=(0, 1))
        (path := folder / f"images/{index % DRAWN}/{index}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(imaging.jpeg(shifted, 85))

    list(in_threads(write, range(count)))
    (folder / "crop.toml").write_text('[[sources]]\nname = "clinic"\nimages = "images"\npattern = "{embryo}/{frame}"')
    return folder / "crop.toml"


def bare(paths: list[Path]) -> None:
    for path in paths:
        grey = imaging.decode_stored(path.read_bytes())
        imaging.jpeg(cv2.resize(grey[100:400, 100:400], (224, 224)))


def timed(recipe: Path, cpus: list[int]) -> tuple[float, float, float]:
    """In a process of its own: seconds of normalize and crop, the bare rate on one core, and peak gigabytes."""
    os.sched_setaffinity(0, cpus)
    if len(cpus) == 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import_module("embryoflow.components.crop.run")
    sample = sorted(recipe.parent.glob("images/*/*"))[:2000]
    bare_rate = len(sample) / seconds(lambda: bare(sample))
    run = run_recipe(recipe, recipe.parent / f"store{len(cpus)}", until="crop")
    return (
        seconds_in(run, "normalize", "crop"),
        bare_rate,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    )


def main(frames: int = 5000) -> None:
    usable, ratios = sorted(os.sched_getaffinity(0)), []
    with workspace() as folder:
        recipes = {count: write_frames(folder / str(count), count) for count in (frames, 10 * frames)}
        for count, cpus in ((frames, usable[:1]), (frames, usable), (10 * frames, usable)):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                took, bare_rate, peak = pool.submit(timed, recipes[count], cpus).result()
            ratios.append(count / took / bare_rate)
            print(
                f"{count:7,} frames, {len(cpus):2} of {cores()} cores: {took:5.1f} s, {count / took:6,.0f} a second, "
                f"{peak:.2f} GB at most; bare, one core: {bare_rate:,.0f} a second"
            )
    print(f"ratio={ratios[0]:.2f}")


if __name__ == "__main__":
    typer.run(main)
