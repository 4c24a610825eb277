"""One source's image files, as frames with a moment, a plane and, where they are given, hours and a stage."""

import io

import numpy as np
import pandas as pd

from embryoflow.components.ingest import layouts
from embryoflow.components.ingest.spec import Source
from embryoflow.shared import sheets
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.store import Store
from embryoflow.shared.tables import ROW_BITS

STACK = ["embryo", "moment"]


def positions(fields: pd.DataFrame) -> pd.DataFrame:
    """Path fields with `hours`, `focal` and `moment` filled in. A moment is the frame's number, or else its second."""
    hours = fields.get("hours", pd.Series(np.nan, fields.index))
    moment = fields.get("frame", (hours * 3600).round()).fillna(0).astype(int)
    focal = fields["focal"].fillna(0) if "focal" in fields else 0.0
    return fields.drop(columns="frame", errors="ignore").assign(hours=hours, focal=focal, moment=moment)


def read_frames(source: Source, files: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """The frames with all their path fields, and the names of the images that fit no pattern."""
    images = layouts.images_among(files, source.images)
    patterns = layouts.patterns(source.layout, source.pattern)
    frames = layouts.fields(images["name"], patterns)
    if frames.empty:
        raise EmbryoflowError(
            f'No image in {source.images} fits "{patterns[-1]}". They are named like {images["name"].iloc[0]}. '
            "Set `layout` or `pattern`."
        )
    path = images["path"] if "path" in images else f"{source.images.rstrip('/')}/" + images["name"]
    frames = positions(frames).assign(path=path, size=images["size"], stamp=images["stamp"])
    twins = frames[frames.duplicated([*STACK, "focal"], keep=False)].sort_values([*STACK, "focal"])
    if len(twins):
        raise EmbryoflowError(
            f"{len(twins):,} files are the same frame of the same embryo as another: {some(twins['path'], 2)}. "
            'Set a `layout` or a `pattern` that tells them apart, such as "{embryo}/{frame}", or remove the copies.'
        )
    return frames, images["name"].drop(frames.index)


def _side_files(source: Source, files: pd.DataFrame, suffix: str, columns: list[str], store: Store) -> pd.DataFrame:
    """Nantes keeps one small CSV for each embryo. Rows whose last cell is no number are headers."""
    found = [pd.DataFrame(columns=["embryo", *columns])]
    names = files["name"][files["name"].str.endswith(suffix)]
    for name, data in zip(names, store.each(store.read, f"{source.images}/" + names), strict=True):
        try:
            table = pd.read_csv(io.BytesIO(data), names=columns, dtype="str")
            table = table[pd.to_numeric(table[columns[-1]], errors="coerce").notna()]
            table = table.astype({column: float for column in columns if column != "stage"})
        except ValueError as error:
            raise EmbryoflowError(f"{name} should have the columns {some(columns)}: {error}") from error
        found.append(table.assign(embryo=name.rpartition("/")[2].removesuffix(suffix)))
    return pd.concat(found[len(found) > 1 :])


def read_hours(source: Source, frames: pd.DataFrame, files: pd.DataFrame, starts: pd.Series, store: Store) -> pd.Series:
    """From a start and an interval, a table, or the paths. Never from frame numbers alone."""
    if source.interval_minutes:
        elapsed = (frames["moment"] - min(frames["moment"].min(), 1)) * source.interval_minutes / 60
        return (frames["embryo"].map(starts) + elapsed).round(6)
    if source.hours_table:
        sheet = sheets.read_sheet(store, source.hours_table, "hours", source.encoding)
        moment, hours = (sheets.numbers(sheet.column(name), sheet.origins(), name) for name in ("frame", "hours"))
        table = pd.DataFrame({"embryo": sheet.column("embryo"), "moment": moment, "hours": hours})
    else:
        table = _side_files(source, files, "_timeElapsed.csv", ["moment", "hours"], store)
    if table.empty:
        return frames["hours"]
    table = table.dropna().drop_duplicates().astype({"moment": int})
    if table.duplicated(STACK).any():
        embryo, moment, _ = table[table.duplicated(STACK)][[*STACK, "hours"]].iloc[0]
        raise EmbryoflowError(f"Frame {moment} of {embryo} is given two different hours.")
    return frames[STACK].merge(table, how="left")["hours"].set_axis(frames.index)


def read_stages(source: Source, frames: pd.DataFrame, files: pd.DataFrame, store: Store) -> pd.DataFrame:
    if "stage" in frames:
        return frames[[*STACK, "stage"]].drop_duplicates(STACK)
    phases = _side_files(source, files, "_phases.csv", ["stage", "first", "last"], store)
    spans = frames.loc[frames["embryo"].isin(phases["embryo"]), STACK].drop_duplicates().merge(phases)
    return spans.loc[spans["moment"].between(spans["first"], spans["last"]), [*STACK, "stage"]].drop_duplicates(STACK)


def number_frames(frames: pd.DataFrame, per_part: int) -> pd.DataFrame:
    """Deals whole z-stacks into parts, and gives each frame its address."""
    scatter = pd.util.hash_pandas_object(frames[STACK], index=False).to_numpy()
    part = (scatter % np.uint64(-(-len(frames) // per_part))).astype(np.int64)
    order = np.lexsort((scatter, frames["hours"].fillna(-1) // 1, frames["focal"], part))
    part = part[order]
    row = np.arange(len(part)) - np.searchsorted(part, part)
    return frames.iloc[order].assign(frame=part << ROW_BITS | row).reset_index(drop=True)
