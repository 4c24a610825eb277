"""Reads folders and sheets, and each video source's `listing`. Writes `frames`, `embryos`, `labels`, `stages`, `masks`,
`left_out`, the frames that were `withdrawn`, the `evidence` of who is who, and each source's `conventions`."""

import json

from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.sources import read_sources
from embryoflow.components.ingest.spec import IngestSettings
from embryoflow.shared.data import tables
from embryoflow.shared.step import Step


def run(step: Step[IngestSettings]) -> None:
    left, unpacked = LeftOut(), {name: listing.table() for name, listing in step.named("listing").items()}
    study = read_sources(step.settings, lambda alias: step.inputs[alias].location, unpacked, step.store, left)
    for part, frames in study.frames.groupby(study.frames["frame"].to_numpy() >> tables.ROW_BITS):
        step.write_table(tables.part_name("frames", part), frames, tables.FRAMES)
    step.write_table("embryos", study.embryos, tables.EMBRYOS)
    step.write_table("labels", study.labels, tables.LABELS)
    step.write_table("stages", study.stages, tables.STAGES)
    step.write_table("masks", study.masks, tables.MASKS)
    step.write_table("left_out", left.table(), tables.LEFT_OUT)
    step.write_table("withdrawn", study.withdrawn, tables.FRAMES)
    step.write("evidence.json", json.dumps(study.evidence))
    step.write("conventions.json", json.dumps(study.conventions))
    step.counts.update(embryos=len(study.embryos), frames=len(study.frames))
    step.counts.update(f"{subject} left out" for subject, _, _ in left.rows)
