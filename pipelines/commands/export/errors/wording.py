"""A task's labels and a model's answers, in the clinic's words."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from embryoflow.pipelines.commands.export.errors.suspects import answered_class
from embryoflow.shared.tasks.labelled import LabelledTask
from embryoflow.shared.tasks.outcomes import KIDN, KIDP, Outcomes
from embryoflow.shared.tasks.task import Task

OUTCOMES = {KIDP: "implanted", KIDN: "did not implant"}


@dataclass(frozen=True)
class Words:
    columns: tuple[str, ...] = ()  # of the sheet, that the label is read from
    classes: tuple[str, ...] = ()
    values: tuple[tuple[str, float], ...] = ()  # the sheet's grades, where a number stands for each
    is_score: bool = False  # an answer means something only beside the others

    @classmethod
    def of(cls, task: Task | Outcomes) -> Self:
        if isinstance(task, Outcomes):
            columns = (task.kid.column,) if task.kid else (task.transferred, task.sacs)
            return cls(tuple(filter(None, columns)), is_score=True)
        if not isinstance(task, LabelledTask):
            return cls(classes=task.class_names, is_score=not task.has_target)
        label, classes = task.label(), task.class_names
        if label.positive and label.negative:
            classes = (" or ".join(label.negative), " or ".join(label.positive))
        return cls((task.column,), classes, tuple(label.values.items()))

    def label(self, row: pd.Series) -> str:
        """Says what the label was read as."""
        if pd.notna(row.get("overlap")):
            return f"{row['group']} of {row['target']:,.0f} pixels"
        if self.is_score:
            return OUTCOMES.get(row["group"], "one embryo")
        return self.classes[int(row["target"])] if self.classes else f"{row['target']:g}"

    def cells(self, row: pd.Series, labels: pd.DataFrame) -> list[str]:
        """Quotes the sheet's cells behind a label. A stage's is the time in the column of its name, if there is one."""
        own = labels[(labels["embryo"] == row["embryo"]) & labels["column"].isin(self.columns or [self.label(row)])]
        return [f'{cell.column}: "{cell.value}" in {cell.origin}' for cell in own.itertuples()]

    def answer(self, row: pd.Series) -> str:
        prediction, target = row["prediction"], row["target"]
        if pd.notna(row["overlap"]):
            return f"{prediction:,.0f} pixels, {row['overlap']:,.0f} of them in that mask"
        if self.is_score:
            return f"a score higher than {row['below']:.0%} of the others"
        if self.classes:
            answer = self.classes[int(answered_class(prediction, len(self.classes)))]
            if pd.api.types.is_list_like(row["probabilities"]):
                return f"{answer} ({row['probabilities'][int(target)]:.0%} chance of the label)"
            if len(self.classes) == 2 and self.columns:  # the prediction is the second's probability
                return f"{answer} ({1 - abs(prediction - target):.0%} chance of the label)"
            return answer
        number = f"{prediction:z,.0f}" if abs(prediction) >= 100 else f"{prediction:z.3g}"
        if self.values:
            return f"{number}, nearest to {min(self.values, key=lambda grade: abs(grade[1] - prediction))[0]}"
        return number
