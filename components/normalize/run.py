"""Reads `frames`. Writes `brightness`, row for row."""

from itertools import chain

import pandas as pd

from embryoflow.shared import tables
from embryoflow.shared.pictures import Picture, read_picture, require_mostly_usable
from embryoflow.shared.progress import progress
from embryoflow.shared.step import Sharded, Step
from embryoflow.shared.store import Store

CHUNK = 32


def measure(frames: pd.DataFrame, store: Store) -> pd.DataFrame:
    def measured(files: list[tuple[str, int]]) -> list[Picture]:
        return [read_picture(store, path, size)._replace(grey=None) for path, size in files]

    files = list(zip(frames["path"].tolist(), frames["size"].tolist(), strict=True))
    chunks = store.each(measured, (files[start : start + CHUNK] for start in range(0, len(files), CHUNK)))
    return frames.join(pd.DataFrame(chain.from_iterable(chunks), frames.index).drop(columns="grey"))


def run(step: Step[Sharded]) -> None:
    names, examples = step.settings.share(step.inputs["frames"]), {}
    with progress(step.name, len(names), "parts") as bar:
        for name in names:
            table = measure(step.inputs["frames"].part(name), step.store)
            step.write_table(tables.part_name("brightness", tables.part_number(name)), table, tables.BRIGHTNESS)
            step.counts.update(table["status"].value_counts().to_dict())
            examples.update(table.groupby("status")["path"].first())
            bar.update()
    require_mostly_usable(step.counts, examples)
