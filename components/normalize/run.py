"""Reads `frames`. Writes `brightness` and `sketches`, row for row."""

from embryoflow.shared.data import tables
from embryoflow.shared.frames.reader import measure, require_mostly_usable
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.step import Sharded, Step


def run(step: Step[Sharded]) -> None:
    names, examples = step.settings.share(step.inputs["frames"]), {}
    for name in ProgressBar(step.name, len(names), "parts").over(names):
        table = measure(step.inputs["frames"].part(name), step.store)
        for output, schema in (("brightness", tables.BRIGHTNESS), ("sketches", tables.SKETCHES)):
            step.write_table(tables.part_name(output, tables.part_number(name)), table, schema)
        step.counts.update(table["status"].value_counts().to_dict())
        examples.update(table.groupby("status")["path"].first())
    require_mostly_usable(step.counts, examples)
