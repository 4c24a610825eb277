"""Made-up patients and embryos. A hidden viability shapes both what is drawn and, noisily, every label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from embryoflow.components.toy.spec import ToySettings
from embryoflow.shared.drawing.embryo import Anatomy

CLINICS = ("north", "south")
USUAL_HOURS = {"t2": 25.0, "t4": 40.0, "t8": 57.0, "tM": 82.0, "tSB": 96.0, "tB": 106.0}
GRADED_AT = 112
SHOWN = {30: 0.15, 72: 0.4, 114: 0.9}  # by hour, how closely cytoplasm and fragments follow an embryo's looks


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
    quirk: float  # what shows early in place of its looks, and means nothing
    noise: float
    stop: float  # where its clock stops for good; infinite if it does not arrest

    @classmethod
    def conceive(
        cls, slide: str, well: int, prognosis: float, toy: ToySettings, random: np.random.Generator
    ) -> "Embryo":
        viability = random.normal(prognosis, 0.8)
        looks, seed = viability + random.normal(0, 0.4 * toy.noise), int(random.integers(2**32))
        own = np.random.default_rng([seed, 1])
        arrested = ndtr((looks + own.normal(0, 0.7)) / 1.32) < toy.arrests  # the sum's SD is about 1.32
        return cls(
            slide,
            well,
            seed,
            viability,
            looks,
            quirk=own.normal(),
            noise=toy.noise,
            stop=own.uniform(45, 92) if arrested else np.inf,
            tempo=float(np.clip(1 - 0.055 * looks + random.normal(0, 0.025 * toy.noise), 0.86, 1.2)),
            zona=random.uniform(0.12, 0.25),
            icm=float(np.clip(0.3 + 0.04 * looks + random.normal(0, 0.04), 0.14, 0.44)),
            te_cells=int(np.clip(15 + 3 * looks + random.normal(0, 2), 8, 26)),
        )

    @property
    def name(self) -> str:
        return f"{self.slide}_{self.well:02}"

    @property
    def arrested(self) -> bool:
        return self.stop < np.inf

    @property
    def implantation(self) -> float:
        """Its chance in a receptive uterus."""
        return 0 if self.arrested else float(expit(3 * (self.viability - 0.9) / self.noise))

    def clock(self, hours: float) -> float:
        """Returns the hour at which a usual embryo has come as far."""
        return float(min(hours / self.tempo, self.stop))

    def expansion(self, hours: float) -> float:
        """Returns 0 before blastulation, 1 as a full blastocyst, 2 when fully expanded."""
        return round(float(np.clip((self.clock(hours) - USUAL_HOURS["tSB"]) / 12, 0, 2)), 1)

    def anatomy(self, hours: float) -> Anatomy:
        """An arrested embryo keeps its cells, which darken, shrink and fragment within a day."""
        clock, expansion = self.clock(hours), self.expansion(hours)
        divisions = sum(clock >= USUAL_HOURS[stage] for stage in ("t2", "t4", "t8", "tM"))
        share = 1 - self.noise**2 * (1 - np.interp(hours, list(SHOWN), list(SHOWN.values())))
        decay = round(min((hours / self.tempo - clock) / 24, 1) * 4) / 4
        shown = round((share * self.looks + np.sqrt(1 - share**2) * self.quirk - decay) * 4) / 4
        return Anatomy(
            cells=2**divisions,
            pronuclei=divisions == 0,
            compaction=0.9 * (divisions == 4),
            cavity=min(1, 0.3 + 0.7 * expansion) if expansion else 0,
            hatching=0.6 * (clock > 128),
            zona=self.zona * (1 - 0.6 * max(0, expansion - 1)),
            zona_contrast=1.5,
            fill=1 if expansion else 0.95 - 0.15 * decay,
            fragments=int(np.clip((1 if expansion else 6) - 5 * shown, 0, 20)),
            darkness=float(np.clip(0.17 - 0.07 * shown, 0.02, 0.36)),
            icm=self.icm,
            te_cells=self.te_cells,
        )

    def labels(self, random: np.random.Generator) -> dict[str, object]:
        """Grades run from 1 (best) to 4, as FEMI's do. An arrested embryo has the worst, and is not biopsied."""
        drawn = (4 - 1.5 * self.expansion(GRADED_AT), 2.5 - (self.icm - 0.3) / 0.06, 2.5 - (self.te_cells - 15) / 4)
        grades = [4 if self.arrested else int(np.clip(round(it + random.normal(0, 0.3)), 1, 4)) for it in drawn]
        euploid = random.random() < expit(2 * self.viability / self.noise)
        ploidy = "EUP" if euploid else "CxA" if self.viability < -0.8 else "ANU"
        result = random.choice([ploidy, "mosaic", "no result"], p=[0.93, 0.04, 0.03])
        reached = {stage: hours for stage, hours in USUAL_HOURS.items() if hours <= self.stop}
        return {
            **dict(zip(("Expansion", "ICM", "TE"), grades, strict=True)),
            "Score": sum(grades),
            "PGT": "" if self.arrested else result,
            "Blastocyst": "no" if self.arrested else "yes",
            "Grader": int(np.clip(round(3 + self.looks + random.normal(0, 1)), 1, 5)),
            **dict.fromkeys(USUAL_HOURS, ""),
            **{stage: round(hours * self.tempo + random.normal(0, 0.7), 1) for stage, hours in reached.items()},
        }


def fates(embryos: Sequence[Embryo], settings: ToySettings, random: np.random.Generator) -> list[dict[str, object]]:
    """Transfers the one or two that look best to an embryologist, and discards the arrested and the poor."""
    judged = np.array([it.looks - 2 * it.arrested for it in embryos]) + random.normal(0, 0.6, len(embryos))
    count = int(random.choice([1, 2], p=[0.7, 0.3])) * (random.random() < settings.transfers)
    chosen = np.argsort(-judged)[:count].tolist()
    receptive = random.random() < settings.receptive
    sacs = sum(receptive and random.random() < embryos[index].implantation for index in chosen)
    return [
        {"Fate": "transferred", "Transferred": count, "Sacs": int(sacs)}
        if index in chosen
        else {"Fate": "discarded" if it.arrested or judged[index] < 0 else "frozen", "Transferred": "", "Sacs": ""}
        for index, it in enumerate(embryos)
    ]


def cohort(settings: ToySettings) -> Iterator[tuple[str, Embryo, dict[str, object]]]:
    """Yields each embryo with its clinic and its row of the sheet."""
    for number in range(settings.patients):
        random = np.random.default_rng([settings.seed, number])
        patient, age = f"P{number:04}", round(float(np.clip(random.normal(35, 4.5), 24, 44)), 1)
        prognosis = random.normal(-0.1 * (age - 35), 0.5)  # the mean viability of her embryos
        for cycle in range(1, 2 + (random.random() < 0.3)):
            wells = range(1, 1 + random.integers(2, settings.embryos + 1))
            embryos = [Embryo.conceive(f"S{number:04}{cycle}", well, prognosis, settings, random) for well in wells]
            for embryo, fate in zip(embryos, fates(embryos, settings, random), strict=True):
                row = {"Embryo": embryo.name, "Patient": patient, "Cycle": cycle, "Age": age}
                yield CLINICS[number % 2], embryo, row | embryo.labels(random) | fate
