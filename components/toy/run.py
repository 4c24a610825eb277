"""Writes `export`: for each clinic, JPEGs in its own layout, a sheet, and a label image of the graded frame."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import parent_process
from threading import Thread

import numpy as np
import pandas as pd

from embryoflow.components.toy.clinic import GRADED_AT, Embryo, cohort
from embryoflow.components.toy.spec import ToySettings
from embryoflow.shared import imaging
from embryoflow.shared.drawing.embryo import Specimen
from embryoflow.shared.drawing.microscope import Scene, photograph
from embryoflow.shared.parallel import cores
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.step import Step

HOURS = range(32, 121, 8)
TAKEN_OUT = 0.03  # of embryos, whose last frame shows an empty well
PATHS = {
    "north": "{embryo.name}/{frame}_{hours}h_{focal}.jpg",
    "south": "{embryo.slide}/WELL{embryo.well:02}/F{focal}/{frame:03}.jpg",
}


def scene_of(clinic: str, random: np.random.Generator) -> Scene:
    """Draws how one well is lit and seen, which stays so throughout its film."""
    return Scene(
        stretch=random.lognormal(0, 0.04),
        turn=random.uniform(0, 2 * np.pi),
        rim_glow=random.uniform(0.5, 1.5),
        exposure={"north": 0.52, "south": 0.48}[clinic] * random.lognormal(0, 0.03),
        uneven=random.uniform(0.05, 0.3),
        relief=random.uniform(0.5, 1),
    )


def film(settings: ToySettings, clinic: str, embryo: Embryo) -> dict[str, bytes]:
    random = np.random.default_rng(embryo.seed)
    scene = scene_of(clinic, random)
    place, taken_out = complex(*random.uniform(-0.07, 0.07, 2)), random.random() < TAKEN_OUT
    files = {}
    for frame, hours in enumerate(HOURS, 1):
        radius = settings.size * (0.25 + 0.04 * max(0, embryo.expansion(hours) - 1))
        specimen = Specimen(embryo.anatomy(hours), radius, np.random.default_rng(embryo.seed))
        place += complex(*random.normal(0, 0.006, 2))
        for focal in settings.planes:
            view = replace(scene, place=place, defocus=0.002 + 0.0003 * abs(focal))
            gone = taken_out and hours == HOURS[-1]
            picture, tissue = photograph(None if gone else specimen, view, settings.size, random)
            path = PATHS[clinic].format(embryo=embryo, frame=frame, hours=hours, focal=focal)
            files[f"{clinic}/images/{path}"] = imaging.jpeg(picture, 90)
        if hours == GRADED_AT:
            files[f"{clinic}/masks/{embryo.name}_{frame}.png"] = imaging.png(tissue)
    return files


def _end_with_parent() -> None:
    """Ends this worker when its parent is killed, or the run would wait for it."""

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    Thread(target=watch, daemon=True).start()


def run(step: Step[ToySettings]) -> None:
    clinics, embryos, rows = zip(*cohort(step.settings), strict=True)
    for clinic, sheet in pd.DataFrame(rows).groupby(list(clinics)):
        step.write(f"export/{clinic}/sheet.csv", sheet.to_csv(index=False, sep=";" if clinic == "south" else ","))
    bar = ProgressBar(step.name, len(embryos), "embryos")
    with ProcessPoolExecutor(cores(), initializer=_end_with_parent) as pool:
        for files in bar.over(pool.map(partial(film, step.settings), clinics, embryos, chunksize=4)):
            list(step.store.each(lambda file: step.write(f"export/{file[0]}", file[1]), files.items()))
    step.counts.update(patients=step.settings.patients, embryos=len(embryos))
