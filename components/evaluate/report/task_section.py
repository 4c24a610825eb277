"""One task's part of the report."""

from collections.abc import Iterator

import pandas as pd

from embryoflow.components.evaluate.report import findings
from embryoflow.components.evaluate.report.cells import counts, differences, footnote, wide
from embryoflow.components.evaluate.report.page import Section, Table
from embryoflow.components.evaluate.report.participants import characteristics
from embryoflow.components.evaluate.report.rounds_section import add_rounds
from embryoflow.components.evaluate.report.wording import capitalized, format_number, listed, with_interval
from embryoflow.components.evaluate.spec import ROUNDS
from embryoflow.components.evaluate.stats.cohorts import ALL
from embryoflow.components.evaluate.stats.result import THRESHOLD, Result
from embryoflow.shared.evaluation import figures
from embryoflow.shared.evaluation.clinical import AT_THRESHOLD, CALIBRATION
from embryoflow.shared.evaluation.reporting import Averaged, Chart
from embryoflow.shared.patients.parts import TEST, VALIDATION

FOLD_TESTS = "ANOVA and Tukey's test take the folds as repeats, and ignore which patients were tested."


def _whose(cohort: str) -> str:
    return "Test patients" if cohort == TEST else f"External cohort {cohort}"


def _by_model(result: Result, cohort: str, metrics: list[str], models: list[str]) -> tuple[pd.DataFrame, str]:
    """Returns the cells of those metrics that any of the models has, and their footnote."""
    rows = result.metrics.query("cohort == @cohort and subgroup == @ALL and metric in @metrics and model in @models")
    defined = rows.dropna(subset="value")
    rows = rows[rows["metric"].isin(defined["metric"]) & rows["model"].isin(defined["model"])]
    known = {**result.reporting.metrics, **result.reporting.clinical}
    cells = wide(rows, "model", "metric").rename(columns=lambda name: capitalized(known[name].title))
    return cells.assign(**{capitalized(result.unit): counts(rows, "model")}), footnote(rows)


def _overall_table(result: Result, cohort: str) -> Table:
    cells, note = _by_model(result, cohort, list(result.reporting.metrics), [*result.models, *result.baselines])
    if len(folded := result.overall(cohort).dropna(subset="sem")):
        means = folded["fold_mean"].map(format_number) + " ± " + folded["sem"].map(format_number)
        cells.insert(1, f"{capitalized(result.headline_metric.title)}, mean of the folds ± SEM", means)
    return Table(f"{_whose(cohort)}: each model and baseline", cells.fillna("").reset_index(), note=note)


def _clinical_tables(result: Result, cohort: str) -> Iterator[Table]:
    cells, note = _by_model(result, cohort, list(AT_THRESHOLD), result.models)
    cells.insert(0, "Threshold", result.overall(VALIDATION, metric=THRESHOLD)["value"].map(format_number))
    caption = f"{_whose(cohort)}: called positive from a threshold that was set on validation patients"
    yield Table(caption, cells.dropna(subset="Threshold").reset_index(), note=note)
    cells, note = _by_model(result, cohort, list(CALIBRATION), result.models)
    if len(cells) and result.baselines:
        constant = result.overall(cohort, metric="brier")["value"][result.baselines[0]]
        note = f"{note} Giving all the same probability has a Brier score of {format_number(constant)}."
    yield Table(f"{_whose(cohort)}: how right the probabilities are", cells.reset_index(), note=note)


def _cycle_table(result: Result, cohort: str) -> Table:
    concordance, stability = (result.overall(cohort, metric=name) for name in ("concordance", "kendall_w"))
    known = concordance.dropna(subset="value")
    columns = {
        "Pairs in the right order": pd.Series({model: with_interval(row) for model, row in known.iterrows()}),
        "Pairs with different labels": known["n"].map("{:,}".format),
        "Agreement of the folds (Kendall's W)": stability["value"].dropna().map(format_number),
    }
    cells = pd.DataFrame({heading: column for heading, column in columns.items() if len(column)}).fillna("")
    caption = f"{_whose(cohort)}: the order of one cycle's embryos"
    return Table(caption, cells.reset_index(names="Model"), folded=known.empty, note=footnote(concordance))


