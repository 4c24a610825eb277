"""Reads folders and sheets, and `toy` if a source is drawn. Writes `frames`, `embryos`, `labels`, `stages`, `masks`
and `left_out`."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from embryoflow.components.ingest import frames as frame_files
from embryoflow.components.ingest.embryos import LeftOut, read_embryos
from embryoflow.components.ingest.masks import read_masks
from embryoflow.components.ingest.spec import TOY, IngestSettings, Source
from embryoflow.shared import sheets, tables, video
from embryoflow.shared.artifact import Artifact
from embryoflow.shared.errors import EmbryoflowError, Problems, some, suggest
from embryoflow.shared.listing import list_files
from embryoflow.shared.patients import identity
from embryoflow.shared.step import Step
from embryoflow.shared.store import Store


@dataclass
class Intake:
    frames: pd.DataFrame
    embryos: pd.DataFrame
    labels: pd.DataFrame
    stages: pd.DataFrame
    masks: pd.DataFrame


def source_files(source: Source, store: Store) -> pd.DataFrame:
    """Videos that have not been unpacked yet are listed by their headers, which is enough for a check."""
    if source.layout != "video":
        return list_files(store, source.images)

    def announced(name: str) -> pd.DataFrame:
        with tempfile.TemporaryDirectory() as folder:
            return video.announced_frames(store.fetch(f"{source.images}/{name}", Path(folder, "copy")), name)

    return pd.concat(store.each(announced, video.list_videos(store, source.images)), ignore_index=True)


def read_source(source: Source, files: pd.DataFrame, settings: IngestSettings, store: Store, left: LeftOut) -> Intake:
    frames, strays = frame_files.read_frames(source, files)
    left.add("images", "does not fit the layout", strays)
    embryos, labels = read_embryos(source, frames, settings.columns, store, left)
    withdrawn = {identity(patient) for other in settings.sources for patient in other.leave_out}
    patients = embryos["patient"].map(identity)
    if unknown := [patient for patient in source.leave_out if identity(patient) not in set(patients)]:
        raise EmbryoflowError(f"`leave_out` names {some(unknown)}, but {source.name} has no such patient.")
    left.add("embryos", "the patient is in `leave_out`", embryos.index[patients.isin(withdrawn)])
    embryos = embryos[~patients.isin(withdrawn)]
    frames = frames[frames["embryo"].isin(embryos.index)]
    frames["hours"] = frame_files.read_hours(source, frames, files, embryos["start_hours"], store)
    return Intake(
        frames[tables.FRAMES.names[1:]],
        embryos.rename_axis("embryo").reset_index(),
        labels[labels["embryo"].isin(embryos.index)],
        frame_files.read_stages(source, frames, files, store),
        read_masks(source, frames, store, left),
    )


def _missing_columns(settings: IngestSettings, labels: pd.DataFrame, store: Store) -> list[str]:
    missing = sorted(set(settings.columns) - set(labels["column"]))
    headers = [
        sheets.read_sheet(store, source.sheet, source.columns.embryo, source.encoding, source.worksheet)
        for source in settings.sources
        if source.sheet and missing
    ]
    known = [title for sheet in headers for title in sheet.header if title]
    where = some(sheet.name for sheet in headers) or "the sources, none of which has a `sheet`"
    return [f'There is no column "{column}" in {where}. {suggest(column, known)}' for column in missing]


def _tell_namesakes_apart(intakes: dict[str, Intake]) -> None:
    """An embryo's name gains its source's where two sources use it. If only one of them knows its patient, they may
    well be one embryo, so the other gets that patient too."""
    embryos = pd.concat([intake.embryos for intake in intakes.values()])
    shared = embryos[embryos["embryo"].duplicated(keep=False)]
    known = shared[~shared["unnamed"]].groupby("embryo")["patient"].first()
    for name, intake in intakes.items() if len(shared) else ():
        own = intake.embryos
        own["patient"] = own["embryo"].map(known).where(own["unnamed"]).fillna(own["patient"])
        for table in vars(intake).values():
            names = table["embryo"].astype("str")
            table["embryo"] = names.mask(names.isin(shared["embryo"]), f"{name}/" + names)


def read_sources(
    settings: IngestSettings, store: Store, left: LeftOut, unpacked: dict[str, Artifact] | None = None
) -> Intake:
    """Patients are shared between sources. `unpacked` has the listings of the sources that are videos."""
    intakes, problems = {}, Problems()
    for source in settings.sources:
        with problems.gather():
            files = (
                unpacked[source.name].table() if unpacked and source.name in unpacked else source_files(source, store)
            )
            intakes[source.name] = read_source(source, files, settings, store, left)
    problems.raise_any()
    if all(intake.embryos.empty for intake in intakes.values()):
        raise EmbryoflowError(f"Every embryo was left out: {some(left.table()['reason'].unique())}.")
    _tell_namesakes_apart(intakes)
    each = zip(*(vars(intake).values() for intake in intakes.values()), strict=True)
    whole = Intake(*(pd.concat(parts, ignore_index=True) for parts in each))
    Problems(_missing_columns(settings, whole.labels, store)).raise_any()
    whole.frames = frame_files.number_frames(whole.frames, settings.frames_per_part)
    masked = whole.frames.loc[whole.frames["embryo"].isin(whole.masks["embryo"]), ["path", "embryo", "frame"]]
    whole.masks = whole.masks.merge(masked)
    return whole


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
    step.counts.update(embryos=len(intake.embryos), frames=len(intake.frames))
    step.counts.update(f"{subject} left out" for subject, _, _ in left.rows)
