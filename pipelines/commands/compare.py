"""`embryoflow compare`: evaluates anyone's predictions."""

from pathlib import Path

import pandas as pd

from embryoflow.components.evaluate.spec import EvaluateSettings, ReportedTask
from embryoflow.pipelines.commands import outputs
from embryoflow.shared.errors import EmbryoflowError


def compare(
    predictions: Path, output: Path, kind: str | None = None, resamples: int = 2000, encoding: str = "utf-8-sig"
) -> pd.DataFrame:
    """Writes report.html, metrics.csv and comparisons.csv, and returns the headline table."""
    from embryoflow.components.evaluate import kinds, predictions_file
    from embryoflow.components.evaluate.report import files
    from embryoflow.components.evaluate.report.task_section import task_section
    from embryoflow.components.evaluate.stats.results import evaluate_task

    predictions, output = Path(predictions), Path(output)
    tasks = dict(iter(predictions_file.read_predictions(predictions, encoding).groupby("task", sort=False)))
    cards = {task: ReportedTask(kind=kinds.kind_of(task, rows, kind)) for task, rows in tasks.items()}
    results = [evaluate_task(task, cards[task], rows, resamples) for task, rows in tasks.items()]
    settings = EvaluateSettings(title=predictions.stem, tasks=cards, resamples=resamples)
    written = files.result_files(settings, results, [task_section(result) for result in results])
    if predictions.resolve() in [(output / name).resolve() for name in written]:
        raise EmbryoflowError(f"The results would replace {predictions}. Choose another folder than {output}.")
    with outputs.replacing(output, "compare") as staged:
        for name, text in written.items():
            (staged / name).write_text(text, "utf-8")
    return files.headline(results)
