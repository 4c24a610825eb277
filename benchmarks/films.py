"""A toy study filmed every 20 minutes, and the pipeline's own steps on it from the crops on.

The crops are drawn as such: drawing whole wells and cropping them would take an hour for each study.
"""

import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from embryoflow.components.evaluate.stats.choice import chosen_round
from embryoflow.components.select.outcomes import groups
from embryoflow.components.toy.clinic import Embryo, cohort, fates
from embryoflow.components.toy.run import scene_of
from embryoflow.components.toy.spec import ToySettings
from embryoflow.pipelines import graph
from embryoflow.pipelines.api import SMOKE
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.shared import imaging
from embryoflow.shared.data import tables
from embryoflow.shared.drawing.embryo import Anatomy, Specimen
from embryoflow.shared.drawing.microscope import photograph
from embryoflow.shared.parallel import cores
from embryoflow.shared.patients.parts import TEST, fold_of, may_learn_from
from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Step
from embryoflow.shared.storage.artifact import Artifact
from embryoflow.shared.tasks.outcomes import KIDN, KIDP
from tests.support import output, step_in

SIDE, CROP = 48, 0.55  # in pixels, and in sides of the whole picture
FRAMES_PER_PART = 8192
PRETRAINING_PARTS = 1  # a sample of all embryos' frames
TASK = "implantation"
REPORTED_HOURS = (72, 114)


def film(hours: np.ndarray, clinic: str, embryo: Embryo) -> list[bytes]:
    random = np.random.default_rng(embryo.seed)
    scene = scene_of(clinic, random)
    still = replace(scene, well=None, uneven=scene.uneven * CROP, defocus=0.002 / CROP, dirt=1, noise=0)

    @cache
    def picture(anatomy: Anatomy) -> np.ndarray:
        return photograph(Specimen(anatomy, SIDE / 2.2, np.random.default_rng(embryo.seed)), still, SIDE, random)[0]

    def frame(hour: float) -> bytes:
        centre = random.normal((SIDE - 1) / 2, 0.01 * SIDE, 2)
        moved = cv2.getRectSubPix(picture(embryo.anatomy(hour)), (SIDE, SIDE), centre.tolist(), patchType=cv2.CV_32F)
        noise = 255 * scene.noise * random.standard_normal((SIDE, SIDE), np.float32)
        return imaging.jpeg(cv2.convertScaleAbs(moved + noise))

    return [frame(hour) for hour in hours]


