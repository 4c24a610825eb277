"""Reads every step's `predictions`, and what the report shows. Writes the result files, `predictions`, and the
model `chosen` for each rounds table."""

import json

import pandas as pd

from embryoflow.components.evaluate.report import study_sections
from embryoflow.components.evaluate.report.files import headline, result_files
from embryoflow.components.evaluate.report.outcome_tables import outcome_tables
from embryoflow.components.evaluate.report.task_section import task_section
from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.components.evaluate.stats.results import Result, evaluate_task
from embryoflow.shared.data import tables
from embryoflow.shared.step import Step
from embryoflow.shared.tasks.classes import probabilities_by_sample


def concatenated(step: Step[EvaluateSettings], prefix: str) -> pd.DataFrame | None:
    found = [artifact.table() for artifact in step.named(prefix).values() if artifact.files]
    return pd.concat(found, ignore_index=True) if found else None


def leading_rows(result: Result) -> pd.DataFrame:
    rows = result.predictions[result.predictions["model"] == (result.chosen() or result.models[0])]
    samples = rows.groupby(["embryo", "sample"], dropna=False, sort=False)
    mean = samples.head(1).assign(**{name: samples[name].mean().to_numpy() for name in ("prediction", "overlap")})
    if "probabilities" in rows and rows["probabilities"].notna().all():
        means = probabilities_by_sample(rows, ["embryo", "sample"]).mean().to_numpy()
        return mean.assign(probabilities=list(means), prediction=means.argmax(axis=1))
    return mean


def run(step: Step[EvaluateSettings]) -> None:
    settings, results = step.settings, []
    sections = [study_sections.data_section(step), study_sections.crop_section(step)]
    sections += study_sections.pretraining_sections(step)
    for task, card in settings.tasks.items():
        predictions, curves = concatenated(step, f"predictions/{task}"), concatenated(step, f"curves/{task}")
        results.append(evaluate_task(task, card, predictions, settings.resamples, curves))
        sections.append(task_section(results[-1]))
        if outcomes := step.named("outcomes").get(task):
            sections[-1].tables[:0] = outcome_tables(outcomes.table())
        study_sections.add_training(sections[-1], step, task)
    sections.append(study_sections.settings_section(step))
    for name, text in result_files(settings, results, sections).items():
        step.write(name, text)
    step.write("headline.json", headline(results).to_json(orient="split", index=False))
    chosen = {result.task: result.chosen() for result in results if result.card.exportable}
    step.write("chosen.json", json.dumps(chosen))
    for name in ("predictions", "curves"):
        if (table := concatenated(step, name)) is not None:
            step.write_table(name, table, tables.PREDICTIONS)
    step.write("tasks.json", settings.model_dump_json(exclude={"recipe"}, indent=2))
    if results:
        step.write_table("leading", pd.concat(map(leading_rows, results)), tables.PREDICTIONS)
    step.counts["tasks"] = len(results)
