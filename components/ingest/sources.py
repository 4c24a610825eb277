"""Reading sources. Ingest, `check` and `score` all come through here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from embryoflow.components.ingest.files.frames import list_other_formats, number_frames, read_frames
from embryoflow.components.ingest.files.hours import read_hours, read_stages
from embryoflow.components.ingest.files.masks import read_masks
from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.people import families
from embryoflow.components.ingest.people.embryos import open_sheet, path_fields, read_embryos
from embryoflow.components.ingest.spec import CONVENTIONS, IngestSettings, Source
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError, Problems, some, suggest
from embryoflow.shared.frames import video
from embryoflow.shared.storage.listing import list_files
from embryoflow.shared.storage.store import Store


@dataclass
class ParsedSource:
    """One source, before it is known who is who."""

    source: Source  # with what the recipe left open settled
    files: pd.DataFrame
    frames: pd.DataFrame
    embryos: pd.DataFrame
    labels: pd.DataFrame


@dataclass
class IngestedStudy:
    frames: pd.DataFrame
    embryos: pd.DataFrame
    labels: pd.DataFrame
    stages: pd.DataFrame
    masks: pd.DataFrame
    withdrawn: pd.DataFrame  # frames, so that split can find their copies
    evidence: list[str]
    conventions: list[dict[str, Any]]


def read_source(
    source: Source,
    files: pd.DataFrame,
    unpacked: pd.DataFrame | None,
    used: tuple[str, ...],
    store: Store,
    left: LeftOut,
    details: tuple[str, ...] = (),
) -> ParsedSource:
    """Reads the `files` of a source's folder. If they are videos, `unpacked` lists their frames."""
    if unpacked is not None:
        list_other_formats(source, files["name"], video.VIDEO_SUFFIX, left)
        files = unpacked
    frames, source = read_frames(source, files, store, left)
    embryos, labels = read_embryos(source, frames, used, details, store, left)
    return ParsedSource(source, files, frames, embryos.assign(source=source.name), labels)


def _label_problems(parsed: list[ParsedSource], settings: IngestSettings, store: Store, left: LeftOut) -> Problems:
    """Names each column that no source has, and each sheet or external source that has none of them."""
    learned, used = set(settings.columns), {*settings.columns, *settings.details}
    problems, missing = Problems(), sorted(used.difference(*(it.labels["column"].unique() for it in parsed)))
    sheets = [open_sheet(it.source, store) for it in parsed if it.source.sheet] if missing else []
    titles = [title for sheet in sheets for title in sheet.header if title]
    titles += dict.fromkeys(field for it in parsed for field in path_fields(it.frames))
    where = some(sheet.name for sheet in sheets) or "the sources, none of which has a `sheet`"
    for column in missing:
        if any(sheet.has(column) for sheet in sheets):
            problems.append(
                f'No embryo has a "{column}": each has rows that contradict each other. Check `columns.embryo`.'
            )
        else:
            problems.append(f'There is no column "{column}" in {where}. {suggest(column, titles)}')
    for each in parsed if not problems else ():
        source, absent = each.source, sorted(used - set(each.labels["column"].unique()))
        if source.external and learned and learned <= set(absent):
            problems.append(
                f"The external source {source.name} has none of the tasks' columns: {some(sorted(learned))}."
            )
        left.add("labels", "the source has no such column", [f"{source.name}, {column}" for column in absent])
    return problems


