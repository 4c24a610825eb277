"""The stage of development that a frame shows."""

__lazy_modules__ = ["embryoflow.shared.models.heads", "torch", "torch.nn.functional"]

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from torch import Tensor, arange, from_numpy, nn
from torch.nn.functional import cross_entropy, pad

from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.evaluation.baselines import CLOCK_ALONE, MEDIAN, clock, commonest_in_ranges, median
from embryoflow.shared.evaluation.metrics import metrics_named
from embryoflow.shared.evaluation.reporting import Reporting
from embryoflow.shared.frames.planes import STACK
from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.models.weights import AGE, Model
from embryoflow.shared.settings import OneOrMore, Rule, Search
from embryoflow.shared.tasks.classes import confusion_chart
from embryoflow.shared.tasks.frames import NO_HOURS, frame_samples
from embryoflow.shared.tasks.labels import Label, read_label
from embryoflow.shared.tasks.numeric import NumericTask
from embryoflow.shared.tasks.study import Funnel, Study

MAX_CLASSES = 20  # whole numbers that `compare` takes for stages


def _are_classes(rows: pd.DataFrame) -> bool:
    targets = rows["target"].dropna()
    return bool((targets % 1 == 0).all() and np.ptp(targets) < MAX_CLASSES)


def _place(probabilities: Tensor) -> Tensor:
    """Returns the likeliest stage's place, nudged towards its likelier neighbour."""
    padded, likeliest = pad(probabilities, (1, 1)), probabilities.argmax(dim=1, keepdim=True)
    return (likeliest + (padded.gather(1, likeliest + 2) - padded.gather(1, likeliest)) / 2)[:, 0]


def _onsets(times: pd.DataFrame, ranks: dict[str, int]) -> pd.DataFrame:
    """Returns embryo, stage, onset, and whether the stage `has_end`.

    A blank time may mean that the stage never came, or that no one noted it. So the frames between the times on
    either side of a blank could be of either stage, and are not used.
    """
    onsets = times.rename_axis("embryo").reset_index().melt("embryo", var_name="stage", value_name="onset").dropna()
    onsets = onsets.assign(place=onsets["stage"].map({stage: place for place, stage in enumerate(ranks)}))
    following = onsets.groupby("embryo")["place"].shift(-1, fill_value=len(ranks))
    rank = np.array([*ranks.values()])
    has_end = rank[following.to_numpy(int) - 1] == rank[onsets["place"].to_numpy(int)]
    return onsets.drop(columns="place").assign(has_end=has_end).astype({"embryo": "str"})


