"""What the search for copies adds to a run up to crop, and how it grows with the pictures."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer
from common import run_recipe, seconds, seconds_in, workspace
from crop import write_frames

from embryoflow.pipelines.graph import COMPONENTS
from embryoflow.shared.frames import sketches

WITHOUT = {
    "embryoflow.shared.frames.sketches.thumbnail": lambda grey: None,
    "embryoflow.shared.frames.sketches.sketch_many": lambda thumbnails: [b""] * len(thumbnails),
    "embryoflow.shared.imaging.is_flat": lambda grey: False,
    "embryoflow.shared.patients.copies.originals": lambda pictures: np.arange(len(pictures)),
}


def added_share(recipe: Path, repeats: int = 9) -> str:
    """Times the steps up to crop with the search and without it, by turns. Start-up would only lower the share.

    The search is in normalize and split alone, so those are also given apart from the noise of the other steps.
    """
    took: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for searching in (True, False) * repeats:
        with ExitStack() as patches:
            for name, nothing in () if searching else WITHOUT.items():
                patches.enter_context(patch(name, nothing))
            run = run_recipe(recipe, recipe.parent / "store", until="crop")
        took[searching].append((seconds_in(run, *COMPONENTS), seconds_in(run, "normalize", "split")))
        shutil.rmtree(recipe.parent / "store")
    searched, bare = np.median(took[True], axis=0), np.median(took[False], axis=0)
    whole, own = (searched - bare) / bare[0]
    return f"{searched[0]:.1f} s with the search and {bare[0]:.1f} s without: {whole:+.1%}, in its steps {own:+.1%}"


def main(frames: int = 5000) -> None:
    with workspace() as folder:
        print(f"{frames:,} frames of 500 px: {added_share(write_frames(folder, frames))}")
    random = np.random.default_rng(0)
    for count in (10_000, 100_000, 1_000_000):
        # Any two differ in 3 bits of 8, as frames from one kind of well do.
        bits = np.bitwise_and(*random.integers(0, 256, (2, count, sketches.BYTES), np.uint8))
        took = seconds(lambda: sketches.near_pairs(bits, np.arange(len(bits))))  # noqa: B023
        print(f"{count:9,} sketches: {took:5.1f} s, {1e6 * took / count:.0f} microseconds each")


if __name__ == "__main__":
    typer.run(main)
