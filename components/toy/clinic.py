"""Made-up patients and embryos. A hidden viability shapes both what is drawn and, noisily, every label."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from embryoflow.components.toy.spec import ToySettings
from embryoflow.shared.drawing.embryo import Anatomy

CLINICS = ("north", "south")
USUAL_HOURS = {"t2": 25.0, "t4": 40.0, "t8": 57.0, "tM": 82.0, "tSB": 96.0, "tB": 106.0}
GRADED_AT = 112


@dataclass(frozen=True)
class Embryo:
    slide: str
    well: int
    seed: int
    viability: float
    looks: float  # the part of viability that shows
    tempo: float
    zona: float
    icm: float
    te_cells: int

    @classmethod
    def conceive(cls, slide: str, well: int, age: float, random: np.random.Generator) -> "Embryo":
        viability = random.normal(-0.07 * (age - 35), 1)
        looks = viability + random.normal(0, 0.4)
        return cls(
            slide,
            well,
            int(random.integers(2**32)),
            viability,
            looks,
            tempo=float(np.clip(1 - 0.055 * looks + random.normal(0, 0.012), 0.86, 1.2)),
            zona=random.uniform(0.12, 0.25),
            icm=float(np.clip(0.3 + 0.04 * looks + random.normal(0, 0.04), 0.14, 0.44)),
            te_cells=int(np.clip(15 + 3 * looks + random.normal(0, 2), 8, 26)),
        )

    @property
    def name(self) -> str:
        return f"{self.slide}_{self.well:02}"

    def expansion(self, hours: float) -> float:
        """Returns 0 before blastulation, 1 as a full blastocyst, 2 when fully expanded."""
        return float(np.clip((hours / self.tempo - USUAL_HOURS["tSB"]) / 10, 0, 2))

    def anatomy(self, hours: float) -> Anatomy:
        clock, expansion = hours / self.tempo, self.expansion(hours)
        divisions = sum(clock >= USUAL_HOURS[stage] for stage in ("t2", "t4", "t8", "tM"))
        return Anatomy(
            cells=2**divisions,
            pronuclei=divisions == 0,
            compaction=0.9 * (divisions == 4),
            cavity=min(1, 0.3 + 0.7 * expansion) if expansion else 0,
            hatching=0.6 * (clock > 128),
            zona=self.zona * (1 - 0.6 * max(0, expansion - 1)),
            zona_contrast=1.5,
            fill=1 if expansion else 0.95,
            fragments=0 if expansion else int(np.clip(6 - 5 * self.looks, 0, 20)),
            darkness=float(np.clip(0.17 - 0.07 * self.looks, 0.02, 0.36)),
            icm=self.icm,
            te_cells=self.te_cells,
        )

    def labels(self, random: np.random.Generator) -> dict[str, object]:
        """Grades run from 1 (best) to 4, as FEMI's do."""
        drawn = (4 - 1.5 * self.expansion(GRADED_AT), 2.5 - (self.icm - 0.3) / 0.06, 2.5 - (self.te_cells - 15) / 4)
        grades = [int(np.clip(round(value + random.normal(0, 0.3)), 1, 4)) for value in drawn]
        ploidy = "EUP" if random.random() < expit(3 * self.viability) else "CxA" if self.viability < -0.8 else "ANU"
        return {
            **dict(zip(("Expansion", "ICM", "TE"), grades, strict=True)),
            "Score": sum(grades),
            "PGT": random.choice([ploidy, "mosaic", "no result"], p=[0.93, 0.04, 0.03]),
            "Blastocyst": "yes" if self.expansion(GRADED_AT) >= 1 else "no",
            "Grader": int(np.clip(round(3 + self.looks + random.normal(0, 1)), 1, 5)),
            **{stage: round(hours * self.tempo + random.normal(0, 0.7), 1) for stage, hours in USUAL_HOURS.items()},
        }


def _fates(embryos: list[Embryo], settings: ToySettings, random: np.random.Generator) -> list[dict[str, object]]:
    """Transfers the one or two that look best to an embryologist, and discards the poor."""
    judged = np.array([embryo.looks for embryo in embryos]) + random.normal(0, 1.5, len(embryos))
    count = int(random.choice([1, 2], p=[0.7, 0.3])) * (random.random() < settings.transfers)
    chosen = np.argsort(-judged)[:count].tolist()
    receptive = random.random() < settings.receptive
    sacs = sum(receptive and random.random() < expit(3 * embryos[index].viability - 1) for index in chosen)
    return [
        {"Fate": "transferred", "Transferred": count, "Sacs": int(sacs)}
        if index in chosen
        else {"Fate": "discarded" if judged[index] < 0 else "frozen", "Transferred": "", "Sacs": ""}
        for index in range(len(embryos))
    ]


def cohort(settings: ToySettings) -> Iterator[tuple[str, Embryo, dict[str, object]]]:
    """Yields each embryo with its clinic and its row of the sheet."""
    for number in range(settings.patients):
        random = np.random.default_rng([settings.seed, number])
        patient, age = f"P{number:04}", round(float(np.clip(random.normal(35, 4.5), 24, 44)), 1)
        for cycle in range(1, 2 + (random.random() < 0.3)):
            wells = range(1, int(random.integers(3, 5)))
            embryos = [Embryo.conceive(f"S{number:04}{cycle}", well, age, random) for well in wells]
            for embryo, fate in zip(embryos, _fates(embryos, settings, random), strict=True):
                row = {"Embryo": embryo.name, "Patient": patient, "Cycle": cycle, "Age": age}
                yield CLINICS[number % 2], embryo, row | embryo.labels(random) | fate
