"""Reads folders and sheets, and `toy` if a source is drawn. Writes `frames`, `embryos`, `labels`, `stages`, `masks`,
`left_out`, the frames that were `withdrawn`, the `evidence` of who is who, and each source's `conventions`."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from embryoflow.components.ingest import families
from embryoflow.components.ingest.embryos import open_sheet, read_embryos
from embryoflow.components.ingest.frames import list_other_formats, number_frames, read_frames
from embryoflow.components.ingest.hours import read_hours, read_stages
from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.masks import read_masks
from embryoflow.components.ingest.spec import CONVENTIONS, IngestSettings, Source
from embryoflow.components.toy.spec import TOY
from embryoflow.shared.data import tables
from embryoflow.shared.errors import EmbryoflowError, Problems, some, suggest
from embryoflow.shared.frames import video
from embryoflow.shared.step import Step
from embryoflow.shared.storage.artifact import Artifact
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


def source_files(source: Source, store: Store, unpacked: Artifact | None, left: LeftOut) -> pd.DataFrame:
    """Lists a source's files. Videos that are not unpacked yet are listed by their packets, which serves a check."""
    if source.layout != "video":
        return list_files(store, source.images)
    list_other_formats(source, list_files(store, source.images)["name"], video.VIDEO_SUFFIX, left)
    if unpacked:
        return unpacked.table()

    def listed(name: str) -> pd.DataFrame:
        with tempfile.TemporaryDirectory() as folder:
            return video.list_frames(store.fetch(f"{source.images}/{name}", Path(folder, "copy")), name)

    return pd.concat(store.each(listed, video.list_videos(store, source.images)), ignore_index=True)


def read_source(
    source: Source, files: pd.DataFrame, used: tuple[str, ...], store: Store, left: LeftOut
) -> ParsedSource:
    frames, source = read_frames(source, files, store, left)
    embryos, labels = read_embryos(source, frames, used, store, left)
    return ParsedSource(source, files, frames, embryos.assign(source=source.name), labels)


def _label_problems(readings: list[ParsedSource], used: tuple[str, ...], store: Store, left: LeftOut) -> Problems:
    """A column that no source has is an error, and so is a sheet or an external source that has none of them."""
    problems, sheets = Problems(), {it.source.name: open_sheet(it.source, store) for it in readings if it.source.sheet}
    titles = [title for sheet in sheets.values() for title in sheet.header if title]
    where = some(sheet.name for sheet in sheets.values()) or "the sources, none of which has a `sheet`"
    for column in sorted(set(used).difference(*(it.labels["column"].unique() for it in readings))):
        if any(sheet.has(column) for sheet in sheets.values()):
            problems.append(
                f'No embryo has a "{column}": each has rows that contradict each other. Check `columns.embryo`.'
            )
        else:
            problems.append(f'There is no column "{column}" in {where}. {suggest(column, titles)}')
    for reading in readings if not problems else ():
        source, absent = reading.source, sorted(set(used) - set(reading.labels["column"].unique()))
        if source.external and used and len(absent) == len(used):
            problems.append(f"The external source {source.name} has none of the tasks' columns: {some(absent)}.")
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


def _source_tables(reading: ParsedSource, embryos: pd.DataFrame, store: Store, left: LeftOut) -> list[pd.DataFrame]:
    """Returns a source's frames, embryos, labels, stages and masks, for its `embryos` that stay."""
    source, files = reading.source, reading.files
    frames = reading.frames[reading.frames["embryo"].isin(embryos["embryo"])]
    starts = embryos.set_index("embryo")["start_hours"]
    frames["hours"] = read_hours(source, frames, files, starts, store, left)
    labels = reading.labels[reading.labels["embryo"].isin(embryos["embryo"])]
    stages, masks = read_stages(source, frames, files, store, left), read_masks(source, frames, store, left)
    return [frames[tables.FRAMES.names[1:]], embryos, labels, stages, masks]


def _convention(reading: ParsedSource, cycle_numbers: bool | None) -> dict[str, Any]:
    source = reading.source.model_copy(update={"cycle_numbers": cycle_numbers})
    keys = source.model_dump(mode="json", include=set(CONVENTIONS), exclude_none=True)
    return keys | {"last_frame": int(reading.frames["moment"].max())}


def read_sources(
    settings: IngestSettings, store: Store, left: LeftOut, unpacked: dict[str, Artifact] | None = None
) -> IngestedStudy:
    """Reads all sources as one study. `unpacked` has the listings of the sources that are videos."""
    readings, problems = [], Problems()
    for source in settings.sources:
        with problems.gather():
            files = source_files(source, store, (unpacked or {}).get(source.name), left)
            readings.append(read_source(source, files, settings.columns, store, left))
    problems.raise_any()
    _label_problems(readings, settings.columns, store, left).raise_any()
    sources = [reading.source for reading in readings]
    found = families.find_families(pd.concat([it.embryos for it in readings], ignore_index=True), sources)
    staying, gone = _who_stays(found, sources, left)
    namesakes = staying["embryo"][staying["embryo"].duplicated()]
    each, withdrawn = [], [tables.FRAMES.empty_table().to_pandas().drop(columns="frame")]
    for reading in readings:
        name = reading.source.name
        withdrawn.append(reading.frames[reading.frames["embryo"].isin(gone["embryo"][gone["source"] == name])])
        if not (own := staying[staying["source"] == name]).empty:
            with problems.gather():
                each.append([_told_apart(it, namesakes, name) for it in _source_tables(reading, own, store, left)])
    problems.raise_any()
    frames, embryos, labels, stages, masks = (pd.concat(it, ignore_index=True) for it in zip(*each, strict=True))
    frames = number_frames(frames, settings.frames_per_part)
    masks = masks.merge(frames.loc[frames["embryo"].isin(masks["embryo"].unique()), ["path", "embryo", "frame"]])
    conventions = [_convention(it, found.cycle_numbers.get(it.source.name)) for it in readings]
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


def in_export(settings: IngestSettings, toy: str | None) -> IngestSettings:
    """With the toy's paths pointing at where its export lies."""
    if toy is None:
        return settings
    return IngestSettings.model_validate_json(settings.model_dump_json().replace(f'"{TOY}', json.dumps(f"{toy}/")[:-1]))


def run(step: Step[IngestSettings]) -> None:
    left, toy = LeftOut(), step.inputs["toy"].location if "toy" in step.inputs else None
    intake = read_sources(in_export(step.settings, toy), step.store, left, step.named("listing"))
    for part, frames in intake.frames.groupby(intake.frames["frame"].to_numpy() >> tables.ROW_BITS):
        step.write_table(tables.part_name("frames", part), frames, tables.FRAMES)
    step.write_table("embryos", intake.embryos, tables.EMBRYOS)
    step.write_table("labels", intake.labels, tables.LABELS)
    step.write_table("stages", intake.stages, tables.STAGES)
    step.write_table("masks", intake.masks, tables.MASKS)
    step.write_table("left_out", left.table(), tables.LEFT_OUT)
    step.write_table("withdrawn", intake.withdrawn, tables.FRAMES)
    step.write("evidence.json", json.dumps(intake.evidence))
    step.write("conventions.json", json.dumps(intake.conventions))
    step.counts.update(embryos=len(intake.embryos), frames=len(intake.frames))
    step.counts.update(f"{subject} left out" for subject, _, _ in left.rows)
