"""The ways in which incubators and public datasets name their files."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import pandas as pd
from pydantic import AfterValidator

from embryoflow.shared.errors import suggest

MAX_FOCAL = 200  # microns, more than an embryo is thick


@dataclass(frozen=True)
class Layout:
    patterns: tuple[str, ...]  # of a file's path; the first that fits counts
    patient_pattern: re.Pattern[str] | None = None  # finds the patient in an embryo's name
    videos: bool = False  # each file is a film, whose frames are numbered below its path
    confirms: Callable[[pd.DataFrame], bool] | None = None  # tests the fields, where other names could fit by chance


def _has_planes(fields: pd.DataFrame) -> bool:
    """Tests a reading of names such as A_1_B as z-stacks: planes are microns around 0, and never counted from 1."""
    planes = set(fields["focal"])
    around_zero = planes == {0} or (min(planes) < 0 < max(planes))
    return around_zero and max(map(abs, planes)) <= MAX_FOCAL


# In the order in which they are tried on files of no stated layout.
LAYOUTS = {
    "nantes": Layout(
        ("**/*_F{focal}/{embryo}/{slide}_WELL*_RUN{frame}", "**/{embryo}/{slide}_WELL*_RUN{frame}"),
        patient_pattern=re.compile(r"^(.+?)(?:-_?\d+[A-Za-z]?)+$"),  # the couple, perhaps a cycle, and the well
    ),
    "cornell_timelapse": Layout(("**/{embryo}_{frame}_{hours}_{stage}_{focal}",), confirms=_has_planes),
    "cornell_stills": Layout(("**/{label}/{embryo}_{focal}_{grade}", "{embryo}_{focal}_{grade}"), confirms=_has_planes),
    "embryoscope": Layout(("**/{slide}/WELL{well}/F{focal}/{frame}",)),
    "stills": Layout(("**/{embryo}",)),
    "video": Layout(("**/{embryo}",), videos=True),
}


def _known(name: str) -> str:
    if name not in LAYOUTS:
        raise ValueError(f'There is no layout "{name}". {suggest(name, LAYOUTS)}')
    return name


LayoutName = Annotated[str, AfterValidator(_known)]