class StageTask(NumericTask):
    """A model learns the stage's place as a number, or with head = "softmax" as a class."""

    kind: Literal["stage"]
    stages: Annotated[tuple[OneOrMore[str], ...], Field(min_length=2)]  # in order; each may have several names
    ignore: OneOrMore[str] | None = None
    stage_times: bool = False  # stages come from sheet columns of their names, in hours
    per_stage: PositiveInt | None = None

    family = "unordered"
    per_frame = True
    reporting = Reporting(
        metrics_named("top1", "top2", "qwk", "kappa", "spearman", "mae"),
        baselines={MEDIAN: partial(median, interpolation="lower")},
        from_number=commonest_in_ranges,
        always_known=("hour", CLOCK_ALONE, clock),
        within="kappa",
        unit="frames",
        charts=confusion_chart,
        accepts=_are_classes,
        recognises=_are_classes,
    )

    @property
    def ranks(self) -> dict[str, int]:
        return {stage: rank for rank, names in enumerate(self.stages) for stage in names}

    @property
    def sheet_columns(self) -> list[str]:
        return [*super().sheet_columns, *(self.ranks if self.stage_times else ())]

    @property
    def question(self) -> str:
        return f"Tells a frame's stage, among {len(self.stages)} from {self.class_names[0]} to {self.class_names[-1]}"

    @property
    def selection(self) -> str:
        return "stages"

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(names[0] for names in self.stages)

    def suits(self, model: Model) -> bool:
        return model.backbone != AGE and model.view != "clip" and model.head in ("linear", "softmax")

    def rules(self, models: Sequence[Model]) -> list[Rule]:
        ignores_stages = not self.stage_times or set(map(plain, self.ignore or ())) <= set(map(plain, self.ranks))
        return [
            *super().rules(models),
            ("ignore", ignores_stages, "to a stage task's stages"),
            ("offset scale", any(model.head != "softmax" for model in models), "where a model's head is not softmax"),
        ]

    def _staged_by_times(self, name: str, study: Study, funnel: Funnel) -> pd.DataFrame:
        if study.central["hours"].isna().all():
            raise EmbryoflowError(f"[tasks.{name}] places frames by their hours, but none has any. {NO_HOURS}")
        ranks = self.ranks
        times = pd.DataFrame({stage: read_label(Label(column=stage), study.labels, f"tasks.{name}") for stage in ranks})
        by_stage = times.T.groupby(ranks).min().T
        disordered = times.index[(by_stage < by_stage.cummax(axis=1)).any(axis=1)]
        funnel.require(funnel.embryos.difference(disordered), "stage times that are out of order")
        onsets = _onsets(times.drop(disordered), ranks).sort_values("onset", kind="stable")
        timed = study.central.dropna(subset="hours").sort_values("hours")
        staged = pd.merge_asof(timed, onsets, left_on="hours", right_on="onset", by="embryo")
        if len(unsure := funnel.of(staged[staged["has_end"].eq(False)])):
            funnel.notes.append(
                f"In {name}, {len(unsure):,} frames of {unsure['embryo'].nunique():,} embryos are left out, "
                "since the time of the stage after theirs is blank."
            )
        return staged[staged["has_end"].eq(True)]

    def samples(self, name: str, study: Study, funnel: Funnel) -> pd.DataFrame:
        if self.stage_times:
            staged = self._staged_by_times(name, study, funnel)
        else:
            staged = study.central.merge(study.stages, on=STACK)
        known = {plain(stage): rank for stage, rank in (self.ranks | dict.fromkeys(self.ignore or (), np.nan)).items()}
        found = {stage: plain(stage) for stage in staged["stage"].unique()}
        if unknown := [stage for stage, key in found.items() if key not in known]:
            raise EmbryoflowError(
                f"Frames have the stages {some(unknown, 20)}. List each in `stages` or `ignore` under [tasks.{name}]."
            )
        staged = staged.assign(target=staged["stage"].map(found).map(known).astype(float)).dropna(subset="target")
        funnel.require(staged["embryo"], "no frame of a known stage")
        # Within each part, every stage that occurs gets as many frames as the rarest, or `per_stage`.
        staged = staged.merge(study.subjects[["embryo", "part"]])
        staged = staged.iloc[np.argsort(pd.util.hash_pandas_object(staged[STACK], index=False).to_numpy())]
        stages = staged.groupby(["part", "target"])
        limit = self.per_stage or stages["frame"].transform("size").groupby(staged["part"]).transform("min")
        chosen = staged[stages.cumcount() < limit].drop(columns="part")
        funnel.require(chosen["embryo"], "no frame among those drawn to balance the stages")
        return frame_samples(chosen)

    def build(self, encoder: Encoder, mean_target: Tensor) -> nn.Module:
        outputs = len(self.stages) if encoder.model.head == "softmax" else 1
        return encoder.with_linear_head(outputs, self.normalised(mean_target))

    def loss(self, output: Tensor, target: Tensor, search: Search) -> Tensor:
        return super().loss(output, target, search) if output.shape[1] == 1 else cross_entropy(output, target.long())

    def decode(self, output: Tensor) -> Tensor:
        """Returns the stage's place, or from a softmax head each stage's probability."""
        return super().decode(output) if output.shape[1] == 1 else output.softmax(dim=1)

    def explained(self, output: Tensor) -> Tensor:
        """Returns the stage's place, or from a softmax head the expected one."""
        decoded = self.decode(output)
        return decoded if decoded.ndim == 1 else decoded @ arange(len(self.stages)).to(decoded)

    def predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        return (
            super().predictions(samples, values) if values.ndim == 1 else self.calibrated_predictions(samples, values)
        )

    def calibrated_predictions(self, samples: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        return samples.assign(prediction=_place(from_numpy(values)).numpy(), probabilities=list(values))
