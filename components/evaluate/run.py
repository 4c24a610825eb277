"""Reads every step's `predictions`, and what the report shows. Writes the result files, `predictions`, each task's
`leading` model's answers, the `tasks`, and the model `chosen` for each rounds table."""

import json

import pandas as pd

from embryoflow.components.evaluate.report import study_sections
from embryoflow.components.evaluate.report.files import headline, result_files
from embryoflow.components.evaluate.report.outcome_tables import outcome_tables
from embryoflow.components.evaluate.report.page import Section
from embryoflow.components.evaluate.report.participants import flow
from embryoflow.components.evaluate.report.task_section import task_section
from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.components.evaluate.stats.evaluation import evaluate_task
from embryoflow.components.evaluate.stats.result import Result
from embryoflow.shared.data import tables
from embryoflow.shared.step import Step


def _concatenated(step: Step[EvaluateSettings], prefix: str) -> pd.DataFrame | None:
    found = [artifact.table() for artifact in step.named(prefix).values() if artifact.files]
    return pd.concat(found, ignore_index=True) if found else None


def _with_subgroups(step: Step[EvaluateSettings], task: str, rows: pd.DataFrame) -> pd.DataFrame:
    subgroups = step.named("subgroups").get(task)
    return rows.merge(subgroups.table(), "left", "embryo") if subgroups else rows


def _section(step: Step[EvaluateSettings], result: Result) -> Section:
    task, outcomes = result.task, step.named("outcomes").get(result.task)
    samples = outcomes.table() if outcomes else step.inputs[f"samples/{task}"].table([*tables.SUBJECT.names, "target"])
    section = task_section(result, _with_subgroups(step, task, samples))
    left_out = step.inputs["unused"].table().query("task == @task").set_index("reason")["embryos"]
    section.pictures.append(flow(len(step.inputs["split"].table(["part"])), left_out.to_dict(), samples))
    section.tables += outcome_tables(samples) if outcomes else []
    study_sections.add_training(section, step, task)
    return section


def _leading_rows(result: Result) -> pd.DataFrame:
    return result.predictions[result.predictions["model"] == result.leading(result.cohorts[0])]


def _write_rows(step: Step[EvaluateSettings], name: str, found: list[pd.DataFrame]) -> None:
    if found:
        rows = pd.concat(found, ignore_index=True)
        subgroups = dict.fromkeys(tables.subgroup_columns(rows), tables.TEXT)
        step.write_table(name, rows, tables.extend(tables.PREDICTIONS, **subgroups))


def run(step: Step[EvaluateSettings]) -> None:
    settings, results, predictions, curves = step.settings, [], [], []
    for task, card in settings.tasks.items():
        predictions.append(_with_subgroups(step, task, _concatenated(step, f"predictions/{task}")))
        curves.append(_concatenated(step, f"curves/{task}"))
        results.append(evaluate_task(task, card, predictions[-1], settings.resamples, curves[-1]))
    sections = [_section(step, result) for result in results]
    appendix = [
        study_sections.data_section(step),
        study_sections.crop_section(step),
        *study_sections.pretraining_sections(step),
        study_sections.settings_section(step),
    ]
    study = [study_sections.size_of_study(step), *settings.methods]
    for name, text in result_files(settings, results, sections, step.run, study, appendix).items():
        step.write(name, text)
    step.write("headline.json", headline(results).to_json(orient="split", index=False))
    step.write("tasks.json", settings.model_dump_json(exclude={"recipe"}, indent=2))
    step.write("chosen.json", json.dumps({it.task: it.chosen for it in results if it.card.exportable}))
    _write_rows(step, "predictions", predictions)
    _write_rows(step, "curves", [rows for rows in curves if rows is not None])
    _write_rows(step, "leading", [_leading_rows(result) for result in results if result.cohorts])
    step.counts["tasks"] = len(results)
