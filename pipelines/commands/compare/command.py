"""Evaluates each task of the inputs, and writes the result files."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.pipelines.commands import outputs
from embryoflow.shared.errors import EmbryoflowError


def compare(
    predictions: Path | str | Sequence[Path | str],
    output: Path | str,
    kind: str | None = None,
    resamples: int = 2000,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Takes files of predictions and folders of results. Writes the result files, and returns the headline table."""
    from embryoflow.components.evaluate.report import files
    from embryoflow.components.evaluate.report.page import Section
    from embryoflow.components.evaluate.report.task_section import task_section
    from embryoflow.components.evaluate.stats.evaluation import evaluate_task
    from embryoflow.pipelines.commands.compare.inputs import read_inputs
    from embryoflow.pipelines.commands.compare.tasks import notes_of, tasks_of

    paths = [Path(predictions)] if isinstance(predictions, Path | str) else [Path(path) for path in predictions]
    output = Path(output)
    if any(path.is_dir() and path.resolve() == output.resolve() for path in paths):
        raise EmbryoflowError(f"The comparison would replace the results in {output}. Choose another folder.")
    inputs = read_inputs(paths, encoding)
    tasks = tasks_of(inputs, kind)
    notes = notes_of(tasks)
    for note in notes:
        logging.getLogger("embryoflow").warning("%s", note)
    results = [evaluate_task(name, it.card, it.predictions, resamples, it.curves) for name, it in tasks.items()]
    settings = EvaluateSettings(
        title=", ".join(it.label for it in inputs),
        tasks={name: task.card for name, task in tasks.items()},
        resamples=resamples,
        synthetic=any(it.synthetic for it in inputs),
    )
    sections = [task_section(result) for result in results]
    if notes:
        sections.insert(0, Section("Where the inputs differ", notes))
    written = files.result_files(settings, results, sections)
    if replaced := {path.resolve() for path in paths} & {(output / name).resolve() for name in written}:
        raise EmbryoflowError(f"The results would replace {replaced.pop()}. Choose another folder than {output}.")
    with outputs.replacing(output, "compare") as staged:
        for name, text in written.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_text(text, "utf-8")
    return files.headline(results)
