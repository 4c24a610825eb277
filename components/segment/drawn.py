"""Training pictures for the shipped segmenter: drawn embryos under every condition that we could think of."""

import cv2
import numpy as np

from embryoflow.shared import imaging
from embryoflow.shared.drawing.embryo import Anatomy, Specimen
from embryoflow.shared.drawing.microscope import Scene, photograph

SIDE = 256
EMPTY_SHARE = 0.1


def any_anatomy(random: np.random.Generator) -> Anatomy:
    blastocyst = random.random() < 0.6
    cavity = min(1.0, random.uniform(0.1, 2.4)) * blastocyst
    thinned = cavity == 1 and random.random() < 0.7
    cells = int(random.choice([1, 1, 1, 2, 2, 3, 4, 4, 6, 8, 8, 12, 16, 24]))
    collapsed = not blastocyst or random.random() < 0.12
    return Anatomy(
        cells=cells,
        pronuclei=cells == 1 and random.random() < 0.5,
        compaction=random.uniform(0.2, 1) if cells > 8 else 0,
        cavity=cavity,
        hatching=random.uniform(0.3, 1) if thinned and random.random() < 0.15 else 0,
        zona=random.uniform(0.02, 0.11) if thinned else random.uniform(0.1, 0.25),
        zona_contrast=random.lognormal(-0.1, 0.5),
        fill=random.uniform(0.75, 1) if collapsed else random.uniform(0.97, 1),
        fragments=int(random.choice([0, 1, 3, 10, 30])),
        granularity=random.uniform(0.4, 2.2),
        darkness=random.uniform(0, 0.3),
        icm=random.uniform(0.15, 0.42),
        te_cells=int(random.integers(8, 26)),
        roughness=random.lognormal(0.1, 0.5),
    )


def any_scene(random: np.random.Generator) -> tuple[Scene, float]:
    """Draws a scene, and the embryo's radius in it."""
    heading = np.exp(1j * random.uniform(0, 2 * np.pi))
    well: float | None = None
    well_place = 0j
    if random.random() < 0.7:
        well = random.uniform(0.36, 0.5) if random.random() < 0.7 else random.uniform(0.2, 0.75)
        well_place = complex(*random.normal(0, 0.035, 2))
        radius = min(well * random.uniform(0.4, 0.95), 0.5)
        room = min(well - 0.75 * radius, 0.55 - 0.8 * radius)
        place = well_place + heading * room * random.uniform(0, 1) ** 0.7
    else:
        radius = random.uniform(0.36, 0.54) if random.random() < 0.5 else random.uniform(0.08, 0.4)
        place = heading * (0.56 - radius) * random.random()
    scene = Scene(
        place=complex(place),
        stretch=random.lognormal(0, 0.025),
        turn=random.uniform(0, 2 * np.pi),
        well=well,
        well_place=well_place,
        rim=random.uniform(0.007, 0.045),
        rim_glow=random.uniform(0, 2),
        light_angle=random.uniform(0, 2 * np.pi),
        exposure=random.uniform(0.08, 0.8),
        uneven=random.uniform(0, 0.6) ** 2,
        relief=random.uniform(0.05, 1.8),
        defocus=random.choice([0.001, 0.002, random.uniform(0.002, 0.013)]),
        dirt=int(random.choice([0, 2, 6, 20, 60])),
        noise=random.uniform(0.001, 0.012),
    )
    return scene, radius


def drawn_example(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws a picture as a camera would save it, and the embryo's mask."""
    random = np.random.default_rng(seed)
    scene, radius = any_scene(random)
    empty = random.random() < EMPTY_SHARE
    specimen = None if empty else Specimen(any_anatomy(random), radius * SIDE, random)
    picture, tissue = photograph(specimen, scene, SIDE, random)
    if random.random() < 0.15:  # a scale bar, a well's number or a clock
        corner = (int(random.integers(0, 190)), int(random.choice([14, SIDE - 6])))
        ink = (int(random.choice([0, 255])),)
        cv2.putText(picture, f"{random.uniform(0, 140):.1f} h", corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, ink)
    tones = 255 * np.linspace(0, 1, 256) ** random.lognormal(0, 0.2)
    picture = imaging.decode_stored(imaging.jpeg(tones.astype(np.uint8)[picture], int(random.integers(70, 100))))
    mask = (tissue > 0).astype(np.uint8) * 255
    if random.random() < 0.3:  # sensors are seldom square
        spare = max(0.0, 0.5 - radius - abs(scene.place.imag))
        trim = int(SIDE * min(0.2, spare + 0.02) * random.random())
        picture, mask = picture[trim : SIDE - trim], mask[trim : SIDE - trim]
    if random.random() < 0.5:
        picture, mask = np.ascontiguousarray(picture.T), np.ascontiguousarray(mask.T)
    return picture, mask
