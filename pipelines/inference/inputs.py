"""The images and the sheet of embryos that are to be scored, read as those of the model's own study were."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from embryoflow.components.ingest.files import paths
from embryoflow.components.ingest.files.hours import read_hours
from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.people.embryos import written_names
from embryoflow.components.ingest.people.families import find_families
from embryoflow.components.ingest.sources import ParsedSource, read_source
from embryoflow.components.ingest.spec import Source
from embryoflow.pipelines.commands.init.roles import NONE, candidates, is_titled
from embryoflow.pipelines.config.toml import validate
from embryoflow.shared.data import sheets
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.frames import video
from embryoflow.shared.linear.covariates import OOCYTE_AGE, sheet_columns
from embryoflow.shared.storage.listing import list_files
from embryoflow.shared.storage.store import Store

Convention = dict[str, Any]  # keys of a source
OF_FILES = ("layout", "pattern", "named_by", "bits", "first_frame", "start_hours", "interval_minutes")
OF_SHEET = ("encoding", "columns", "patient_pattern", "cycle_numbers")
LONGER = 1.5  # times the study's last frame; films that go on longer were taken at another interval


@dataclass(frozen=True)
class Overrides:
    """What the user says in place of the study's conventions."""

    source: str | None = None
    keys: Convention = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)


@dataclass
class Inputs:
    frames: pd.DataFrame
    embryos: pd.DataFrame  # by embryo, `cycle` and `age`
    unused: pd.DataFrame  # `embryo` and `status`, of each file and row that is no embryo's
    notes: list[str]
    labels: pd.DataFrame  # the covariates' cells
    columns: set[str]  # the covariates that have a column, even an empty one


def _fitting_files(convention: Convention, names: pd.Series) -> int:
    layout = convention.get("layout", "stills")
    return int(paths.fitting(paths.frame_names(names, layout), paths.patterns(layout, convention.get("pattern"))).sum())


def _fits_anything(convention: Convention) -> bool:
    return convention.get("layout", "stills") == "stills" and "pattern" not in convention


def _has_its_columns(convention: Convention, sheet: str, store: Store) -> bool:
    embryo = convention.get("columns", {}).get("embryo", "embryo")
    try:
        sheets.read_sheet(
            store, sheet, embryo if isinstance(embryo, str) else embryo[0], convention.get("encoding", "utf-8-sig")
        )
    except EmbryoflowError:
        return False
    return True


def _convention(
    study: list[Convention], names: pd.Series, sheet: str | None, overrides: Overrides, notes: list[str]
) -> Convention:
    """Returns that of the study's sources which these files fit."""
    named = {convention.get("name", str(place)): convention for place, convention in enumerate(study, 1)}
    if overrides.source:
        if overrides.source not in named:
            raise EmbryoflowError(f'The model has no source "{overrides.source}". It has {some(named)}.')
        return named[overrides.source]
    counts = {name: _fitting_files(convention, names) for name, convention in named.items()}
    fitting = {name: named[name] for name, count in counts.items() if count and 2 * count >= max(counts.values())}
    fitting = {name: it for name, it in fitting.items() if not _fits_anything(it)} or fitting
    if sheet and len(fitting) > 1:
        fitting = {name: it for name, it in fitting.items() if _has_its_columns(it, sheet, Store("/"))} or fitting
    keys = [key for key in (*OF_FILES, *(OF_SHEET if sheet else ())) if key not in overrides.keys]
    if len({str([it.get(key) for key in keys]) for it in fitting.values()}) > 1:
        raise EmbryoflowError(
            f"These files fit the sources {some(fitting)}, which the study read in different ways. "
            "Choose one with --source."
        )
    if fitting:
        return next(iter(fitting.values()))
    if "pattern" in overrides.keys and len(study) == 1:
        return study[0]
    images = names[names.str.contains(paths.IMAGE_SUFFIX)]
    layout = "video" if images.empty and names.str.contains(video.VIDEO_SUFFIX).any() else paths.recognise(images)
    if "pattern" not in overrides.keys:
        notes.append(f'The files are not named as the study\'s were. They were read by the layout "{layout}".')
    return {key: study[0][key] for key in ("encoding", "columns") if key in study[0]} | {"layout": layout}


def _columns(
    sheet: str, convention: Convention, overrides: Overrides, store: Store, notes: list[str]
) -> tuple[dict[str, Any], sheets.Sheet]:
    """Returns the titles that the user gave, or else those of the study's or of our own that this sheet has."""
    studied = convention.get("columns", {})
    titles = {role: role for role in ("embryo", "patient", "cycle", "age")} | studied | overrides.columns
    key = titles["embryo"] if isinstance(titles["embryo"], str) else titles["embryo"][0]
    page = sheets.read_sheet(store, sheet, key, convention.get("encoding", "utf-8-sig"), convention.get("worksheet"))
    titles = {role: title for role, title in titles.items() if role not in ("donor", "cohort") and title != NONE}
    columns = {role: it for role, it in titles.items() if role == "embryo" or role in overrides.columns or page.has(it)}
    for role in ("cycle", "age"):
        if role not in columns and role not in overrides.columns and (role == "cycle" or role in studied):
            options = "".join(f' Perhaps --{role} "{title}"?' for title in candidates(role, page.table()))
            notes.append(f'{page.name} has no column "{titles[role]}". Name the {role}\'s with --{role}.{options}')
    return columns, page


