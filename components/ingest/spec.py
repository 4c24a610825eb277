"""ingest: a clinic's folders and sheets, as tables."""

import hashlib
import re
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from embryoflow.components.ingest.files.layouts import LAYOUTS, LayoutName
from embryoflow.shared.data.sheets import read_file
from embryoflow.shared.settings import Name, OneOrMore, Settings
from embryoflow.shared.step import Component
from embryoflow.shared.storage.artifact import digest
from embryoflow.shared.storage.store import Store

IN_INPUT = re.compile(r"^(\w+):(?!//)")  # begins a path inside the step's input of that name
# The keys of a source that say how its files are read. They travel with a model, and name no path and no patient.
CONVENTIONS = (
    *("name", "layout", "pattern", "named_by", "first_frame", "bits", "cycle_numbers"),
    *("encoding", "columns", "patient_pattern", "start_hours", "interval_minutes"),
)


class Columns(Settings):
    """The sheet's names for what embryoflow itself reads."""

    embryo: str | Annotated[tuple[str, ...], Field(min_length=1)] = "embryo"
    patient: str | None = None
    donor: str | None = None
    cycle: str | None = None
    age: str | None = None
    cohort: str | None = None
    start_hours: str | None = None

    @property
    def naming(self) -> tuple[str, ...]:
        """The columns that together name an embryo."""
        return (self.embryo,) if isinstance(self.embryo, str) else self.embryo


class Masks(Settings):
    """Mask files, by a pattern with {embryo} and, for a time-lapse, {frame}."""

    path: str
    value: int | None = None  # in a label image; by default all that is painted
    label: str = "*"  # in LabelMe polygons

    @property
    def folder(self) -> str:
        return re.split(r"[{*]", self.path)[0].rpartition("/")[0]

    @property
    def is_labelme(self) -> bool:
        return self.path.lower().endswith(".json")

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.is_labelme and self.value is not None:
            raise ValueError("`value` is for label images. For LabelMe's .json files, give a `label`.")
        if not self.is_labelme and self.label != "*":
            raise ValueError("`label` is for LabelMe's .json files. For label images, give a `value`.")
        return self


class Source(Settings):
    """Where `named_by`, `first_frame`, `bits` or `cycle_numbers` is not given, ingest settles it from the files."""

    name: Name
    images: str
    layout: LayoutName = "stills"
    pattern: str | None = None
    named_by: OneOrMore[str] | None = None  # the path fields that together name an embryo
    first_frame: NonNegativeInt | None = None  # the number of the frame at `start_hours`
    bits: Annotated[int, Field(ge=1, le=32)] | None = None  # that the camera fills, in files deeper than 8
    cycle_numbers: bool | None = None  # cycles count 1, 2... for each patient, and are not IDs
    clinic: Name | None = None  # IDs mean the same people in sources of one clinic, and strangers otherwise
    sheet: str | None = None
    worksheet: str | None = None
    encoding: str = "utf-8-sig"
    columns: Columns = Columns()
    patient_pattern: re.Pattern[str] | None = None
    hours_table: str | None = None
    start_hours: float | None = None
    interval_minutes: PositiveFloat | None = None
    external: bool = False
    leave_out: tuple[str, ...] = ()
    masks: dict[Name, Annotated[Masks, BeforeValidator(lambda it: {"path": it} if isinstance(it, str) else it)]] = {}

    @property
    def has_videos(self) -> bool:
        return LAYOUTS[self.layout].videos

    @property
    def id_columns(self) -> list[str]:
        """The columns and path fields that name an embryo, a patient, a donor or a cycle."""
        columns = self.columns
        # Of several that name an embryo together, one may be the day or a running number.
        titles = [
            "embryo",
            "patient",
            columns.patient,
            columns.donor,
            *(columns.naming if len(columns.naming) == 1 else ()),
        ]
        return [title for title in (titles if self.cycle_numbers else [*titles, "cycle", columns.cycle]) if title]

    @property
    def outside_folders(self) -> list[str]:
        return [path for path in (self.images, *(it.folder for it in self.masks.values())) if not IN_INPUT.match(path)]

    @property
    def outside_sheets(self) -> list[str]:
        return [path for path in (self.sheet, self.hours_table) if path and not IN_INPUT.match(path)]

    def located(self, location_of: Callable[[str], str]) -> Self:
        """Completes each path that lies inside one of the step's inputs, given where those are."""

        def complete(path: str | None) -> str | None:
            return path and IN_INPUT.sub(lambda found: f"{location_of(found[1])}/", path)

        masks = {name: it.model_copy(update={"path": complete(it.path)}) for name, it in self.masks.items()}
        paths = {key: complete(getattr(self, key)) for key in ("images", "sheet", "hours_table")}
        return self.model_copy(update=paths | {"masks": masks})

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.interval_minutes is None) != (self.start_hours is None and self.columns.start_hours is None):
            raise ValueError("`interval_minutes` and `start_hours` (a number, or a column) go together.")
        if self.has_videos and not (self.interval_minutes or self.hours_table):
            raise ValueError("A video's playback rate is not clock time: give `start_hours` and `interval_minutes`.")
        if self.patient_pattern and self.patient_pattern.groups != 1:
            raise ValueError("`patient_pattern` needs exactly one group in parentheses: the patient.")
        if self.sheet is None and (self.columns != Columns() or self.worksheet):
            raise ValueError("`columns` and `worksheet` need a `sheet`.")
        if self.hours_table and self.interval_minutes:
            raise ValueError("Give either a `hours_table`, or `start_hours` and `interval_minutes`.")
        if self.first_frame is not None and not self.interval_minutes:
            raise ValueError("`first_frame` is the frame at `start_hours`, and needs `interval_minutes`.")
        return self


class IngestSettings(Settings):
    sources: Annotated[tuple[Source, ...], Field(min_length=1)]
    columns: tuple[str, ...] = ()  # those that tasks learn from
    details: tuple[str, ...] = ()  # those that only divide or filter embryos. No other column is stored
    frames_per_part: Annotated[PositiveInt, Field(le=100_000)] = 8192


def _fingerprint(settings: IngestSettings, store: Store) -> str:
    folders = dict.fromkeys(path for source in settings.sources for path in source.outside_folders)
    sheets = [read_file(store, path) for source in settings.sources for path in source.outside_sheets]
    return digest([*map(store.stamp, folders), *(hashlib.sha256(sheet).hexdigest() for sheet in sheets)])


COMPONENT = Component(IngestSettings, revision=3, fingerprint=_fingerprint)
