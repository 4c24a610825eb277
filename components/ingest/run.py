"""Reads folders and sheets, and `toy` if a source is drawn. Writes `frames`, `embryos`, `labels`, `stages`, `masks`
and `left_out`."""

import json
from dataclasses import dataclass

import pandas as pd

from embryoflow.components.ingest import frames as frame_files
from embryoflow.components.ingest import layouts
from embryoflow.components.ingest.embryos import LeftOut, read_embryos
from embryoflow.components.ingest.masks import read_masks
from embryoflow.components.ingest.spec import TOY, IngestSettings, Source
from embryoflow.shared import sheets, tables
from embryoflow.shared.errors import EmbryoflowError, Problems, some, suggest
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


def read_source(source: Source, settings: IngestSettings, store: Store, left: LeftOut) -> Intake:
    files = layouts.list_files(store, source.images)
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


def read_sources(settings: IngestSettings, store: Store, left: LeftOut) -> Intake:
    """Patients are shared between sources. An embryo's name gains its source's only where two sources use it."""
    intakes, problems = {}, Problems()
    for source in settings.sources:
        with problems.gather():
            intakes[source.name] = read_source(source, settings, store, left)
    problems.raise_any()
    names = pd.concat([intake.embryos["embryo"] for intake in intakes.values()])
    if names.empty:
        raise EmbryoflowError(f"Every embryo was left out: {some(left.table()['reason'].unique())}.")
    if len(shared := names[names.duplicated()]):
        for name, intake in intakes.items():
            for table in vars(intake).values():
                table["embryo"] = table["embryo"].mask(table["embryo"].isin(shared), f"{name}/" + table["embryo"])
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
    intake = read_sources(in_export(step.settings, toy), step.store, left)
    for part, frames in intake.frames.groupby(intake.frames["frame"].to_numpy() >> tables.ROW_BITS):
        step.write_table(tables.part_name("frames", part), frames, tables.FRAMES)
    step.write_table("embryos", intake.embryos, tables.EMBRYOS)
    step.write_table("labels", intake.labels, tables.LABELS)
    step.write_table("stages", intake.stages, tables.STAGES)
    step.write_table("masks", intake.masks, tables.MASKS)
    step.write_table("left_out", left.table(), tables.LEFT_OUT)
    step.counts.update(embryos=len(intake.embryos), frames=len(intake.frames))
    step.counts.update(f"{subject} left out" for subject, _, _ in left.rows)