def _who_stays(found: families.Families, sources: list[Source], left: LeftOut) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the embryos that stay, and those that were withdrawn."""
    embryos = found.embryos[found.embryos["pictured"]]
    hers = families.withdrawn(found, sources)[embryos.index]
    left.add("embryos", "the patient is in `leave_out`", embryos["embryo"][hers])
    # An embryo whose patient is unknown could be a test patient's, so nothing may learn from it.
    unknown = ~hers & ~embryos["named"] & embryos["source"].isin([it.name for it in sources if it.columns.patient])
    left.add("embryos", "no usable row in the sheet names its patient", embryos["embryo"][unknown])
    if (hers | unknown).all():
        raise EmbryoflowError(f"Every embryo was left out: {some(left.table()['reason'].unique())}.")
    return embryos[~hers & ~unknown], embryos[hers]


def _source_tables(parsed: ParsedSource, embryos: pd.DataFrame, store: Store, left: LeftOut) -> list[pd.DataFrame]:
    """Returns a source's frames, embryos, labels, stages and masks, for its `embryos` that stay."""
    source, files = parsed.source, parsed.files
    frames = parsed.frames[parsed.frames["embryo"].isin(embryos["embryo"])]
    starts = embryos.set_index("embryo")["start_hours"]
    frames["hours"] = read_hours(source, frames, files, starts, store, left)
    labels = parsed.labels[parsed.labels["embryo"].isin(embryos["embryo"])]
    stages, masks = read_stages(source, frames, files, store, left), read_masks(source, frames, store, left)
    return [frames[tables.FRAMES.names[1:]], embryos, labels, stages, masks]


def _convention(parsed: ParsedSource, cycle_numbers: bool | None) -> dict[str, Any]:
    source = parsed.source.model_copy(update={"cycle_numbers": cycle_numbers})
    keys = source.model_dump(mode="json", include=set(CONVENTIONS), exclude_none=True)
    return keys | {"last_frame": int(parsed.frames["moment"].max())}


def read_sources(
    settings: IngestSettings,
    location_of: Callable[[str], str],
    unpacked: dict[str, pd.DataFrame],
    store: Store,
    left: LeftOut,
) -> IngestedStudy:
    """Reads all sources as one study. `location_of` finds a step's input, and `unpacked` lists videos' frames."""
    parsed, problems = [], Problems()
    for source in (source.located(location_of) for source in settings.sources):
        with problems.gather():
            files = list_files(store, source.images)
            listing = unpacked.get(source.name)
            parsed.append(read_source(source, files, listing, settings.columns, store, left, settings.details))
    problems.raise_any()
    _label_problems(parsed, settings, store, left).raise_any()
    sources = [each.source for each in parsed]
    found = families.find_families(pd.concat([it.embryos for it in parsed], ignore_index=True), sources)
    staying, gone = _who_stays(found, sources, left)
    namesakes = staying["embryo"][staying["embryo"].duplicated()]
    by_source, withdrawn = [], [tables.FRAMES.empty_table().to_pandas().drop(columns="frame")]
    for each in parsed:
        name = each.source.name
        withdrawn.append(each.frames[each.frames["embryo"].isin(gone["embryo"][gone["source"] == name])])
        if not (own := staying[staying["source"] == name]).empty:
            with problems.gather():
                by_source.append([_told_apart(it, namesakes, name) for it in _source_tables(each, own, store, left)])
    problems.raise_any()
    frames, embryos, labels, stages, masks = (pd.concat(it, ignore_index=True) for it in zip(*by_source, strict=True))
    frames = number_frames(frames, settings.frames_per_part)
    masks = masks.merge(frames.loc[frames["embryo"].isin(masks["embryo"].unique()), ["path", "embryo", "frame"]])
    conventions = [_convention(it, found.cycle_numbers.get(it.source.name)) for it in parsed]
    evidence = families.describe(found, embryos)
    return IngestedStudy(
        frames, embryos, labels, stages, masks, pd.concat(withdrawn, ignore_index=True), evidence, conventions
    )


def _told_apart(table: pd.DataFrame, namesakes: pd.Series, source: str) -> pd.DataFrame:
    """Puts the source's name before an embryo's where two sources use that."""
    if namesakes.empty:
        return table
    names = table["embryo"].astype("str")
    return table.assign(embryo=names.mask(names.isin(namesakes), f"{source}/" + names))
