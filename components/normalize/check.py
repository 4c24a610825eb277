"""Measures a small study's pictures. Those of a large one are left to the run, and have no `sketch`."""

from embryoflow.shared.check import Check, Outputs
from embryoflow.shared.frames.reader import measure
from embryoflow.shared.imaging import OK
from embryoflow.shared.step import Sharded

MAX_READ = 3000  # pictures


def check(step: Check[Sharded]) -> Outputs:
    frames = step.table("frames")
    if not (step.reads_pictures and len(frames) <= MAX_READ and frames["size"].any()):
        return {"sketches": frames}
    measured = measure(frames[frames["size"] > 0], step.store)  # a video's frames have no size until it is unpacked
    failed = measured[measured["status"] != OK]
    step.findings.leave_out(failed.assign(subject="frames", reason=failed["status"], item=failed["path"]))
    return {"sketches": frames.join(measured.drop(columns=frames.columns))}
