"""How often the report is right in simulated studies: its intervals, its false wins, and its power."""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import typer

from embryoflow.components.evaluate.stats.cohorts import ALL, WITHIN
from embryoflow.components.evaluate.stats.cycles import concordance
from embryoflow.components.evaluate.stats.result import Result, is_ahead
from embryoflow.shared.evaluation.clinical import AT_THRESHOLD, CALIBRATION
from embryoflow.shared.evaluation.metrics import METRICS
from embryoflow.shared.evaluation.weighted import Rows
from tests.studies import evaluated, population, study

MOST_POSITIVES = 40
BANDS = {"1-9": 9, "10-14": 14, "15-24": 24, "25-40": MOST_POSITIVES}
DESIGNS = [(0.1, 1), (0.4, 1), (0.25, 3)]  # the share of positives, and a patient's embryos
everyone = cache(population)


def studies(count: int, models: list[str], mixed: bool, subgroups: str = "") -> Iterator[tuple[tuple, str, Result]]:
    """Yields each study's design, band of positives and result. Every other one has no validation rows."""
    random, done = np.random.default_rng(0), 0
    while done < count:
        design = (*DESIGNS[done % len(DESIGNS)], mixed)
        patients = int(np.ceil(random.uniform(1, MOST_POSITIVES) / design[0] / design[1]))
        rows = study(everyone(*design), models, patients, random.integers(2**32), validation=done % 2 == 0)
        rows = rows.drop(columns=[name for name in rows if name.startswith("subgroup") and name[9:] not in subgroups])
        positives = rows.query("part == 'test'")["target"].sum() / len(models)
        if 1 <= positives <= MOST_POSITIVES:
            done += 1
            yield design, next(name for name, most in BANDS.items() if positives <= most), evaluated(rows)


@cache
def truth(design: tuple, model: str, subgroup: str, metric: str, threshold: float | None) -> float:
    rows = everyone(*design).assign(chance=0.5)
    if metric == "concordance":
        return concordance(rows.assign(prediction=rows[model]), 1).value
    if subgroup.startswith("clinic"):
        rows = rows[rows["cohort"] == int(subgroup[-1])]
    columns = rows["target"].to_numpy(), rows[model].to_numpy(), np.zeros(len(rows), int)
    stratum = rows["cohort"].to_numpy() if subgroup == WITHIN else None
    known = (METRICS | AT_THRESHOLD | CALIBRATION)[metric]
    return known.compute(Rows(*columns, threshold=threshold or 0, stratum=stratum), np.ones((1, 1)))[0]


def shown_intervals(design: tuple, result: Result) -> Iterator[tuple[str, bool]]:
    """Yields what each interval of a model or of two is of, and whether it covers."""
    thresholds = result.overall("validation", metric="threshold")["value"]
    for row in result.metrics.dropna(subset="low").query("model in @result.models").itertuples():
        threshold = thresholds[row.model] if row.metric in AT_THRESHOLD else None
        true = truth(design, row.model, row.subgroup, row.metric, threshold)
        where = {ALL: "", WITHIN: " within clinics"}.get(row.subgroup, " in one clinic")
        yield f"{row.metric}{where}", row.low <= true <= row.high
    pairs = result.comparisons.dropna(subset="low")
    for row in pairs[pairs["model_b"].isin([*result.models, "chance"])].itertuples():
        first, second = (truth(design, it, row.subgroup, row.metric, None) for it in (row.model_a, row.model_b))
        yield f"difference in {row.metric}", row.low <= first - second <= row.high


def in_percent(outcomes: list[tuple], index: str) -> str:
    table = pd.DataFrame(outcomes, columns=[index, "positives", "outcome"]).groupby([index, "positives"], sort=False)
    cells = table["outcome"].agg(lambda it: f"{it.mean():.1%} of {len(it)}").unstack()
    return cells.reindex(columns=list(BANDS)).fillna("none shown").to_string()


def coverage(count: int) -> str:
    found = (it for mixed in (False, True) for it in studies(count // 2, ["useless", "good", "sharp"], mixed))
    return in_percent(
        [(what, band, covers) for design, band, it in found for what, covers in shown_intervals(design, it)], "interval"
    )


def false_wins(count: int) -> str:
    """Each model is alone in its studies, so that no correction for others helps."""
    knowing = {"useless": "", "clinic": "", "day": "day", "weight": "weight"}
    outcomes = [
        (model, band, bool((verdict := result.verdict("test", model)) and verdict.is_better))
        for model, subgroups in knowing.items()
        for _, band, result in studies(count, [model], model != "useless", subgroups)
    ]
    return in_percent(outcomes, "model")


def power(count: int) -> Iterator[str]:
    """In the last design the embryos have an age that tells nothing, but must be beaten too."""
    for prevalence, validation, aged in [*product((0.5, 0.35), (True, False), [False]), (0.5, True, True)]:
        wins = []
        for seed in range(count):
            rows = study(everyone(prevalence), ["good", *"abcde"], 110, seed, validation)
            result = evaluated(rows.assign(age=25 + rows["patient"] % 18) if aged else rows)
            verdict = result.verdict("test", "good")
            wins.append((is_ahead(verdict.constant), verdict.is_better))
        design = f"{prevalence:.0%} positive, {'with' if validation else 'no'} validation rows{', aged' * aged}"
        yield "{}: ahead of chance in {:.1%}, called better in {:.1%}".format(design, *np.mean(wins, axis=0))


def main(count: int = 600, only: str = "coverage wins power") -> None:
    if "coverage" in only:
        print(f"Intervals that cover, in {count} studies of three models\n{coverage(count)}", flush=True)
    if "wins" in only:
        print(f"\nCalled better than the baseline, with no picture to go by\n{false_wins(count)}", flush=True)
    if "power" in only:
        print(f"\nAUROC 0.70 on 110 embryos is found, beside five useless models, in {count} studies")
        print(*power(count), sep="\n")


if __name__ == "__main__":
    typer.run(main)