def _unpacked(videos: Path, scratch: Path) -> pd.DataFrame:
    listings = []
    for number, name in enumerate(video.list_videos(Store("/"), str(videos))):
        target = scratch / str(number)
        listings.append(video.unpack_video(videos / name, name, target, str(target)))
    return pd.concat(listings, ignore_index=True)


def _refuse_other_interval(parsed: ParsedSource, convention: Convention, overrides: Overrides) -> None:
    last, studied = parsed.frames["moment"].max(), convention.get("last_frame")
    if (
        parsed.source.interval_minutes
        and "interval_minutes" not in overrides.keys
        and studied
        and last > LONGER * studied
    ):
        raise EmbryoflowError(
            f"These films go on to frame {last:,}, and the study's to {studied:,}, so they may have another interval "
            f"than its {parsed.source.interval_minutes:g} minutes. Give --interval-minutes and --start-hours."
        )


def _cycles(
    parsed: ParsedSource, page: sheets.Sheet | None, convention: Convention, overrides: Overrides, notes: list[str]
) -> pd.DataFrame:
    """Returns the embryos, each with a `cycle` that is one patient's, or none."""
    source, embryos = parsed.source, parsed.embryos[parsed.embryos["pictured"]].reset_index(drop=True)
    cycles = embryos["cycle"].dropna()
    counting = len(cycles) > 0 and cycles.str.fullmatch(r"\D*\d\d?(?:[.,]0+)?\D*").all()
    numbered = counting and source.cycle_numbers is not False
    if page and counting and embryos["patient"].isna().all() and "patient" not in overrides.columns:
        titles = [title for title in candidates("patient", page.table()) if is_titled(title, "patient")]
        if titles or (numbered and "patient" in convention.get("columns", {})):
            options = some(f'--patient "{title}"' for title in titles) or "their column with --patient"
            raise EmbryoflowError(
                f"A cycle such as {cycles.iloc[0]} may be one patient's or several patients', and it is not known "
                f"which column of {page.name} names them. Give {options}, or --patient {NONE}."
            )
    if not numbered or overrides.columns.get("patient") == NONE:
        source = source.model_copy(update={"cycle_numbers": False})
    embryos = find_families(embryos, [source]).embryos.set_index("embryo").sort_index()
    if source.columns.patient and (unknown := ~embryos["named"] & embryos["cycle"].notna()).any():
        notes.append(f"{some(embryos.index[unknown], 3)}: no patient in the sheet, so no rank.")
        embryos["cycle"] = embryos["cycle"].mask(unknown)
    return embryos


def _unused(left: LeftOut, names: pd.Series) -> pd.DataFrame:
    """Gives a status to each file that is no frame and each row that is not used. `names` are the rows' embryos."""
    table = left.table()
    table = table[table["subject"].isin(["files", "images", "rows"]) & (table["reason"] != "repeats an earlier row")]
    written = table["item"].map(names).astype("str").replace("", None)
    return pd.DataFrame({"embryo": written.fillna(table["item"]), "status": table["reason"]})


def read_inputs(
    study: list[Convention],
    images: Path,
    sheet: Path | None,
    overrides: Overrides,
    scratch: Path,
    ours: list[Path],
    covariates: Sequence[str] = (),
) -> Inputs:
    """Reads the embryos to score, with or without a row in the sheet. `ours` are the files for the scores."""
    store, folder, left, notes = Store("/"), images.resolve(), LeftOut(), list[str]()
    files, location = list_files(store, str(folder)), str(sheet.resolve()) if sheet else None
    files = files[~(f"{folder}/" + files["name"]).isin([str(path.resolve()) for path in ours])]
    convention = _convention(study, files["name"], location, overrides, notes)
    keys = {key: convention[key] for key in (*OF_FILES, *OF_SHEET) if key in convention}
    if "pattern" in overrides.keys:
        keys.pop("named_by", None)
    if "hours_table" in overrides.keys or "{hours}" in overrides.keys.get("pattern", ""):
        keys = {key: it for key, it in keys.items() if key not in ("first_frame", "start_hours", "interval_minutes")}
    keys |= overrides.keys | {"name": "new", "images": str(folder), "sheet": location, "columns": {}}
    names, page = pd.Series(dtype="str"), None
    if location:
        keys["columns"], page = _columns(
            location, keys | {"columns": convention.get("columns", {})}, overrides, store, notes
        )
    source = validate(Source, keys, "score")
    if page:
        names = written_names(page, source.columns.naming).set_axis(page.origins())
    unpacked = _unpacked(folder, scratch) if source.has_videos else None
    parsed = read_source(source, files, unpacked, tuple(sheet_columns(covariates)), store, left)
    _refuse_other_interval(parsed, convention, overrides)
    embryos, frames = _cycles(parsed, page, convention, overrides, notes), parsed.frames
    frames["hours"] = read_hours(parsed.source, frames, parsed.files, embryos["start_hours"], store, left)
    if source.interval_minutes:
        start = "each embryo's start hour" if source.start_hours is None else f"{source.start_hours:g} h"
        notes.append(
            f"Frame {parsed.source.first_frame} is taken to be at {start}, "
            f"and frames to be {source.interval_minutes:g} minutes apart."
        )
    frames = frames.reset_index(drop=True).assign(frame=lambda it: it.index)
    columns = {*parsed.labels["column"], *([OOCYTE_AGE] if source.columns.age else [])}
    return Inputs(frames, embryos[["cycle", "age"]], _unused(left, names), notes, parsed.labels, columns)