def _subgroup_tables(result: Result, cohort: str, lead: str) -> Iterator[Table]:
    divided = result.metrics.query("cohort == @cohort and subgroup != @ALL")
    title = result.headline_metric.title
    for metric in result.reporting.metrics:
        rows = divided[divided["metric"] == metric]
        cells = wide(rows, "subgroup", "model")
        cells.insert(0, capitalized(result.unit), counts(rows, "subgroup"), allow_duplicates=True)
        caption = f"{_whose(cohort)}: {result.reporting.metrics[metric].title} by subgroup"
        yield Table(caption, cells.reset_index(allow_duplicates=True), folded=True, note=footnote(rows))
    pairs = result.pairs(cohort)
    note = f"{FOLD_TESTS} {footnote(pairs)}" if pairs["p_tukey"].notna().any() else footnote(pairs)
    cells = differences(pairs).drop(columns="Subgroup")
    yield Table(f"{_whose(cohort)}: differences in {title}, with all p-values", cells, folded=True, note=note)
    pairs = result.pairs(cohort, subgroup=None).dropna(subset="difference")
    pairs = pairs[(pairs["subgroup"] != ALL) & (pairs[["model_a", "model_b"]] == lead).any(axis=1)]
    caption = f"{_whose(cohort)}: differences in {title} by subgroup, between {lead} and the others"
    note = f"Nothing corrects for the number of subgroups. comparisons.csv has the other pairs. {footnote(pairs)}"
    yield Table(caption, differences(pairs), folded=True, note=note)


def _tables(result: Result, cohort: str, lead: str) -> Iterator[Table]:
    yield _overall_table(result, cohort)
    if result.reporting.clinical:
        yield from _clinical_tables(result, cohort)
    yield _cycle_table(result, cohort)
    yield from _subgroup_tables(result, cohort, lead)


def _averaged(result: Result, cohort: str, lead: str) -> Averaged:
    verdict = result.verdict(cohort, lead)
    strongest = {verdict.overall.name} - {result.baselines[0]} if verdict else set()
    shown = {lead, *strongest, *(model for model in result.models if model not in result.card.outside)}
    rows = result.tested(cohort)
    return Averaged(dict(iter(rows[rows["model"].isin(shown)].groupby("model", sort=False))), lead, result.card.stages)


def _forest(result: Result, cohort: str) -> Chart:
    title, metric = capitalized(result.headline_metric.title), result.headline_metric
    ranked = result.ranked(cohort).sort_values("value", ascending=not metric.higher_is_better, kind="stable")
    caption = f"{title} with its 95% interval."
    if result.baselines:
        caption += " Grey: baselines without a picture."
    if ranked["sem"].notna().any():
        caption += " Orange: the mean of the fold models, and its standard error."
    return Chart(caption, figures.forest(ranked, title, result.baselines), name=result.headline)


def _by_pretraining_share(result: Result, cohort: str) -> Iterator[Chart]:
    """Draws FEMI's supplementary figure 5."""
    overall, title = result.overall(cohort), capitalized(result.headline_metric.title)
    for shares in result.card.pretraining_shares:
        series = overall.join(pd.Series(shares, name="share"), how="inner").sort_values("share")
        caption = f"{title} by the share of training embryos in pretraining: {listed(list(series.index))}."
        yield Chart(caption, figures.by_share(series, "Embryos in pretraining", title), name="pretraining-share")


def task_section(result: Result, samples: pd.DataFrame | None = None) -> Section:
    """`samples` are all that a run's task had. Without them, the cohort is described from the predictions."""
    section = Section(result.task, subtitle=result.card.question)
    for cohort in result.cohorts:
        section.paragraphs += filter(None, [findings.finding(result, cohort), findings.particulars(result, cohort)])
        if lead := result.leading(cohort):
            section.tables += _tables(result, cohort, lead)
            averaged = _averaged(result, cohort, lead)
            charts = [_forest(result, cohort), *result.reporting.charts(averaged)]
            charts += _by_pretraining_share(result, cohort)
            if cohort != TEST:
                charts = [
                    it._replace(caption=f"{_whose(cohort)}. {it.caption}", name=f"{cohort}-{it.name}") for it in charts
                ]
            section.pictures += charts
            if result.card.kind == ROUNDS and cohort == result.cohorts[0]:
                add_rounds(section, result, cohort, averaged)
    section.tables.append(characteristics(result, samples))
    return section
