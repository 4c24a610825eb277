"""Who a task learned from and was tested on: TRIPOD+AI's flow diagram, and its table of characteristics."""

import textwrap
from collections.abc import Iterator, Mapping

import pandas as pd

from embryoflow.components.evaluate.report.page import Table
from embryoflow.components.evaluate.report.wording import capitalized
from embryoflow.components.evaluate.stats.cohorts import cohorts
from embryoflow.components.evaluate.stats.contenders import keyed
from embryoflow.components.evaluate.stats.divisions import Division, divided
from embryoflow.components.evaluate.stats.result import Result
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.reporting import Chart
from embryoflow.shared.patients.parts import EXTERNAL, TEST

TRAINING = "Training and validation"


def _parts(rows: pd.DataFrame, untested: str) -> dict[str, pd.DataFrame]:
    parts = {untested: rows[~rows["part"].isin([TEST, EXTERNAL])]}
    parts |= {"Test" if name == TEST else f"External: {name}": own for name, own in cohorts(rows)}
    return {name: own for name, own in parts.items() if len(own)}


def _counts(samples: pd.DataFrame) -> str:
    embryos, labelled = samples["embryo"].nunique(), samples["embryo"][samples["target"].notna()].nunique()
    counts = f"{samples['patient'].nunique():,} patients\n{embryos:,} embryos"
    return f"{counts}\n{labelled:,} with a label" if 0 < labelled < embryos else counts


def flow(embryos: int, left_out: Mapping[str, int], samples: pd.DataFrame) -> Chart:
    if uncounted := embryos - samples["embryo"].nunique() - sum(left_out.values()):
        left_out = {**left_out, "no sample": uncounted}
    reasons = [textwrap.fill(f"{count:,} with {why}", 46, subsequent_indent="    ") for why, count in left_out.items()]
    tested = {"Test": samples["part"] == TEST, "External": samples["part"] == EXTERNAL}
    parts = {"Training and\nvalidation": ~(tested["Test"] | tested["External"])} | tested
    boxes = [f"{name}\n{_counts(samples[own])}" for name, own in parts.items() if own.any()]
    image = figures.flow(f"{embryos:,} embryos in the study", reasons, boxes)
    return Chart("Who was left out of this task, and why.", image, name="flow")


def _share(among: pd.Series) -> str:
    return f"{among.sum():,} ({among.mean():.0%})"


def _quartiles(numbers: pd.Series) -> str:
    return "{:.3g} ({:.3g} to {:.3g})".format(*numbers.quantile([0.5, 0.25, 0.75])) if numbers.count() else ""


def _labels(rows: pd.DataFrame, result: Result) -> Iterator[tuple[str, str]]:
    if rows["target"].isna().all():
        return
    if result.reporting.has_events:
        yield "Positive", _share(rows["target"] == 1)
    elif result.card.stages:
        yield from ((f"Label {name}", _share(rows["target"] == at)) for at, name in enumerate(result.card.stages))
    else:
        yield "Label, median (quartiles)", _quartiles(rows["target"])


def _described(rows: pd.DataFrame, result: Result, divisions: list[Division]) -> Iterator[tuple[str, str]]:
    embryos = rows.drop_duplicates("embryo")
    yield "Patients", f"{rows['patient'].nunique():,}"
    yield "Embryos", f"{len(embryos):,}"
    if len(rows) > len(embryos):
        yield "Samples", f"{len(rows):,}"
    yield from _labels(rows, result)
    yield "Oocyte age, median (quartiles)", _quartiles(embryos["age"])
    yield "Embryos with no age", _share(embryos["age"].isna()) if result.predictions["age"].notna().any() else ""
    for division in filter(lambda it: it.levels, divisions):
        for level in embryos[division.levels].cat.categories:
            own = embryos[division.levels] == level
            yield f"{capitalized(division.name)} {level}", _share(own) if own.any() else ""


def characteristics(result: Result, samples: pd.DataFrame | None) -> Table:
    if samples is None:
        rows, divisions = (
            result.reporting.headline_rows(result.predictions).drop_duplicates("key"),
            result.contenders.divisions,
        )
    else:
        labelled = samples.dropna(subset="target") if samples["target"].notna().any() else samples
        rows, divisions = divided(keyed(labelled), result.reporting)
    parts = _parts(rows, "Validation" if samples is None else TRAINING)
    cells = pd.DataFrame({name: dict(_described(own, result, divisions)) for name, own in parts.items()}).fillna("")
    return Table(
        "Who was studied, among the embryos with a label", cells[cells.any(axis=1)].reset_index(names=""), True
    )
