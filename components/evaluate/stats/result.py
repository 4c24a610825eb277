"""What is known of one task once it is evaluated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import pandas as pd

from embryoflow.components.evaluate.kinds import REPORTINGS
from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats.cohorts import ALL, SHARED, WITHIN, cohorts
from embryoflow.components.evaluate.stats.contenders import Contenders
from embryoflow.components.evaluate.stats.divisions import Division, varying
from embryoflow.components.evaluate.stats.intervals import LEVEL
from embryoflow.shared.evaluation.metrics import Metric
from embryoflow.shared.evaluation.reporting import Reporting

METRIC_COLUMNS = [
    *("task", "model", "cohort", "subgroup", "metric", "value", "sem", "low", "high", "n", "note"),
    *("events", "fold_mean"),
]
THRESHOLD = "threshold"  # as a metric of the validation cohort


class Verdict(NamedTuple):
    """A model against the baselines. Each is a row of `Result.against`, named after its baseline."""

    overall: pd.Series  # the strongest
    constant: pd.Series  # a weak baseline that follows the model closely is easier to beat than this
    within: pd.Series  # the same two, within subgroups
    constant_within: pd.Series

    @property
    def p_value(self) -> float:
        """Every test must succeed, so the largest p needs no correction."""
        return max(pair["p_bootstrap"] for pair in self)

    @property
    def is_tested(self) -> bool:
        return all(pd.notna(pair["p_bootstrap"]) for pair in self)

    @property
    def is_better(self) -> bool:
        return all(map(is_ahead, self))

    @property
    def is_behind(self) -> bool:
        return bool(self.overall["gain"] <= 0)


def is_ahead(pair: pd.Series) -> bool:
    return bool(pair["gain"] > 0 and pair["p_bootstrap"] < LEVEL)


def _strongest_and_constant(pairs: pd.DataFrame, baselines: list[str]) -> tuple[pd.Series, pd.Series] | None:
    pairs = pairs.loc[[name for name in baselines if name in pairs.index]]
    if pairs.empty:
        return None
    return pairs.iloc[pairs["gain"].astype(float).round(6).fillna(float("inf")).argmin()], pairs.iloc[0]


@dataclass(frozen=True)
class Result:
    task: str
    card: ReportedTask
    contenders: Contenders
    metrics: pd.DataFrame
    comparisons: pd.DataFrame
    chosen: str | None  # on validation. The test set has no say
    curves: pd.DataFrame | None = None  # the rounds' predictions by hour

    @property
    def predictions(self) -> pd.DataFrame:
        """Averaged over the folds, with the baselines' and with the divisions' columns."""
        return self.contenders.averaged

    @property
    def baselines(self) -> list[str]:
        return self.contenders.baselines

    @cached_property
    def unit(self) -> str:
        return self.reporting.unit if self.predictions["sample"].notna().any() else "embryos"

    @property
    def reporting(self) -> Reporting:
        return REPORTINGS[self.card.kind]

    @property
    def headline(self) -> str:
        return self.reporting.headline

    @property
    def headline_metric(self) -> Metric:
        return self.reporting.metrics[self.headline]

    @cached_property
    def models(self) -> list[str]:
        return [model for model in self.predictions["model"].unique() if model not in self.baselines]

    @cached_property
    def _tested(self) -> dict[str, pd.DataFrame]:
        return {name: self.reporting.headline_rows(rows) for name, rows in cohorts(self.predictions)}

    @property
    def cohorts(self) -> list[str]:
        return list(self._tested)

    @property
    def test_hour(self) -> float:
        """The hour of the rounds' predictions, or NaN if they do not say."""
        return float(self.predictions["hours"].max())

    def tested(self, cohort: str) -> pd.DataFrame:
        return self._tested[cohort]

    def divisions_of(self, cohort: str) -> list[Division]:
        return varying(self.contenders.divisions, self.tested(cohort))

    def overall(self, cohort: str, subgroup: str = ALL, metric: str | None = None) -> pd.DataFrame:
        """Returns a metric by model: by default the headline, on the whole cohort."""
        rows = self.metrics
        wanted = (rows["cohort"] == cohort) & (rows["subgroup"] == subgroup)
        return rows[wanted & (rows["metric"] == (metric or self.headline))].set_index("model")

    def within(self, cohort: str) -> pd.DataFrame:
        return self.overall(cohort, WITHIN, self.reporting.within)

    def ranked(self, cohort: str) -> pd.DataFrame:
        """Returns the headline metric by model, on the samples that all models scored."""
        shared = self.overall(cohort, SHARED)
        return self.overall(cohort) if shared["value"].isna().all() else shared

    def pairs(self, cohort: str, subgroup: str | None = ALL, metric: str | None = None) -> pd.DataFrame:
        """Returns the comparisons in a metric, by default the headline, of one subgroup or with None of every one."""
        rows = self.comparisons
        rows = rows[(rows["cohort"] == cohort) & (rows["metric"] == (metric or self.headline))]
        return rows if subgroup is None else rows[rows["subgroup"] == subgroup]

    def against(self, cohort: str, model: str, subgroup: str = ALL, metric: str | None = None) -> pd.DataFrame:
        """Returns a model's comparisons by the other model, with its `gain`, which is above 0 where it is ahead."""
        pairs = self.pairs(cohort, subgroup, metric)
        pairs = pairs[(pairs["model_a"] == model) | (pairs["model_b"] == model)]
        is_first = pairs["model_a"] == model
        sign = (2 * is_first - 1) * (1 if self.reporting.metrics[metric or self.headline].higher_is_better else -1)
        return pairs.assign(gain=sign * pairs["difference"]).set_index(
            pairs["model_b"].where(is_first, pairs["model_a"])
        )

    def leading(self, cohort: str) -> str | None:
        """Returns the model to speak of: the chosen one, or else the best on the samples that all scored."""
        figures = self.ranked(cohort).drop(self.baselines, errors="ignore").dropna(subset="value")
        if figures.empty or self.chosen in figures.index:
            return self.chosen if len(figures) else None
        own = figures[figures.index.isin(self.contenders.candidates)]
        figures = (figures if own.empty else own).assign(scored=self.overall(cohort)["n"])
        order = [not self.headline_metric.higher_is_better, False]
        return str(figures.sort_values(["value", "scored"], ascending=order, kind="stable").index[0])

    def telling(self, cohort: str, model: str) -> list[Division]:
        """Lists the divisions whose baseline has half of the model's lead over the constant one."""
        gains = self.against(cohort, model)["gain"]
        half = gains.get(self.baselines[0], 0) / 2
        return [it for it in self.divisions_of(cohort) if it.baseline in gains.index and gains[it.baseline] <= half]

    @cached_property
    def verdict(self) -> Callable[[str, str], Verdict | None]:
        """From a cohort and a model. The report asks for each several times."""
        return cache(self._verdict)

    def _verdict(self, cohort: str, model: str) -> Verdict | None:
        """Returns None where there is no baseline.

        Within its own subgroups, a division's baseline is mostly noise, so only a telling one is a rival there.
        """
        if not (overall := _strongest_and_constant(self.against(cohort, model), self.baselines)):
            return None
        idle = {it.baseline for it in self.divisions_of(cohort)} - {it.baseline for it in self.telling(cohort, model)}
        pairs = self.against(cohort, model, ALL if self.within(cohort).empty else WITHIN, self.reporting.within)
        within = _strongest_and_constant(pairs, [name for name in self.baselines if name not in idle])
        return Verdict(*overall, *(within or overall))
