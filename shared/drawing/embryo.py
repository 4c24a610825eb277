"""An embryo as a microscope meets it: optical thickness, absorption, and what each pixel belongs to."""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

REACH = 1.6  # of the canvas, in outer radii, so that a hatching embryo fits


class Tissue(IntEnum):
    NONE = 0
    ZP = 1
    INSIDE = 2
    TE = 3
    ICM = 4


@dataclass(frozen=True)
class Anatomy:
    """Lengths are in outer radii of the zona."""

    cells: int = 1
    pronuclei: bool = False
    compaction: float = 0.0
    cavity: float = 0.0  # 0 before blastulation, 1 in a full blastocyst
    hatching: float = 0.0
    zona: float = 0.18
    zona_contrast: float = 1.0
    fill: float = 0.9  # of the space inside the zona
    fragments: int = 0
    granularity: float = 1.0
    darkness: float = 0.12
    icm: float = 0.3
    te_cells: int = 16
    roughness: float = 1.0


def grain(random: np.random.Generator, side: int, scale: float) -> np.ndarray:
    """Draws noise of about unit variance whose blobs are `scale` pixels wide."""
    coarse = max(2, round(side / max(scale, 1)))
    noise = random.standard_normal((coarse, coarse), np.float32)
    return cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC)


class Specimen:
    """Square layers with the embryo at their centre. The same `random` gives the same embryo at another age."""

    def __init__(self, anatomy: Anatomy, radius: float, random: np.random.Generator) -> None:
        self.anatomy, self.radius, self.random = anatomy, radius, random
        self.side = 2 * int(radius * REACH) + 1
        self.axis = (np.arange(self.side, dtype=np.float32) - self.side // 2) / radius
        self.distance = np.hypot(self.axis[:, None], self.axis)
        self.thickness = np.zeros_like(self.distance)
        self.absorption = np.zeros_like(self.distance)
        self.tissue = np.zeros(self.distance.shape, np.uint8)
        self.heading = random.uniform(0, 2 * np.pi)
        self.membrane = random.uniform(0.1, 0.5)
        self.granules = anatomy.granularity * grain(random, self.side, radius * random.uniform(0.02, 0.05))
        self._zona()
        body = (1 - anatomy.zona) * anatomy.fill
        centre = self._towards(self.heading + 2, (1 - anatomy.zona - body) * random.uniform(0, 1))
        if anatomy.cavity:
            self._blastocyst(centre, body)
        else:
            self._cleavage(centre, body)
        for _ in range(anatomy.fragments):
            place = self._towards(self.heading + random.normal(0, 1.2), (0.93 - anatomy.zona) * random.power(3))
            self._cell(place, random.uniform(0.03, 0.08), darkness=1.6)
        for _ in range(int(anatomy.hatching > 0) * 4):
            size = anatomy.hatching * random.uniform(0.15, 0.28)
            self._cell(self._towards(self.heading + 3 + random.normal(0, 0.12), 0.9 + size), size, Tissue.TE)

    def _towards(self, angle: float, length: float) -> complex:
        return complex(length * np.exp(1j * angle))

    def _within(self, distance: np.ndarray, limit: float, blur: float = 0) -> np.ndarray:
        return np.clip((limit - distance) / (blur + 1 / self.radius) + 0.5, 0, 1)

    def _zona(self) -> None:
        random, inner, contrast = self.random, 1 - self.anatomy.zona, self.anatomy.zona_contrast
        outside_in = self._within(self.distance, 1, random.uniform(0.01, 0.07))
        band = outside_in - self._within(self.distance, inner, random.uniform(0, 0.03))
        texture = grain(random, self.side, self.radius * random.uniform(0.012, 0.035))
        layer = np.exp(-np.square((self.distance - inner) / 0.018))
        self.thickness += contrast * band * 0.01 * random.random() ** 3
        self.thickness += contrast * outside_in * random.uniform(0.0, 0.04) * np.sqrt(np.clip(1 - self.distance, 0, 1))
        self.absorption += contrast * band * (random.uniform(0.0, 0.07) + random.uniform(0.01, 0.05) * texture)
        self.absorption += contrast * layer * random.uniform(-0.08, 0.1)
        self.tissue[self.distance < 1] = Tissue.ZP
        self.tissue[self.distance < inner] = Tissue.INSIDE

    def _cell(
        self,
        centre: complex,
        size: float,
        tissue: Tissue | None = None,
        length: float = 1.0,
        angle: float = 0.0,
        outline: float = 1.0,
        darkness: float = 1.0,
        opacity: float = 0.7,
    ) -> None:
        """Paints a dome, `length` times longer than wide along `angle`, over what lies below it."""
        reach = size * max(length, 1) + 2 / self.radius
        rows = slice(*np.searchsorted(self.axis, [centre.imag - reach, centre.imag + reach]))
        columns = slice(*np.searchsorted(self.axis, [centre.real - reach, centre.real + reach]))
        x, y = self.axis[columns] - centre.real, self.axis[rows, None] - centre.imag
        cosine, sine = float(np.cos(angle)), float(np.sin(angle))
        distance = np.hypot((x * cosine + y * sine) / length, y * cosine - x * sine)
        inside = self._within(distance, size)
        dome = np.sqrt(np.clip(size**2 - distance**2, 0, None))
        edge = np.exp(-np.square((distance - size) / max(0.014, 0.7 / self.radius)))
        granules, below = self.granules[rows, columns], 1 - opacity * inside
        shade = darkness * self.anatomy.darkness + 0.045 * min(abs(darkness), 1) * granules
        self.thickness[rows, columns] += 0.1 * outline * dome + 0.0007 * darkness * granules * inside
        absorbed = self.absorption[rows, columns] * below + opacity * inside * shade
        self.absorption[rows, columns] = absorbed + self.membrane * outline * edge
        if tissue:
            self.tissue[rows, columns][distance < size] = tissue

    def _cleavage(self, centre: complex, body: float) -> None:
        anatomy, random = self.anatomy, self.random
        size = body * {1: 1.0, 2: 0.6}.get(anatomy.cells, 0.93 / anatomy.cells**0.4)
        ring = anatomy.cells if anatomy.cells < 6 else round(anatomy.cells * 0.7)
        if anatomy.compaction:
            self._cell(centre, body * 0.95, outline=anatomy.compaction)
        for index in range(anatomy.cells):
            angle = self.heading + 2 * np.pi * index / ring + random.normal(0, 0.1)
            reach = (body - size) * (1 if index < ring else random.uniform(0, 0.6))
            self._cell(
                centre + self._towards(angle, reach),
                size * (random.uniform(0.9, 1.03) if anatomy.cells > 1 else 1),
                length=1.3 if anatomy.cells == 2 else 1,
                angle=angle + np.pi / 2,
                outline=1 - 0.7 * anatomy.compaction,
            )
        for side in (-1, 1) * anatomy.pronuclei:
            self._cell(centre + self._towards(self.heading, 0.11 * side), 0.12, outline=0.5, darkness=0.3)
        self._roughen(centre, body, anatomy.compaction * 0.6 + 0.1 * (anatomy.cells > 1))

    def _blastocyst(self, centre: complex, body: float) -> None:
        anatomy, random = self.anatomy, self.random
        wall = body * (0.13 + 0.5 * (1 - anatomy.cavity))
        self._cell(centre, body, Tissue.TE, outline=1.2)
        hollow = centre + self._towards(self.heading + np.pi, 0.55 * wall * (1 - anatomy.cavity))
        self._cell(hollow, body - wall, Tissue.INSIDE, outline=-0.4, darkness=-0.3, opacity=0.9)
        for _ in range(anatomy.te_cells // 2):  # the far wall, out of focus
            place = hollow + self._towards(random.uniform(0, 7), (body - wall) * 0.75 * random.power(2))
            self._cell(place, (body - wall) * random.uniform(0.15, 0.28), outline=0.3, darkness=0.2, opacity=0.2)
        width = body * 0.085
        length = np.pi * (body - width) / anatomy.te_cells
        for index in range(anatomy.te_cells):
            angle = self.heading + 2 * np.pi * (index + random.normal(0, 0.15)) / anatomy.te_cells
            thick = width * random.uniform(0.7, 1.4)
            place = centre + self._towards(angle, body - thick - length**2 / (2 * body))
            self._cell(place, thick, Tissue.TE, length / thick, angle + np.pi / 2, outline=0.8)
        mass = centre + self._towards(self.heading, max(0, body * 0.9 - anatomy.icm) * random.uniform(0.6, 1))
        self._cell(mass, anatomy.icm, Tissue.ICM, outline=0.8, darkness=2)
        for _ in range(7):
            place = mass + self._towards(random.uniform(0, 7), anatomy.icm * 0.65 * random.power(2))
            self._cell(place, anatomy.icm * 0.36, outline=0.6, darkness=2)
        self._roughen(centre, body, 0.7)

    def _roughen(self, centre: complex, body: float, strength: float) -> None:
        inside = self._within(np.hypot(self.axis - centre.real, self.axis[:, None] - centre.imag), body, 0.05)
        lumps = grain(self.random, self.side, self.radius * self.random.uniform(0.06, 0.2))
        self.thickness += strength * self.anatomy.roughness * self.random.uniform(0.001, 0.007) * lumps * inside
