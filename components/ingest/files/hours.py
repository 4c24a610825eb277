"""Each frame's hour and stage, from the recipe, a table, the paths or Nantes's files beside the images."""

import io

import pandas as pd

from embryoflow.components.ingest.files.frames import HOURS_SUFFIX, PHASES_SUFFIX
from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.spec import Source
from embryoflow.shared.data import sheets, tables
from embryoflow.shared.data.names import match
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.frames.planes import STACK
from embryoflow.shared.storage.store import Store

MAX_HOURS = 14 * 24  # no embryo is cultured for longer
PAST_THE_FILM = 1.25  # times the last frame's number; phases that go on longer are on another time axis


def _side_files(source: Source, files: pd.DataFrame, suffix: str, columns: list[str], store: Store) -> pd.DataFrame:
    """Reads one small CSV for each embryo. Rows whose last cell is no number are headers."""
    found = []
    names = files["name"][files["name"].str.endswith(suffix)]
    for name, data in zip(names, store.each(store.read, f"{source.images}/" + names), strict=True):
        try:
            table = pd.read_csv(io.BytesIO(data), names=columns, dtype="str")
            table = table[pd.to_numeric(table[columns[-1]], errors="coerce").notna()]
            table = table.astype({column: float for column in columns if column != "stage"})
        except ValueError as error:
            raise EmbryoflowError(f"{name} should have the columns {some(columns)}: {error}") from error
        if table.empty:
            raise EmbryoflowError(f"{name} should have rows of {some(columns)}, with commas between them.")
        found.append(table.assign(embryo=name.rpartition("/")[2].removesuffix(suffix)))
    return pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=["embryo", *columns])


def _matched(table: pd.DataFrame, frames: pd.DataFrame, subject: str, left: LeftOut) -> pd.DataFrame:
    """Gives the table's embryos the names of the images, and lists those that have none."""
    embryos = match(table["embryo"], pd.Index(frames["embryo"].unique()))
    left.add(subject, "no image", table["embryo"][embryos.isna()].unique())
    return table.assign(embryo=embryos).dropna(subset="embryo")


def _from_interval(source: Source, frames: pd.DataFrame, starts: pd.Series) -> pd.Series:
    assert source.interval_minutes and source.first_frame is not None
    if len(early := frames[frames["moment"] < source.first_frame]):
        raise EmbryoflowError(
            f"{early['embryo'].iloc[0]} has a frame {early['moment'].iloc[0]}, but frames count from "
            f"{source.first_frame}. Either is at the start hour: say which with `first_frame` or --first-frame."
        )
    elapsed = (frames["moment"] - source.first_frame) * source.interval_minutes / 60
    return (frames["embryo"].map(starts) + elapsed).round(6)


def _from_table(source: Source, frames: pd.DataFrame, files: pd.DataFrame, store: Store, left: LeftOut) -> pd.Series:
    if source.hours_table:
        sheet = sheets.read_sheet(store, source.hours_table, "hours", source.encoding)
        moment, hours = (sheets.numbers(sheet.column(name), sheet.origins(), name) for name in ("frame", "hours"))
        table = pd.DataFrame({"embryo": sheet.filled("embryo"), "moment": moment, "hours": hours})
    else:
        table = _side_files(source, files, HOURS_SUFFIX, ["moment", "hours"], store)
        if table.empty:
            return frames["hours"]
    table = _matched(table, frames, "hours", left).dropna().drop_duplicates().astype({"moment": int})
    if table.duplicated(STACK).any():
        embryo, moment = table.loc[table.duplicated(STACK), STACK].iloc[0]
        raise EmbryoflowError(f"Frame {moment} of {embryo} is given two different hours.")
    hours = frames[STACK].merge(table, how="left")["hours"].set_axis(frames.index)
    if source.hours_table and hours.isna().all():
        raise EmbryoflowError(f"No row of {source.hours_table} names an embryo and a frame in {source.images}.")
    left.add("hours", "some frames of the embryo have none", frames["embryo"][hours.isna()].unique())
    return hours


def read_hours(
    source: Source, frames: pd.DataFrame, files: pd.DataFrame, starts: pd.Series, store: Store, left: LeftOut
) -> pd.Series:
    """Takes hours from a start and an interval, a table, or the paths. Never from frame numbers alone."""
    if source.interval_minutes:
        hours = _from_interval(source, frames, starts)
    else:
        hours = _from_table(source, frames, files, store, left)
    if hours.max() > MAX_HOURS:
        last = frames.loc[hours.idxmax()]
        cause = (
            f"Is the interval {source.interval_minutes:g} minutes?" if source.interval_minutes else "Are they hours?"
        )
        raise EmbryoflowError(
            f"Frame {last['moment']} of {last['embryo']} would be at {hours.max():,.0f} h, and no embryo is cultured "
            f"past {MAX_HOURS} h. {cause}"
        )
    return hours


def read_stages(source: Source, frames: pd.DataFrame, files: pd.DataFrame, store: Store, left: LeftOut) -> pd.DataFrame:
    if "stage" in frames:
        return frames[[*STACK, "stage"]].drop_duplicates(STACK)
    phases = _side_files(source, files, PHASES_SUFFIX, ["stage", "first", "last"], store)
    if phases.empty:
        return tables.STAGES.empty_table().to_pandas()
    phases = _matched(phases, frames, "stages", left)
    stacks = frames.loc[frames["embryo"].isin(phases["embryo"].unique()), STACK].drop_duplicates()
    filmed = phases["embryo"].map(stacks.groupby("embryo")["moment"].max())
    overrunning = phases["embryo"][phases["last"] > PAST_THE_FILM * filmed].unique()
    left.add("stages", "the phases run far past the embryo's last image", overrunning)
    spans = stacks.merge(phases[~phases["embryo"].isin(overrunning)])
    inside = spans["moment"].between(spans["first"], spans["last"])
    return spans.loc[inside, [*STACK, "stage"]].drop_duplicates(STACK)
