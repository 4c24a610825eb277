"""The schema of every table that passes between steps.

Tables of frames come in parts. A part is a pseudo-random sample of whole z-stacks, sorted by plane and hour, so
that neighbouring rows show different embryos. A frame's number is its address in every such table.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from embryoflow.shared.storage.artifact import FORMAT

ROW_BITS = 20  # frame = part << ROW_BITS | row
CROPS_PER_GROUP = 32
SUBGROUP = "subgroup "

TEXT, REAL, WHOLE = pa.string(), pa.float64(), pa.int64()


def schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={"embryoflow.format": str(FORMAT)})


def extend(first: pa.Schema, **columns: pa.DataType) -> pa.Schema:
    return schema(**dict(zip(first.names, first.types, strict=True)), **columns)


# `moment` counts an embryo's exposures; the planes of one z-stack share it.
POSITION = schema(frame=WHOLE, embryo=TEXT, moment=WHOLE, hours=REAL, focal=REAL)
LISTING = schema(name=TEXT, size=WHOLE, stamp=TEXT, path=TEXT)
FRAMES = extend(POSITION, path=TEXT, size=WHOLE, stamp=TEXT, bits=WHOLE)
# A `family` is the embryos that names and sheets link. IDs mean the same people only within a `clinic`.
EMBRYOS = schema(
    embryo=TEXT,
    patient=TEXT,
    cohort=TEXT,
    external=pa.bool_(),
    cycle=TEXT,
    age=REAL,
    clinic=TEXT,
    donor=TEXT,
    family=WHOLE,
)
LABELS = schema(embryo=TEXT, column=TEXT, value=TEXT, origin=TEXT)
STAGES = schema(embryo=TEXT, moment=WHOLE, stage=TEXT)
MASKS = schema(frame=WHOLE, embryo=TEXT, name=TEXT, png=pa.binary())
LEFT_OUT = schema(subject=TEXT, reason=TEXT, item=TEXT)
SPLIT = schema(embryo=TEXT, patient=TEXT, group=TEXT, part=TEXT)
BRIGHTNESS = schema(frame=WHOLE, embryo=TEXT, status=TEXT, gain=REAL, offset=REAL, checksum=WHOLE)
SKETCHES = extend(POSITION, status=TEXT, checksum=WHOLE, sketch=pa.binary(), flat=pa.bool_())
COPIES = schema(embryo=TEXT, original=WHOLE)  # embryos with the same `original` show the same pictures
REFUSED = schema(frame=WHOLE, status=TEXT)
BOXES = extend(POSITION, status=TEXT, certainty=REAL, x0=WHOLE, y0=WHOLE, x1=WHOLE, y1=WHOLE)
CROPS = schema(jpeg=pa.binary())
SELECTION = schema(frame=WHOLE)
UNUSED = schema(task=TEXT, reason=TEXT, embryos=WHOLE)

SUBJECT = schema(patient=TEXT, embryo=TEXT, part=TEXT, cohort=TEXT, cycle=TEXT, age=REAL)
SAMPLES = extend(
    SUBJECT,
    sample=TEXT,
    hours=REAL,
    band=TEXT,
    dish=TEXT,
    target=REAL,
    frames=pa.list_(WHOLE),
    planes=pa.list_(WHOLE),
    masks=pa.list_(pa.binary()),
    covariates=pa.list_(TEXT),
)
OUTCOMES = extend(SUBJECT, group=TEXT, target=REAL, filmed=REAL, aneuploid=REAL, covariates=pa.list_(TEXT))
FRAME_SCORES = schema(fold=WHOLE, embryo=TEXT, hours=REAL, score=REAL)
TEACHER = schema(fold=WHOLE, embryo=TEXT, part=TEXT, group=TEXT, score=REAL)
THETA = schema(fold=WHOLE, theta=REAL, positives=WHOLE, negatives=WHOLE)
PREDICTIONS = schema(
    task=TEXT,
    model=TEXT,
    fold=WHOLE,
    patient=TEXT,
    embryo=TEXT,
    target=REAL,
    prediction=REAL,
    part=TEXT,
    sample=TEXT,
    group=TEXT,
    cohort=TEXT,
    cycle=TEXT,
    age=REAL,
    hours=REAL,
    band=TEXT,
    overlap=REAL,
    probabilities=pa.list_(REAL),
    kind=TEXT,
)
VECTORS = schema(
    path=TEXT, embryo=TEXT, frame=WHOLE, hours=REAL, focal=REAL, status=TEXT, vector=pa.list_(pa.float32())
)
HISTORY = schema(fold=WHOLE, setting=TEXT, epoch=WHOLE, train=REAL, validation=REAL)


def subgroup_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith(SUBGROUP)]


def of_subgroups(names: Sequence[str]) -> pa.Schema:
    return schema(embryo=TEXT, **{SUBGROUP + name: TEXT for name in names})


def part_name(table: str, part: int) -> str:
    return f"{table}/{part:05}"


def part_number(file_name: str) -> int:
    return int(Path(file_name).stem)


def to_arrow(table: pd.DataFrame, declared: pa.Schema) -> pa.Table:
    """Returns the declared columns, empty where the table has none."""
    columns = [
        pa.array(table[field.name], field.type, from_pandas=True)
        if field.name in table and table[field.name].notna().any()
        else pa.nulls(len(table), field.type)
        for field in declared
    ]
    return pa.Table.from_arrays(columns, schema=declared).combine_chunks()


def write_parquet(table: pd.DataFrame, declared: pa.Schema, path: Path, group: int | None = None) -> None:
    """Writes the declared columns. Equal tables give equal bytes."""
    packed = declared == CROPS  # JPEG does not compress, and no reader filters on it
    pq.write_table(
        to_arrow(table, declared),
        path,
        row_group_size=group,
        compression="none" if packed else "zstd",
        use_dictionary=not packed,
        write_statistics=not packed,
        write_page_checksum=True,
    )
