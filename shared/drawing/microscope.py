"""A picture of a drawn embryo: the well, modulation contrast, dirt, defocus and noise."""

from dataclasses import dataclass

import cv2
import numpy as np

from embryoflow.shared.drawing.embryo import Specimen, grain


@dataclass(frozen=True)
class Scene:
    """Lengths and places are in widths of the picture, with 0 at its centre."""

    place: complex = 0j
    stretch: float = 1.0
    turn: float = 0.0
    well: float | None = 0.42  # its radius; None on a plain slide
    well_place: complex = 0j
    rim: float = 0.025
    rim_glow: float = 1.0
    light_angle: float = -np.pi / 2
    exposure: float = 0.5
    uneven: float = 0.15
    relief: float = 1.0
    defocus: float = 0.0
    dirt: int = 3
    noise: float = 0.006


def photograph(
    specimen: Specimen | None, scene: Scene, side: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the grey picture and the tissue at each of its pixels. With no specimen, the well is empty."""
    axis = (np.arange(side, dtype=np.float32) + 0.5) / side - 0.5
    x, y = axis - scene.well_place.real, axis[:, None] - scene.well_place.imag
    cosine, sine = float(np.cos(scene.light_angle)), float(np.sin(scene.light_angle))
    towards_light = x * cosine + y * sine
    thickness, absorption = _dirt(scene.dirt, side, random)
    tissue = np.zeros((side, side), np.uint8)
    if specimen is not None:
        placed = _placement(specimen, scene, side)
        thickness += cv2.warpAffine(specimen.thickness, placed, (side, side)) * specimen.radius
        absorption += cv2.warpAffine(specimen.absorption, placed, (side, side))
        tissue = cv2.warpAffine(specimen.tissue, placed, (side, side), flags=cv2.INTER_NEAREST).astype(np.uint8)
    slope = cv2.Sobel(thickness, -1, 1, 0, scale=cosine / 8) + cv2.Sobel(thickness, -1, 0, 1, scale=sine / 8)
    passed = np.clip(1 - absorption - np.tanh(2.2 * scene.relief * slope), 0.03, None)
    if scene.defocus:
        passed = cv2.GaussianBlur(passed, (0, 0), scene.defocus * side)
    light = 1 + scene.uneven * (2 * towards_light + 0.15 * grain(random, side, side / 3))
    if scene.well is not None:
        light *= _well(np.hypot(x, y), towards_light, scene, random)
    picture = scene.exposure * light * passed + scene.noise * random.standard_normal((side, side), np.float32)
    return np.clip(picture * 255 + 0.5, 0, 255).astype(np.uint8), tissue


def _placement(specimen: Specimen, scene: Scene, side: int) -> np.ndarray:
    cosine, sine = np.cos(scene.turn), np.sin(scene.turn)
    linear = np.array([[cosine, -sine], [sine, cosine]]) @ np.diag([scene.stretch, 1 / scene.stretch])
    centre = (np.array([scene.place.real, scene.place.imag]) + 0.5) * side - 0.5
    return np.column_stack([linear, centre - linear @ np.full(2, specimen.side // 2)])


def _well(distance: np.ndarray, towards_light: np.ndarray, scene: Scene, random: np.random.Generator) -> np.ndarray:
    """Draws a lit floor, a rim that glows on the lamp's side, and a ridged wall that falls dark on the other."""
    assert scene.well is not None
    facing = towards_light / (distance + 1e-3)
    past = (distance - scene.well) / scene.rim
    floor = np.clip(0.5 - past * random.uniform(0.7, 3), 0, 1)
    glow = np.exp(-np.square(np.square(np.clip(past + 0.4, -3, 3)))) * scene.rim_glow
    glow *= np.clip(facing + random.uniform(0.3, 1), 0, 1.3)
    profile = random.standard_normal(400).astype(np.float32)
    wobble = 0.004 * grain(random, len(distance), len(distance) / 8)
    ridges = profile[np.clip((distance + wobble) * random.uniform(80, 250), 0, 399).astype(np.intp)]
    wall = np.clip(random.uniform(1, 3.5) * towards_light + random.uniform(-0.1, 0.6), 0.02, random.uniform(0.4, 1.2))
    wall *= (1 + random.uniform(0, 0.13) * ridges) * np.exp(-random.uniform(0, 4) * np.abs(distance - scene.well))
    return floor + (1 - floor) * wall + glow


def _dirt(specks: int, side: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Thickness and absorption of debris, stray cells and scratches."""
    layer = np.zeros((side, side), np.float32)
    heap = random.uniform(0, side, 2)
    for _ in range(specks):
        centre = (heap + random.normal(0, side * random.choice([0.06, 0.5]), 2)).astype(int).tolist()
        size = side * min(random.lognormal(-5, 0.7), 0.04)
        axes = (int(size * random.choice([1, 1, 2, 8], p=[0.5, 0.3, 0.18, 0.02])), int(size))
        cv2.ellipse(layer, centre, axes, random.uniform(0, 180), 0, 360, (random.uniform(0.1, 1),), -1)
    blurred = np.asarray(cv2.GaussianBlur(layer, (0, 0), side * random.uniform(0.002, 0.008)))
    return blurred * side * random.uniform(0, 0.003), blurred * random.uniform(0.1, 0.6)
