"""What a report is made of, and its HTML."""

from base64 import b64encode
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from embryoflow.shared.evaluation.reporting import Chart

DISCLAIMER = "embryoflow is research software, not a medical device."
TEMPLATES = Path(__file__).with_name("templates")
IMAGE_TYPES = {b"<": "svg+xml", b"\xff": "jpeg", b"\x89": "png"}  # by a file's first byte


@dataclass(frozen=True)
class Table:
    caption: str
    cells: pd.DataFrame  # of text
    folded: bool = False
    note: str = ""


@dataclass
class Section:
    title: str
    paragraphs: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    pictures: list[Chart] = field(default_factory=list)
    listing: str = ""
    subtitle: str = ""


@dataclass(frozen=True)
class Summary:
    findings: list[tuple[str, str, str]]  # a task, its question and what was found
    tables: list[Table]


def _data_url(image: bytes) -> str:
    return f"data:image/{IMAGE_TYPES[image[:1]]};base64,{b64encode(image).decode()}"


def filled(template: Path, **values: object) -> str:
    """Renders a page, in which users' text stays text and pictures are part of the file."""
    templates = Environment(
        loader=FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template.name).render(disclaimer=DISCLAIMER, data_url=_data_url, **values)


def render(title: str, run: str, synthetic: bool, summary: Summary, sections: list[Section]) -> str:
    template, today = TEMPLATES / "report.html", datetime.now(UTC)
    return filled(template, title=title, run=run, today=today, synthetic=synthetic, summary=summary, sections=sections)
