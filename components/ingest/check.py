"""Reads the sources as the run will."""

from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.sources import read_sources
from embryoflow.components.ingest.spec import IngestSettings
from embryoflow.shared.check import Check, Outputs


def check(step: Check[IngestSettings]) -> Outputs:
    left, unpacked = LeftOut(), {name: step.table(alias) for name, alias in step.named("listing").items()}
    try:
        study = read_sources(step.settings, lambda alias: step.artifact(alias).location, unpacked, step.store, left)
    finally:
        step.findings.leave_out(left.table())
    step.findings.evidence += study.evidence
    return {name: getattr(study, name) for name in ("frames", "embryos", "labels", "stages", "masks", "withdrawn")}
