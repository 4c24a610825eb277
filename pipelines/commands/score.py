"""`embryoflow score`: applies an exported model to new embryos."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from embryoflow.pipelines.commands import outputs
from embryoflow.pipelines.config.toml import stated
from embryoflow.pipelines.engine.console import progress_shown
from embryoflow.shared.data.csv_text import as_csv
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.store import Store

# How the tables that `score` writes begin.
SCORES, BY_HOUR = ("embryo,status,prediction,", "embryo,sample,status,prediction,"), "embryo,hours,prediction,spread"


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
) -> pd.DataFrame:
    """Returns a row for each embryo, or with a stage or components model for each frame, and one for each file and
    sheet row that could not be used. `attrs["notes"]` says how the files were read.

    With `output`, the table is written there, and a ranking model's scores by hour beside it.
    """
    from embryoflow.pipelines.inference import bundle, inputs
    from embryoflow.shared.linear.covariates import OOCYTE_AGE

    scoring = bundle.read_scoring(Path(model))
    written = [Path(output), Path(output).with_stem(f"{Path(output).stem}-by-hour")] if output else []
    for path in written[: 2 if scoring.smoothing else 1]:
        if sheet and path.resolve() == Path(sheet).resolve():
            raise EmbryoflowError(f"The scores would replace {sheet}. Choose another file.")
        outputs.refuse_foreign_file(path, "scores", *SCORES, BY_HOUR)
    keys = stated(pattern=pattern, start_hours=start_hours, interval_minutes=interval_minutes, first_frame=first_frame)
    keys |= stated(hours_table=hours_table and str(Path(hours_table).resolve()), worksheet=worksheet, encoding=encoding)
    if (columns := stated(embryo=embryo, patient=patient, cycle=cycle, age=age)) and not sheet:
        raise EmbryoflowError("A column was named, but no --sheet.")
    covariates = bundle.covariate_names(Path(model), scoring)
    if OOCYTE_AGE not in covariates:
        columns["age"] = "none"
    with tempfile.TemporaryDirectory() as scratch, progress_shown():
        given = inputs.Overrides(source, keys, columns)
        new = inputs.read_inputs(
            scoring.conventions, Path(images), sheet and Path(sheet), given, Path(scratch), written, covariates
        )
        from embryoflow.pipelines.inference.predict import predict

        scores, by_hour = predict(Path(model), scoring, new)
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
