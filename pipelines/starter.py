"""`embryoflow init`: a short commented recipe, from a look at the files."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import pandas as pd

from embryoflow.components.ingest import layouts
from embryoflow.components.ingest.embryos import match
from embryoflow.shared import sheets
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.listing import list_files
from embryoflow.shared.store import Store
from embryoflow.shared.text import MISSING, number, plain
from embryoflow.shared.video import VIDEO_SUFFIX

ROLES = {"age": r"\bage\b", "cycle": r"\b(cycle|treatment)", "patient": r"\b(patient|subject|couple|mrn)"}
MAX_CLASSES = 8
PAIRS = [("1", "0"), ("yes", "no"), ("true", "false"), ("eup", "anu"), ("euploid", "aneuploid")]


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _embryo_column(store: Store, sheet: str, embryos: pd.Index, encoding: str) -> tuple[sheets.Sheet, str]:
    """The column that names the most embryos. Its title is the cell above the first of them that is not empty."""
    best, title = 0, ""
    for rows in sheets.readings(store, sheet, encoding).values():
        for _, cells in pd.DataFrame(rows[:5000]).fillna("").map(sheets.text_of).astype("str").items():
            named = match(cells, embryos).dropna()
            above = cells[: named.index.min()].loc[lambda cells: cells != ""] if len(named) else named
            if named.nunique() > best and len(above):
                best, title = named.nunique(), above.iloc[-1]
    if not best:
        raise EmbryoflowError(f"No column of {Path(sheet).name} names the embryos of the images ({some(embryos, 3)}).")
    return sheets.read_sheet(store, sheet, title, encoding), title


def _task(values: pd.Series) -> list[str] | None:
    """The keys of a task for a column, where its values leave no doubt."""
    found = set(values.map(plain)) - MISSING
    for positive, negative in PAIRS:
        if found == {positive, negative}:
            return ['kind = "binary"', f"positive = {_toml(positive)}", f"negative = {_toml(negative)}"]
    if len(found) > 1 and found <= set("abcd"):
        return ['kind = "regression"', "values = { A = 1, B = 2, C = 3, D = 4 }", 'better = "lower"']
    with suppress(ValueError):
        numbers = {number(value) for value in found}
        if len(numbers) > 2 and not numbers <= {-1, 0, 1, 2}:  # those may be codes for yes, no and unknown
            return ['kind = "regression"']
    return None


def _tasks(sheet: sheets.Sheet, rows: pd.Series, taken: list[str], filmed: bool) -> list[str]:
    lines = []
    for title in dict.fromkeys(title for title in sheet.header if title and title not in taken):
        values, name = sheet.column(title)[rows], re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")[:40] or "task"
        heading = [f"[tasks.{name}]", f"column = {_toml(title)}"]
        if (keys := _task(values)) and heading[0] not in lines:
            lines += ["", *heading, *keys, *["hours = 110  # the frame to use"] * filmed]
        elif 1 < values.nunique() <= MAX_CLASSES:
            draft = [
                f"Found in {_toml(title)}: {_toml(sorted(values.unique()))}. Sort them to add this task.",
                *heading,
            ]
            lines += [
                "",
                *(f"# {line}" for line in (*draft, 'kind = "binary"', "positive = []", "negative = []", "ignore = []")),
            ]
    return lines


def _images(files: pd.DataFrame, folder: str) -> tuple[list[str], pd.Index, bool]:
    """The source's keys that say how the files are named, the embryos, and whether they were filmed over time."""
    names, hours = files["name"], ["start_hours = 0", "interval_minutes = 0"]
    if names.str.contains(VIDEO_SUFFIX).any() and not names.str.contains(layouts.IMAGE_SUFFIX).any():
        embryos = layouts.fields(names[names.str.contains(VIDEO_SUFFIX)], ["**/{embryo}"])["embryo"]
        return ['layout = "video"', "# Fill these in: a video does not say.", *hours], pd.Index(embryos.unique()), True
    names = layouts.images_among(files, folder)["name"]
    layout = layouts.recognise(names)
    lines, fields = [f'layout = "{layout}"'], layouts.fields(names, layouts.LAYOUTS[layout])
    if layout == "stills" and fields["embryo"].duplicated().any():
        lines = [f'pattern = "**/{{embryo}}/{{frame}}"  # a guess: names repeat, and look like {_toml(names.iloc[0])}']
        fields = layouts.fields(names, ["**/{embryo}/*"]).assign(frame=0)
    if "frame" in fields and "hours" not in fields:
        lines += ["# Tasks on a time-lapse need its hours:", *(f"# {line}" for line in hours)]
    return lines, pd.Index(fields["embryo"].unique()), "frame" in fields


def starter(images: Path, sheet: Path | None, folder: Path, encoding: str) -> str:
    """The text of a recipe that is to be saved in `folder`."""
    store, root = Store("/"), str(images.resolve())
    naming, embryos, filmed = _images(list_files(store, root), root)
    lines = ["# Read this over, then: embryoflow check RECIPE. Every key is in docs/recipes.md.", "", "[[sources]]"]
    lines += ['name = "clinic"', f"images = {_toml(os.path.relpath(images, folder))}", *naming]
    if sheet is None:
        return "\n".join([*lines, "", "# With no sheet there is no task, and this recipe only crops.", ""])
    table, title = _embryo_column(store, str(sheet.resolve()), embryos, encoding)
    columns = {"embryo": title}
    for heading in table.header:
        roles = [role for role, words in ROLES.items() if re.search(words, heading.replace("_", " "), re.IGNORECASE)]
        if roles:
            columns.setdefault(roles[0], heading)
    lines += [
        f"sheet = {_toml(os.path.relpath(sheet, folder))}",
        *[f"encoding = {_toml(encoding)}"] * (encoding != "utf-8-sig"),
    ]
    lines += ["columns = { " + ", ".join(f"{role} = {_toml(name)}" for role, name in columns.items()) + " }"]
    if "patient" not in columns:
        lines += [
            "# No column names the patient, so names such as P12a and P12_3 count as one patient's. If siblings are",
            "# named otherwise, add the patient to `columns`, or take it from the name as the group of a pattern:",
            "# patient_pattern = '^(.+)_\\d+$'",
        ]
    lines += ["", "[models.resnet]", 'backbone = "resnet18.a1_in1k"  # any timm name, or "facebook/dinov2-small"']
    lines += _tasks(table, match(table.column(title), embryos).notna(), list(columns.values()), filmed)
    return "\n".join([*lines, ""])
