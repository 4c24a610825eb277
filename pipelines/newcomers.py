"""The images and the sheet of embryos that are to be scored, read as those of the model's own study were."""

from pathlib import Path
from typing import Any

import pandas as pd

from embryoflow.components.ingest import layouts
from embryoflow.components.ingest.embryos import LeftOut, read_embryos
from embryoflow.components.ingest.frames import read_frames, read_hours
from embryoflow.components.ingest.spec import Columns, Source
from embryoflow.pipelines.files import validated
from embryoflow.pipelines.portable import Scoring
from embryoflow.shared import sheets, video
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.listing import list_files
from embryoflow.shared.store import Store


def _like(scoring: Scoring, layout: str) -> dict[str, Any]:
    """The first of the study's sources in that layout; failing that, only the first one's sheet is taken as a model."""
    for convention in scoring.conventions:
        if convention.get("layout", "stills") == layout and (layout == "video" or "pattern" not in convention):
            return convention
    return {key: it for key, it in scoring.conventions[0].items() if key in ("columns", "encoding")} | {
        "layout": layout
    }


def _convention(scoring: Scoring, names: pd.Series) -> dict[str, Any]:
    for convention in scoring.conventions:
        if (
            "pattern" in convention
            and convention.get("layout") != "video"
            and layouts.all_fit(names, [convention["pattern"]])
        ):
            return convention
    return _like(scoring, layouts.recognise(names))


def _columns(sheet: str, convention: dict[str, Any], store: Store) -> dict[str, str]:
    """The study's names for the columns, or else ours; only those that this sheet has."""
    names = {role: role for role in Columns.model_fields} | convention.get("columns", {})
    found = sheets.read_sheet(store, sheet, names["embryo"], convention.get("encoding", "utf-8-sig"))
    if "start_hours" not in convention.get("columns", {}):
        del names["start_hours"]
    return {role: name for role, name in names.items() if found.has(name)}


def read(
    scoring: Scoring, images: Path, sheet: Path | None, given: dict[str, Any], scratch: Path
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The frames, and by embryo its `cycle` and `age`. An embryo with no row in the sheet stays."""
    store, folder = Store("/"), str(images.resolve())
    files = list_files(store, folder)
    if (
        files["name"].str.contains(video.VIDEO_SUFFIX).any()
        and not files["name"].str.contains(layouts.IMAGE_SUFFIX).any()
    ):
        convention = _like(scoring, "video") | given
        files = pd.concat(
            [
                video.unpack_video(images / name, name, scratch / str(number), str(scratch / str(number)))
                for number, name in enumerate(video.list_videos(store, folder))
            ],
            ignore_index=True,
        )
    else:
        convention = _convention(scoring, layouts.images_among(files, folder)["name"]) | given
    location = str(Path(sheet).resolve()) if sheet else None
    columns = _columns(location, convention, store) if location else {}
    source = validated(
        Source, convention | {"name": "new", "images": folder, "sheet": location, "columns": columns}, "score"
    )
    frames, strays = read_frames(source, files)
    if len(strays):
        raise EmbryoflowError(f"{len(strays):,} images do not fit the pattern: {some(strays, 3)}.")
    embryos, _ = read_embryos(source, frames, (), store, LeftOut())
    embryos = embryos.reindex(sorted(frames["embryo"].unique())).rename_axis("embryo")
    starts = embryos["start_hours"] if source.start_hours is None else embryos["start_hours"].fillna(source.start_hours)
    frames["hours"] = read_hours(source, frames, files, starts, store)
    return frames.reset_index(drop=True).assign(frame=lambda it: it.index), embryos[["cycle", "age"]]
