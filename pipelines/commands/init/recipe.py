"""The text of a short commented recipe, from a look at the files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from embryoflow.components.ingest.files import paths
from embryoflow.components.ingest.files.frames import camera_bits
from embryoflow.components.ingest.files.layouts import LAYOUTS
from embryoflow.components.ingest.people.embryos import ids, written_names
from embryoflow.components.ingest.people.families import are_cycle_numbers
from embryoflow.pipelines.commands.init.naming import Naming, in_patient_folders, namings, read_as, without_sheet
from embryoflow.pipelines.commands.init.roles import find_roles, is_titled
from embryoflow.pipelines.commands.init.subgroups import find_subgroups, in_day_folders
from embryoflow.pipelines.commands.init.table import best_match
from embryoflow.pipelines.commands.init.tasks import task_lines
from embryoflow.pipelines.config.toml import as_toml
from embryoflow.shared.data import sheets
from embryoflow.shared.data.names import match
from embryoflow.shared.errors import EmbryoflowError, suggest
from embryoflow.shared.frames.video import VIDEO_SUFFIX
from embryoflow.shared.storage.listing import list_files
from embryoflow.shared.storage.store import Store

UTF8 = "utf-8-sig"


@dataclass(frozen=True)
class Answers:
    """What the user has said, where the files do not."""

    encoding: str = UTF8
    layout: str | None = None
    pattern: str | None = None
    worksheet: str | None = None
    embryo: Sequence[str] = ()
    roles: dict[str, str] = field(default_factory=dict)


def _namings(files: pd.DataFrame, folder: str, answers: Answers) -> list[Naming]:
    names = files["name"]
    has_videos = names.str.contains(VIDEO_SUFFIX).any()
    example = (
        names[names.str.contains(VIDEO_SUFFIX)] if has_videos else paths.images_among(files, folder)["name"]
    ).iloc[0]
    if answers.layout and answers.layout not in LAYOUTS:
        raise EmbryoflowError(f'There is no layout "{answers.layout}". {suggest(answers.layout, LAYOUTS)}')
    if answers.layout or answers.pattern:
        only_videos = re.search(VIDEO_SUFFIX, answers.pattern or "") or not names.str.contains(paths.IMAGE_SUFFIX).any()
        told = read_as(names, answers.layout or ("video" if only_videos else "stills"), answers.pattern)
        if told is None:
            raise EmbryoflowError(
                f"No file in {folder} fits {answers.pattern or answers.layout}. They are named like {example}."
            )
        return [told]
    if not (found := namings(files)):
        raise EmbryoflowError(
            f"It is not clear how paths such as {example} name the embryo. "
            'Give a --pattern, such as "{patient}/{embryo}/{frame}_{focal}".'
        )
    return found


def _naming_lines(naming: Naming, files: pd.DataFrame, folder: str, store: Store) -> list[str]:
    lines = [f'layout = "{naming.layout}"'] if naming.layout != "stills" or not naming.pattern else []
    if naming.pattern:
        lines.append(f"pattern = {as_toml(naming.pattern)}")
    if len(naming.named_by) > 1 and naming.pattern:
        lines.append(f"named_by = {as_toml(naming.named_by)}  # the fields that together name an embryo")
    if bits := camera_bits(files.assign(path=f"{folder}/" + files["name"]), store):
        lines.append(f"bits = {bits}  # that the camera fills")
    hours = ["start_hours = 0", "interval_minutes = 0"]
    if naming.of_videos:
        lines += ["# Fill these in: a video does not say.", *hours]
    elif naming.filmed and naming.files["hours"].isna().all():
        hours.append(f"first_frame = {min(naming.files['moment'].min(), 1)}  # the frame at the start hour")
        lines += ["# Tasks on a time-lapse need its hours:", *(f"# {line}" for line in hours)]
    return lines


def _column_lines(table: pd.DataFrame, titles: Sequence[str], roles: dict[str, str], naming: Naming) -> list[str]:
    columns = {"embryo": titles[0] if len(titles) == 1 else titles} | roles
    lines = ["columns = { " + ", ".join(f"{role} = {as_toml(title)}" for role, title in columns.items()) + " }"]
    if "cycle" in roles:
        patients = ids(table[roles["patient"]]) if "patient" in roles else None
        numbered = are_cycle_numbers(ids(table[roles["cycle"]]), patients)
        lines.append(
            f"cycle_numbers = {as_toml(numbered)}  # true: they count 1, 2... for each patient; false: they are IDs"
        )
    if "patient" not in roles and "patient" not in naming.files:
        lines += [
            "# No column names the patient, so cycles, slides and names such as P12a and P12_3 say who are siblings.",
            "# If they are named otherwise, add the patient to `columns`, or take it from the name by a pattern:",
            "# patient_pattern = '^(.+)_\\d+$'",
        ]
    return lines


def draft_recipe(images: Path, sheet: Path | None, folder: Path, answers: Answers) -> str:
    """Returns the text of a recipe that is to be saved in `folder`."""
    store, root = Store("/"), str(images.resolve())
    files = list_files(store, root)
    found, told = _namings(files, root, answers), answers.layout or answers.pattern
    lines = ["# Read this over, then: embryoflow check RECIPE. Every key is in docs/recipes.md.", "", "[[sources]]"]
    lines += ['name = "clinic"', f"images = {as_toml(os.path.relpath(root, folder.resolve()))}"]
    if sheet is None:
        if answers.worksheet or answers.embryo or answers.roles:
            raise EmbryoflowError("A worksheet or a column was named, but no --sheet.")
        naming = found[0] if told else in_patient_folders(without_sheet(found), files["name"])
        lines += _naming_lines(naming, files, root, store)
        return "\n".join([*lines, "", "# With no sheet there is no task, and this recipe only crops.", ""])

    location = str(sheet.resolve())
    readings = sheets.readings(store, location, answers.encoding, answers.worksheet)
    best = best_match(sheet.name, readings, found, answers.embryo)
    worksheet = (
        best.label if answers.worksheet or (sheet.suffix.lower() in sheets.WORKBOOKS and len(readings) > 1) else None
    )
    page = sheets.read_sheet(store, location, best.titles[0], answers.encoding, worksheet)
    rows = match(written_names(page, best.titles), pd.Index(best.naming.files["embryo"].unique())).notna()
    for title in page.header:
        if is_titled(title, "patient") and "patient" not in answers.roles:
            page.column(title)  # refuses two of them that differ
    table = page.table()[rows]
    said = {
        role: page.title(title) for role, title in answers.roles.items() if page.has(title) or title.lower() != "none"
    }
    # Of several columns that name an embryo, all but the last may be its patient and its cycle.
    roles = find_roles(table.drop(columns=best.titles[-1]), answers.roles | said, sheet.name)
    naming = best.naming if told or "patient" in roles else in_patient_folders(best.naming, files["name"])
    naming = naming if naming.named_by == best.naming.named_by else best.naming
    naming = naming if told else in_day_folders(naming, files["name"])
    lines += [
        *_naming_lines(naming, files, root, store),
        f"sheet = {as_toml(os.path.relpath(location, folder.resolve()))}",
    ]
    if worksheet:
        lines.append(f"worksheet = {as_toml(worksheet)}")
    if answers.encoding != UTF8:
        lines.append(f"encoding = {as_toml(answers.encoding)}")
    lines += _column_lines(table, best.titles, roles, naming)
    lines += ["", "[models.auto]", "# It configures itself. To set a network of your choice beside it:"]
    lines += ["# [models.resnet]", '# backbone = "resnet18.a1_in1k"']
    if "age" in roles:
        lines += ["", f"# A task can take other columns beside the picture: covariates = {as_toml([roles['age']])}"]
    table = table.drop(columns=[*{*best.titles, *roles.values()}])
    subgroups = find_subgroups(table, naming)
    lines += task_lines(table.drop(columns=subgroups, errors="ignore"), naming.filmed, subgroups)
    return "\n".join([*lines, ""])
