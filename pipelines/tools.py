"""The operations that need no store: starting a recipe, cropping, scoring and comparing."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embryoflow.components.evaluate.spec import EvaluateSettings, ReportedKind, TaskCard
from embryoflow.components.ingest.spec import Layout
from embryoflow.components.segment.spec import SHIPPED
from embryoflow.pipelines import outputs
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import Cropping
from embryoflow.shared.store import Store
from embryoflow.shared.weights import TENSORS, find

if TYPE_CHECKING:
    import pandas as pd

# How the tables that `score` writes begin.
SCORES, BY_HOUR = ("embryo,status,prediction,", "embryo,sample,status,prediction,"), "embryo,hours,prediction,spread"


def _stated(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, (), [])}


def init(
    images: Path,
    output: Path,
    sheet: Path | None = None,
    encoding: str = "utf-8-sig",
    *,
    layout: Layout | None = None,
    pattern: str | None = None,
    worksheet: str | None = None,
    embryo: str | Sequence[str] = (),
    patient: str | None = None,
    donor: str | None = None,
    cycle: str | None = None,
    age: str | None = None,
) -> None:
    """Writes a short commented recipe to start from. It never replaces a file.

    The keyword arguments answer what the files leave open. A column may be "none".
    """
    from embryoflow.pipelines.starter.recipe import Answers, starter

    if (output := Path(output)).exists():
        raise EmbryoflowError(f"{output} is there already. Remove it, or choose another name.")
    roles = _stated(patient=patient, donor=donor, cycle=cycle, age=age)
    answers = Answers(encoding, layout, pattern, worksheet, [embryo] if isinstance(embryo, str) else embryo, roles)
    text = starter(Path(images), sheet and Path(sheet), output.parent, answers)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, "utf-8")


def _frames_to_crop(files: "pd.DataFrame", images: Path, pattern: str | None, store: Store) -> "pd.DataFrame":
    """Every image is a z-stack of its own, unless its name fits `pattern` or a known layout."""
    from embryoflow.components.ingest import layouts, tiffs
    from embryoflow.components.ingest.frames import camera_bits, positions
    from embryoflow.components.ingest.left_out import LeftOut

    frames = layouts.images_among(files, str(images)).assign(path=lambda it: f"{images}/" + it["name"])
    patterns = layouts.patterns(layouts.recognise(frames["name"]), pattern)
    if (fields := layouts.fields(frames["name"], patterns)).empty:
        raise EmbryoflowError(f'No image in {images} fits "{pattern}". They are named like {frames["name"].iloc[0]}.')
    placed = positions(fields).assign(embryo=layouts.embryo_names(fields, layouts.naming_fields(fields, patterns[0])))
    placed = placed[~placed.duplicated(["embryo", "moment", "focal"], keep=False)].reindex(frames.index)
    frames = frames.assign(
        embryo=placed["embryo"].fillna("/" + frames["name"]),
        moment=placed["moment"].fillna(0),
        focal=placed["focal"].fillna(0),
        bits=camera_bits(frames, store) or 0,
    )
    return tiffs.as_stacks(frames, store, LeftOut())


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
    from embryoflow.shared.listing import list_files

    images, output, store = Path(images).resolve(), Path(output).resolve(), Store("/")
    if images.is_relative_to(output / "crops") or images == output:
        raise EmbryoflowError(f"The crops would be written among the images. Choose another folder than {output}.")
    files = list_files(store, str(images))
    if output.is_relative_to(images):
        files = files[~files["name"].str.startswith(f"{output.relative_to(images).as_posix()}/")]
    outputs.refuse_foreign(output, "crop", {"crops.csv", "random.jpg", "least_certain.jpg"})
    frames = _frames_to_crop(files, images, pattern, store)
    from embryoflow.components.crop.cropper import Cropper
    from embryoflow.components.crop.folder import NOT_READ, crop_folder
    from embryoflow.shared.segmenter import Segmenter

    weights = find(str(Path(segmenter).resolve())) / TENSORS if segmenter else SHIPPED
    cropper, unread = Cropper(Segmenter.load(weights), cropping or Cropping(), store), files["name"]
    with outputs.replacing(output, "crop") as staged:
        review = crop_folder(frames, unread[~unread.isin(frames["name"])], cropper, staged)
    review.require_mostly_usable()
    return review.statuses + Counter({NOT_READ: len(files) - frames["name"].nunique()})


def score(
    model: Path,
    images: Path,
    sheet: Path | None = None,
    output: Path | None = None,
    pattern: str | None = None,
    start_hours: float | None = None,
    interval_minutes: float | None = None,
    *,
    source: str | None = None,
    first_frame: int | None = None,
    hours_table: Path | None = None,
    worksheet: str | None = None,
    encoding: str | None = None,
    embryo: str | Sequence[str] = (),
    patient: str | None = None,
    cycle: str | None = None,
    age: str | None = None,
) -> "pd.DataFrame":
    """Returns a row for each embryo, or with a stage or components model for each frame, and one for each file and
    sheet row that could not be used. `attrs["notes"]` says how the files were read.

    With `output`, the table is written there, and a ranking model's scores by hour beside it.
    """
    import pandas as pd

    from embryoflow.pipelines import newcomers, portable
    from embryoflow.shared.csv_text import as_csv

    scoring = portable.read_scoring(Path(model))
    written = [Path(output), Path(output).with_stem(f"{Path(output).stem}-by-hour")] if output else []
    for path in written[: 2 if scoring.smoothing else 1]:
        if sheet and path.resolve() == Path(sheet).resolve():
            raise EmbryoflowError(f"The scores would replace {sheet}. Choose another file.")
        outputs.refuse_foreign_file(path, "scores", *SCORES, BY_HOUR)
    keys = _stated(pattern=pattern, start_hours=start_hours, interval_minutes=interval_minutes, first_frame=first_frame)
    keys |= _stated(
        hours_table=hours_table and str(Path(hours_table).resolve()), worksheet=worksheet, encoding=encoding
    )
    if (columns := _stated(embryo=embryo, patient=patient, cycle=cycle, age=age)) and not sheet:
        raise EmbryoflowError("A column was named, but no --sheet.")
    if not portable.uses_age(Path(model)):
        columns["age"] = "none"
    with tempfile.TemporaryDirectory() as scratch:
        given = newcomers.Given(source, keys, columns)
        new = newcomers.read(scoring.conventions, Path(images), sheet and Path(sheet), given, Path(scratch), written)
        from embryoflow.pipelines.scoring import score_frames

        scores, by_hour = score_frames(Path(model), scoring, new.frames, new.embryos)
    if "rank" in scores:
        new.notes.append(f"Rank 1 is the {scores['first'].iloc[0]} prediction in its cycle.")
    scores = pd.concat([scores, new.unused], ignore_index=True) if len(new.unused) else scores
    scores.attrs["notes"] = new.notes
    for path, table in zip(written, (scores, by_hour), strict=False):
        if table is not None:
            Store("/").write(str(path.resolve()), as_csv(table).encode())
        elif outputs.is_ours(path, BY_HOUR):  # of the model that was scored into this file before
            path.unlink()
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
    with outputs.replacing(output, "compare") as staged:
        for name, text in files.items():
            (staged / name).write_text(text, "utf-8")
    return report.headline(results)
