"""What a task draws its samples from, and the count of the embryos that it leaves out."""

from dataclasses import dataclass

import pandas as pd

from embryoflow.shared.errors import some
from embryoflow.shared.patients.identity import group_names


@dataclass(frozen=True)
class Study:
    """All that is known before training. `subjects` has a row for each embryo; its `patient` is the split's group."""

    subjects: pd.DataFrame
    central: pd.DataFrame
    labels: pd.DataFrame
    stages: pd.DataFrame
    masks: pd.DataFrame

    @staticmethod
    def subjects_of(embryos: pd.DataFrame, split: pd.DataFrame) -> pd.DataFrame:
        parts = split[["embryo", "part"]].assign(patient=group_names(split))
        return embryos.drop(columns="patient").merge(parts)


class Funnel:
    """Counts the embryos that each requirement leaves out."""

    def __init__(self, subjects: pd.DataFrame) -> None:
        self.embryos = pd.Index(subjects["embryo"])
        self.lost: dict[str, int] = {}
        self.notes: list[str] = []  # sentences for the report, on what is no count of embryos

    def require(self, having: pd.Index | pd.Series, reason: str) -> None:
        kept = self.embryos.isin(having.unique())
        if not kept.all():
            self.lost[reason] = int((~kept).sum())
        self.embryos = self.embryos[kept]

    def of(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["embryo"].isin(self.embryos)]

    def __str__(self) -> str:
        return some(f"{count:,} with {reason}" for reason, count in self.lost.items()) or "none"
