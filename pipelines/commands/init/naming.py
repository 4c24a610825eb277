"""The ways in which a folder's paths could name its embryos."""

import re
from dataclasses import dataclass

import pandas as pd

from embryoflow.components.ingest.files import paths
from embryoflow.components.ingest.files.layouts import LAYOUTS
from embryoflow.components.ingest.people.families import DATE
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.frames.planes import STACK

MIN_FILM = 20  # files in a folder, more than a patient has embryos
MIN_PATIENTS = 8  # folders
PATIENT_FOLDERS = "**/{patient}/{embryo}"
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|january|february|march|april|june|july|august|\\w+[mo]ber"
# A date, a grade, a day of culture, a year, a stage, or a kind of file.
NOT_A_PATIENT = (
    rf"(?i){DATE}|{MONTHS}|[1-6] ?[a-d][-+]?[a-d][-+]?|day ?_?\d|(?:19|20)\d\d(?:[-_]\d\d)?"
    r"|t(?:\d\+?|[a-z]{1,3})|images?|masks?|train|val"
)


@dataclass(frozen=True)
class Naming:
    layout: str
    pattern: str | None
    named_by: tuple[str, ...]
    files: pd.DataFrame  # a row for each that fits: its fields, its position, and `embryo` as a whole name
    filmed: bool

    @property
    def of_videos(self) -> bool:
        return LAYOUTS[self.layout].videos

    @property
    def option(self) -> str:
        return f'--pattern "{self.pattern}"' if self.pattern else f"--layout {self.layout}"

    def tells_apart(self, sizes: pd.Series) -> bool:
        """Tells whether files have places of their own.

        One may be there twice, as in a backup; ingest compares those.
        """
        files = self.files.assign(size=sizes)
        places = files.groupby([*STACK, "focal"])
        counts = places.size()
        alike = (places["size"].nunique() == 1) | (places["suffix"].nunique() == counts)
        return bool(((counts > 2) | ~alike).mean() < 0.05)


def read_as(names: pd.Series, layout: str, pattern: str | None = None) -> Naming | None:
    files, named_by = paths.parse_names(paths.frame_names(names, layout), layout, pattern)
    if files.empty:
        return None
    filmed = LAYOUTS[layout].videos or bool(files.drop_duplicates(STACK)["embryo"].duplicated().any())
    return Naming(layout, pattern, named_by, files.assign(suffix=names.str.replace(r"^.*\.", "", regex=True)), filmed)


def _numbered_name(names: pd.Series) -> tuple[str, str, str] | None:
    """Describes file names that end in a number: what stands before it, the field that it may be, and what follows."""
    parts = names.str.extract(r"(?:^|/)([^/]*?)(\d+[.,]\d+|(?<=[FfZz])[-+]\d+|\d+)([^\d/.]*)\.\w+$").dropna()
    if len(parts) < 0.8 * len(names):
        return None
    before, after = parts[0].mode()[0], parts[2].mode()[0]
    if (parts[0] == before).mean() < 0.8:
        before = "*" + parts[0].str.extract(r"([ _-]?[^\d _-]*)$", expand=False).mode()[0]
    if re.fullmatch("(?i) ?h(?:pi|rs?)?", after):
        return before, "{hours}", after
    if parts[1].str.contains("[.,]").any():
        return None
    planes = re.search(r"(?i)(?:^|[ _-])[fz]$", before) and (parts[1].astype(int) == 0).any()
    return before, "{focal}" if planes else "{frame}", after


def _folder_patterns(images: pd.Series) -> list[str]:
    patterns = [PATIENT_FOLDERS, "**/{embryo}/*", f"{PATIENT_FOLDERS}/*"]
    if numbered := _numbered_name(images):
        before, field, after = numbered
        patterns += [f"**/{{embryo}}/{before}{field}{after}", f"{PATIENT_FOLDERS}/{before}{field}{after}"]
        if before.startswith("*") and len(before) > 1:
            patterns += [f"**/{{embryo}}{before[1:]}{field}{after}", f"**/{{patient}}{before[1:]}{{embryo}}{after}"]
        elif before:
            patterns.append(f"**/{{patient}}/{before}{{embryo}}{after}")
    return [*patterns, "**/{patient}/{cycle}/{embryo}"]


def _are_patients(folders: pd.Series, fewest: int = MIN_PATIENTS) -> bool:
    names = pd.Series(folders.unique())
    return len(names) >= fewest and names.str.fullmatch(NOT_A_PATIENT).mean() < 0.5


def in_patient_folders(naming: Naming, names: pd.Series) -> Naming:
    """Returns the reading that takes the embryos' folders for patients, where there are many such folders."""
    own = naming.pattern or "**/{embryo}"
    if naming.layout in ("stills", "video") and own.startswith("**/{embryo}"):
        nested = read_as(names, naming.layout, own.replace("**/", "**/{patient}/"))
        if nested and len(nested.files) == len(naming.files) and _are_patients(nested.files["patient"]):
            return nested
    return naming


def namings(files: pd.DataFrame) -> list[Naming]:
    """Lists the readings that fit most of the files and tell them apart, the likeliest first."""
    names = files["name"]
    images = names[names.str.contains(paths.IMAGE_SUFFIX)]
    found = [read_as(names, "video", pattern) for pattern in (None, PATIENT_FOLDERS, "**/{embryo}/*")]
    layout = paths.recognise(images) if len(images) else "stills"
    patterns: list[str | None] = [None]
    if layout != "stills":
        found.append(read_as(images, layout))
        patterns = [None] if "cornell" in layout else []
    elif len(images):
        patterns += _folder_patterns(images)
    found += [read_as(images, "stills", pattern) for pattern in patterns]
    fitting = [it for it in found if it and (it.of_videos or len(it.files) >= 0.8 * len(images))]
    fitting = [it for it in fitting if "patient" not in it.files or _are_patients(it.files["patient"], 3)]
    return [naming for naming in fitting if naming.tells_apart(files["size"])]


def without_sheet(found: list[Naming]) -> Naming:
    """Chooses among readings with nothing to match them to."""
    first, films = found[0], [it for it in found if it.filmed and "}/" in (it.pattern or "")]
    if first.of_videos and (images := [it for it in found if not it.of_videos]):
        raise either(first, images[0])
    if first.pattern is None or not films:
        return first
    if films[0].files.groupby("embryo").size().median() >= MIN_FILM:
        return films[0]
    if first.filmed:
        return first
    raise either(first, films[0])


def either(*readings: Naming) -> EmbryoflowError:
    described = [f"{it.option} gives {it.files['embryo'].nunique():,} embryos" for it in readings]
    return EmbryoflowError(f"The files can be read in more than one way: {'; '.join(described)}. Give one of those.")
