"""The operations that need no store: starting a recipe, cropping, scoring and comparing."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from embryoflow.components.evaluate.spec import EvaluateSettings, ReportedKind, TaskCard
from embryoflow.components.segment.spec import SHIPPED
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Cropping
from embryoflow.shared.store import Store
from embryoflow.shared.weights import TENSORS, find

if TYPE_CHECKING:
    import pandas as pd


def init(images: Path, output: Path, sheet: Path | None = None, encoding: str = "utf-8-sig") -> None:
    """Writes a short commented recipe to start from. It never replaces a file."""
    from embryoflow.pipelines.starter import starter

    if (output := Path(output)).exists():
        raise EmbryoflowError(f"{output} is there already. Remove it, or choose another name.")
    text = starter(Path(images), sheet and Path(sheet), output.parent, encoding)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, "utf-8")


def crop(
    images: Path,
    output: Path,
    cropping: Cropping | None = None,
    pattern: str | None = None,
    segmenter: Path | None = None,
) -> Counter[str]:
    """Writes crops/, crops.csv and contact sheets, and returns how many frames got each status.

    The planes of a z-stack share a box where the names fit `pattern` or a known layout.
    """
    from embryoflow.components.ingest import layouts
    from embryoflow.components.ingest.frames import positions
    from embryoflow.shared.listing import list_files

    images, output, store = Path(images).resolve(), Path(output).resolve(), Store("/")
    if images.is_relative_to(output / "crops") or images == output:
        raise EmbryoflowError(f"The crops would be written among the images. Choose another folder than {output}.")
    files = list_files(store, str(images))
    if output.is_relative_to(images):
        files = files[~files["name"].str.startswith(f"{output.relative_to(images).as_posix()}/")]
    frames = layouts.images_among(files, str(images))
    placed = positions(layouts.fields(frames["name"], layouts.patterns(layouts.recognise(frames["name"]), pattern)))
    placed = placed[~placed.duplicated(["embryo", "moment", "focal"], keep=False)].reindex(frames.index)
    frames = frames.assign(
        path=f"{images}/" + frames["name"],
        embryo=placed["embryo"].fillna("/" + frames["name"]),
        moment=placed["moment"].fillna(0),
        focal=placed["focal"].fillna(0),
    )
    from embryoflow.components.crop.cropper import Cropper
    from embryoflow.components.crop.folder import crop_folder
    from embryoflow.shared.segmenter import Segmenter

    weights = find(str(Path(segmenter).resolve())) / TENSORS if segmenter else SHIPPED
    return crop_folder(frames, Cropper(Segmenter.load(weights), cropping or Cropping(), store), output)


def score(
    model: Path,
    images: Path,
    sheet: Path | None = None,
    output: Path | None = None,
    pattern: str | None = None,
    start_hours: float | None = None,
    interval_minutes: float | None = None,
) -> "pd.DataFrame":
    """A row for each embryo; for a stage or components model, for each frame. With `output`, it is written there,
    and a ranking model's scores by hour beside it."""
    from embryoflow.pipelines import newcomers, portable
    from embryoflow.shared.csv_text import as_csv

    scoring = portable.read_scoring(Path(model))
    if output and sheet and Path(output).resolve() == Path(sheet).resolve():
        raise EmbryoflowError(f"The scores would replace {sheet}. Choose another file.")
    given = {"pattern": pattern, "start_hours": start_hours, "interval_minutes": interval_minutes}
    given = {key: value for key, value in given.items() if value is not None}
    with tempfile.TemporaryDirectory() as scratch:
        frames, embryos = newcomers.read(scoring, Path(images), sheet, given, Path(scratch))
        from embryoflow.pipelines.scoring import score_frames

        scores, by_hour = score_frames(Path(model), scoring, frames, embryos)
    if output:
        (output := Path(output)).parent.mkdir(parents=True, exist_ok=True)
        output.write_text(as_csv(scores), "utf-8")
        if by_hour is not None:
            output.with_stem(f"{output.stem}-by-hour").write_text(as_csv(by_hour), "utf-8")
    return scores


def compare(
    predictions: Path,
    output: Path,
    kind: ReportedKind | None = None,
    resamples: int = 2000,
    encoding: str = "utf-8-sig",
) -> "pd.DataFrame":
    """Writes report.html, metrics.csv and comparisons.csv, and returns the headline table."""
    from embryoflow.components.evaluate import outside, report
    from embryoflow.components.evaluate.results import evaluate_task
    from embryoflow.components.evaluate.task_section import task_section

    predictions, output = Path(predictions), Path(output)
    tasks = dict(iter(outside.read_predictions(predictions, encoding).groupby("task", sort=False)))
    cards = {task: TaskCard(kind=outside.kind_of(task, rows, kind)) for task, rows in tasks.items()}
    results = [evaluate_task(task, cards[task], rows, resamples) for task, rows in tasks.items()]
    settings = EvaluateSettings(title=predictions.stem, tasks=cards, resamples=resamples)
    files = report.result_files(settings, results, [task_section(result) for result in results])
    if predictions.resolve() in [(output / name).resolve() for name in files]:
        raise EmbryoflowError(f"The results would replace {predictions}. Choose another folder than {output}.")
    output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (output / name).write_text(text, "utf-8")
    return report.headline(results)
