"""The page's HTML."""

from pathlib import Path

from embryoflow.components.evaluate.report.page import filled
from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.pipelines.commands.export.errors.cases import MAX_PICTURED_SETS, Sources, task_cases
from embryoflow.pipelines.engine.runs import Run


def errors_page(run: Run) -> str:
    settings, sources = run.node("evaluate").settings_as(EvaluateSettings), Sources(run)
    leading = run.artifact(("evaluate",), "leading").table()
    tasks = [task_cases(sources, name, card, leading[leading["task"] == name]) for name, card in settings.tasks.items()]
    return filled(
        Path(__file__).parent / "templates/errors.html",
        title=settings.title,
        run=run.id,
        synthetic=settings.synthetic,
        tasks=tasks,
        pictured_sets=MAX_PICTURED_SETS,
    )
