"""From a run's outputs to the cases that the page shows. Of the crops, only theirs are read."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.select.spec import SelectSettings
from embryoflow.pipelines.commands.export.errors import suspects
from embryoflow.pipelines.commands.export.errors.wording import Words
from embryoflow.pipelines.commands.export.shards import of_all_shards
from embryoflow.pipelines.engine.runs import Run
from embryoflow.shared.data import tables
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.patients.parts import may_learn_from
from embryoflow.shared.tasks.frames import central_frames

MAX_PICTURES = 3  # of a clip
MAX_PICTURED_SETS = 50  # of a task. Further ones are listed without pictures


class Case(NamedTuple):
    embryo: str
    where: str  # its cohort, part and hour
    label: str
    cells: list[str]  # the sheet's own text, and where that stands
    answer: str
    pictures: list[bytes]


class TaskCases(NamedTuple):
    name: str
    model: str
    judged: int
    wrong: int
    worst: list[Case]
    copies: list[list[Case]]


@dataclass
class Sources:
    """What a run holds of its embryos, read when it is first needed."""

    run: Run

    @cached_property
    def settings(self) -> SelectSettings:
        return SelectSettings.stored(self.run.node("select").settings)

    @cached_property
    def labels(self) -> pd.DataFrame:
        return self.run.artifact(("ingest",), "labels").table()

    @cached_property
    def copies(self) -> pd.DataFrame:
        return self.run.artifact(("split",), "copies").table_or_empty(tables.COPIES)

    @cached_property
    def crops(self) -> Crops:
        return Crops(of_all_shards(self.run, "crop", "crops"))

    def samples(self, name: str) -> pd.DataFrame:
        if name in self.settings.tasks:
            return self.run.artifact(("select",), f"samples-{name}").table()
        return self.run.artifact(("select",), f"outcomes-{name}").table().assign(sample=np.nan)

    def last_frames(self, embryos: pd.Series, hour: float) -> pd.DataFrame:
        """Returns each film's last frame up to that hour, or its first if it begins later."""
        parts = of_all_shards(self.run, "crop", "boxes").parts([*tables.POSITION.names, "status"])
        frames = central_frames(part[part["embryo"].isin(embryos)] for part in parts).dropna(subset="hours")
        frames = frames.assign(late=frames["hours"] > hour, gap=(frames["hours"] - hour).abs())
        return frames.sort_values(["late", "gap"]).drop_duplicates("embryo").set_index("embryo")

    def pictured(self, name: str, rows: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
        """Adds each row's `frames`, and the `mask` that was given where its `group` names one."""
        if name in self.settings.rounds:
            last = self.last_frames(rows["embryo"], self.settings.rounds[name].test_hours).loc[rows["embryo"]]
            return rows.assign(frames=[[frame] for frame in last["frame"]], hours=last["hours"].to_numpy(), mask=None)
        task = self.settings.tasks[name]
        keys = ["embryo", "sample"] if task.per_frame else ["embryo"]
        if task.per_frame:  # a row's sample may be a component's name and then the frame's
            rows = rows.assign(sample=rows["sample"].str.split().str[-1])
        rows = rows.drop(columns=["frames", "masks"], errors="ignore").merge(
            samples[[*keys, "frames", "masks"]], "left"
        )
        names = getattr(task, "masks", ())
        return rows.assign(
            mask=[row["masks"][names.index(row["group"])] if names else None for _, row in rows.iterrows()]
        )

    def pictures(self, row: pd.Series) -> list[bytes]:
        frames = np.asarray(row["frames"])
        spread = np.linspace(0, len(frames) - 1, min(len(frames), MAX_PICTURES)).astype(int)
        return [*self.crops.frames(frames[spread]), *filter(None, [row["mask"]])]

    def cases(self, name: str, rows: pd.DataFrame, samples: pd.DataFrame) -> list[Case]:
        """Describes each row, and reads the pictures of those that are `shown`."""
        if rows.empty:
            return []
        words = Words.of(self.settings.tasks.get(name) or self.settings.rounds[name])
        labels = self.labels[self.labels["embryo"].isin(rows["embryo"])]
        rows = self.pictured(name, rows, samples)
        rows["where"] = rows["part"].mask(may_learn_from(rows["part"]), "training")
        if samples["cohort"].nunique() > 1:  # whose sheets may have one name
            rows["where"] = rows["cohort"] + ", " + rows["where"]
        return [
            Case(
                row["embryo"],
                row["where"] if pd.isna(row["hours"]) else f"{row['where']}, {row['hours']:.0f} h",
                words.label(row),
                words.cells(row, labels),
                words.answer(row) if "prediction" in row else "",
                self.pictures(row) if row["shown"] else [],
            )
            for _, row in rows.iterrows()
        ]


def task_cases(sources: Sources, name: str, card: ReportedTask, leading: pd.DataFrame) -> TaskCases:
    samples = sources.samples(name)
    judged = suspects.of_own_pictures(suspects.judged(leading, card), sources.settings.tasks.get(name))
    worst = sources.cases(name, suspects.worst(judged).assign(shown=True), samples)
    disputed = suspects.disputed(samples, sources.copies)
    cases = iter(sources.cases(name, disputed.assign(shown=disputed["set"] < MAX_PICTURED_SETS), samples))
    copies = [list(islice(cases, size)) for size in disputed.groupby("set").size()]
    return TaskCases(name, next(iter(leading["model"]), ""), len(judged), int(judged["wrong"].sum()), worst, copies)