class Study:
    """A quarter of the patients are tested. Crops and vectors that are in `folder` are used again."""

    def __init__(self, folder: Path, toy: ToySettings, minutes: int = 20) -> None:
        self.folder, self.toy, self.hours = folder, toy, np.arange(30 * 60, 120 * 60 + 1, minutes) / 60
        clinics, self.embryos, rows = zip(*cohort(toy), strict=True)
        self.sheet = pd.DataFrame(rows).assign(cohort=clinics)
        number = pd.factorize(self.sheet["Patient"])[0] // 2  # the clinics alternate
        parts = np.array([TEST, *map(fold_of, range(3))])
        self.sheet["part"] = parts[number % len(parts)]
        self.steps: dict[str, Step] = {}
        self._keep("crop", self._draw)

    def _keep(self, name: str, make: Callable[[], Step]) -> None:
        if not (kept := self.folder / f"{name}.pickle").exists():
            kept.write_bytes(pickle.dumps(make().files))
        self.steps[name] = replace(step_in(self.folder, name, Settings()), files=pickle.loads(kept.read_bytes()))

    def _draw(self) -> Step:
        with ProcessPoolExecutor(cores()) as pool:
            films = list(pool.map(partial(film, self.hours), self.sheet["cohort"], self.embryos, chunksize=16))
        frames = pd.MultiIndex.from_product([self.sheet["Embryo"], self.hours], names=["embryo", "hours"])
        frames = frames.to_frame(index=False).assign(jpeg=[jpeg for it in films for jpeg in it], focal=0, status="ok")
        frames = frames.assign(moment=frames.groupby("embryo").cumcount()).sample(frac=1, random_state=0)
        step = step_in(self.folder, "crop", Settings())
        for number, first in enumerate(range(0, len(frames), FRAMES_PER_PART)):
            part = frames[first : first + FRAMES_PER_PART].sort_values("hours", kind="stable")
            part["frame"] = (number << tables.ROW_BITS) + np.arange(len(part))
            step.write_table(tables.part_name("boxes", number), part, tables.BOXES)
            step.write_table(tables.part_name("crops", number), part, tables.CROPS, tables.CROPS_PER_GROUP)
        return step

    def outcomes(self, sheet: pd.DataFrame) -> pd.DataFrame:
        labels = sheet.melt("Embryo", var_name="column").astype("str").rename(columns={"Embryo": "embryo"})
        table = sheet.rename(columns=str.lower)[["embryo", "patient", "cohort", "cycle", "age", "part"]]
        entry = load_recipe(SMOKE).rounds[TASK]
        group = groups(TASK, entry, labels[labels["value"] != ""].assign(origin=""), pd.Index(table["embryo"]))
        table = table.assign(group=group.to_numpy(), filmed=self.hours[-1], cycle=table["cycle"].astype("str"))
        return table.assign(target=table["group"].map({KIDP: 1.0, KIDN: 0.0}))

    def with_labels(self, count: int | None) -> pd.DataFrame:
        """Returns the outcomes. With a count, so many KID labels are all that is known of the training patients."""
        table = self.outcomes(self.sheet)
        if count:
            learning = may_learn_from(table["part"])
            kept = table[learning].dropna(subset="target").sample(count, random_state=0).index
            table.loc[learning & ~table.index.isin(kept), ["group", "target"]] = np.nan
        return table

    def redrawn(self, draws: int) -> Iterator[pd.DataFrame]:
        """Yields the test embryos' outcomes, with their choice, implantation and biopsy drawn anew each time."""
        sheet = self.sheet[self.sheet["part"] == TEST]
        embryos = [self.embryos[row] for row in sheet.index]
        cycles = [list(cycle) for _, cycle in groupby(embryos, lambda embryo: embryo.slide)]
        for draw in range(draws):
            random = np.random.default_rng([self.toy.seed, draw, 1])
            fated = [fate for cycle in cycles for fate in fates(cycle, self.toy, random)]
            rows = [embryo.labels(random) | fate for embryo, fate in zip(embryos, fated, strict=True)]
            yield self.outcomes(sheet.assign(**pd.DataFrame(rows, sheet.index)))

    def _input(self, node: graph.Node, link: graph.Link) -> Artifact:
        whole = output(self.steps[link.steps[0]], link.output)
        if node.component == "pretrain" and link.steps == ("crop",):
            return Artifact(whole.store, dict(list(whole.files.items())[:PRETRAINING_PARTS]))
        return whole

    def _execute(self, node: graph.Node, folder: Path) -> Step:
        inputs = {alias: self._input(node, link) for alias, link in node.inputs.items()}
        step = step_in(folder, node.name, node.settings_as(graph.component_of(node).settings), inputs)
        import_module(f"embryoflow.components.{node.component}.run").run(step)
        return step

    def run(self, outcomes: pd.DataFrame, rounds: Sequence[str] = ()) -> tuple[pd.DataFrame, str]:
        """Runs the demo's pretraining, and the rounds with their defaults or these settings.

        Returns every model's score of each embryo on days 3 and 5, and the model that would be exported.
        """
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        self.steps["split"] = self.steps["select"] = known = step_in(folder, "select", Settings())
        known.write_table("split", outcomes.assign(group=outcomes["patient"]), tables.SPLIT)
        known.write_table(f"outcomes-{TASK}", outcomes, tables.OUTCOMES)
        plain = f"rounds.{TASK}={{transferred='Transferred', sacs='Sacs', models='mae'}}"
        recipe = load_recipe(SMOKE, ["tasks={}", plain, *(f"rounds.{TASK}.{it}" for it in rounds)])
        *nodes, evaluate = graph.build_graph(recipe)
        scores, predictions = {}, []
        for node in nodes:
            if node.component in ("pretrain", "embed"):
                self._keep(node.name, partial(self._execute, node, self.folder))
            elif node.component in ("rank", "smooth"):
                self.steps[node.name] = step = self._execute(node, folder)
                table = output(step, "scores" if node.component == "rank" else "integrated").table()
                scores[node.name.partition("-mae-")[2]] = table[table["hours"].isin(REPORTED_HOURS)]
                predictions += [output(step, "predictions").table()] if node.component == "smooth" else []
        shutil.rmtree(folder)
        exported = chosen_round(pd.concat(predictions), evaluate.settings["tasks"][TASK]["exportable"])
        return pd.concat(scores, names=["model"]).reset_index("model"), exported.removeprefix("mae ")
