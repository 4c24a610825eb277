"""The page's HTML."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from embryoflow.components.evaluate.report.page import DISCLAIMER
from embryoflow.components.evaluate.spec import EvaluateSettings
from embryoflow.pipelines.commands.export.errors.cases import MAX_PICTURED_SETS, Sources, task_cases
from embryoflow.pipelines.engine.runs import Run


def _data_url(image: bytes) -> str:
    return f"data:image/{'png' if image[1:4] == b'PNG' else 'jpeg'};base64,{b64encode(image).decode()}"


def errors_page(run: Run) -> str:
    settings, sources = run.node("evaluate").settings_as(EvaluateSettings), Sources(run)
    leading = run.artifact(("evaluate",), "leading").table()
    tasks = [task_cases(sources, name, card, leading[leading["task"] == name]) for name, card in settings.tasks.items()]
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("errors.html").render(
        title=settings.title,
        run=run.id,
        synthetic=settings.synthetic,
        tasks=tasks,
        pictured_sets=MAX_PICTURED_SETS,
        disclaimer=DISCLAIMER,
        data_url=_data_url,
    )
