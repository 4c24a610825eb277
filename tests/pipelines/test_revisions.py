"""A component whose outputs change must raise its `revision`, or stores would go on serving the old ones.

`revisions.json` holds a summary of each step's outputs in a small study. After raising a revision, record it again:

    python -m tests.pipelines.test_revisions

Text and counts must be equal. Other numbers may differ by what another processor's rounding does to them.
"""

import hashlib
import io
import json
import re
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pandas as pd
from safetensors.torch import load

from embryoflow import components
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.graph import component_of
from embryoflow.shared import imaging
from tests.support import blastocyst, run_in, run_in_process

RECORD = Path(__file__).with_name("revisions.json")
ARCHIVE = Path(__file__).parents[1] / "formats/1.tar.xz"
TOLERANCE, AFTER_TRAINING = 0.005, 0.03  # of the spread. Training magnifies rounding
# They tell where and when a file was written, or hang on its every bit.
UNSTEADY = {"path", "stamp", "size", "checksum", "p_anova", "p_tukey", "p_bootstrap", "p_delong"}


def numbers(values):
    """The mean, the spread, and a mean that also depends on the order."""
    values = np.nan_to_num(np.asarray(values, float).ravel())
    if not len(values):
        return []
    return [
        float(f"{it:.6g}") for it in (values.std(), values.mean(), (values * np.cos(np.arange(len(values)))).mean())
    ]


def text(value):
    return hashlib.sha256(str(value).encode()).hexdigest()[:10]


def of_pictures(files):
    pictures = [imaging.decode_stored(data) for data in files]
    sharpness = [np.abs(np.diff(picture.astype(float))).mean() for picture in pictures]
    return {"grey": numbers(np.concatenate([it.ravel() for it in pictures])), "sharpness": numbers(sharpness)}


def of_column(column):
    values = column.dropna().explode().dropna().infer_objects()
    if column.name == "sketch":
        return numbers(np.unpackbits(np.frombuffer(b"".join(values), np.uint8)).reshape(len(values), -1).mean(axis=0))
    if len(values) and isinstance(values.iloc[0], bytes):
        return of_pictures(values)
    return numbers(values) if pd.api.types.is_numeric_dtype(values) else text(values.tolist())


def of_table(table):
    return {"rows": text(len(table))} | {name: of_column(table[name]) for name in table if name not in UNSTEADY}


def of_file(name, data):
    if name.endswith(".parquet"):
        return of_table(pd.read_parquet(io.BytesIO(data)))
    if name.endswith(".csv"):
        return of_table(pd.read_csv(io.BytesIO(data), sep=None, engine="python"))
    if name.endswith(".safetensors"):
        tensors = sorted(load(data).items())
        return {
            "shapes": text([(key, it.shape) for key, it in tensors]),
            "values": numbers([it.float().std(correction=0) for _, it in tensors]),
        }
    if name.endswith(".mjpeg"):
        return of_pictures([data])
    return (
        "written"
        if name.endswith((".html", ".jpg", ".svg"))
        else text(re.sub(r"-?\d+\.[\de-]+|\(.*?\)", "", data.decode()))
    )


def of_step(run, step):
    manifest = run.manifest(step)
    files = {name: run.store.read(f"{manifest.folder}/{name}") for name in manifest.files}
    drawn = [name for name in files if name.startswith("export/") and not name.endswith(".csv")]
    summary = {name: of_file(name, data) for name, data in files.items() if name not in drawn}
    return summary | ({"names": text(drawn), "pictures": of_pictures(files[name] for name in drawn)} if drawn else {})


def flat(summary, prefix=""):
    for key, value in summary.items():
        yield from flat(value, f"{prefix}{key}: ") if isinstance(value, dict) else [(prefix + key, value)]


def summaries(folder):
    """By step: its component, the revisions of that and of all that it reads from, and its outputs."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extract("study.toml", folder, filter="data")
    (folder / "video/a").mkdir(parents=True)
    writer = cv2.VideoWriter(str(folder / "video/a/e.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (128, 128), False)
    for seed in range(3):
        writer.write(blastocyst(seed))
    writer.release()
    with patch("embryoflow.shared.training.devices.has_bfloat16", lambda: False):
        study = run_in_process(folder / "study.toml", Site(store=str(folder / "store")))
        video = run_in(folder / "video", "layout = 'video'\nstart_hours = 1\ninterval_minutes = 60", until="unpack")
    found = {}
    for run, node in [(video, video.node("unpack-a")), *((study, node) for node in study.plan.nodes)]:
        revisions = {node.component: component_of(node).revision}
        for step in node.reads:
            revisions |= found[step]["revisions"]
        found[node.name] = {"revisions": revisions, "outputs": dict(flat(of_step(run, node.name)))}
    return found


def differences(recorded, found):
    tolerance = AFTER_TRAINING if found["revisions"].keys() & {"finetune", "rank"} else TOLERANCE
    recorded, found = recorded["outputs"], found["outputs"]

    def same(before, now):
        if isinstance(before, list) and isinstance(now, list) and before and now:
            return np.abs(np.subtract(before, now)).max() <= tolerance * max(before[0], 0.3 * abs(before[1]), 0.01)
        return before == now

    return sorted(key for key in recorded.keys() | found.keys() if not same(recorded.get(key), found.get(key)))


def unexplained(recorded, found):
    """By step, the outputs that changed although no revision before them did."""
    steady = [step for step in found if found[step]["revisions"] == recorded.get(step, {}).get("revisions")]
    changed = {step: differences(recorded[step], found[step]) for step in steady}
    return {step: outputs for step, outputs in changed.items() if outputs}


def test_no_components_outputs_change_while_its_revision_stays(tmp_path):
    recorded, found = json.loads(RECORD.read_text()), summaries(tmp_path)
    assert unexplained(recorded, found) == {}, "Raise the `revision` of the first of these components."
    revisions = [{step: it["revisions"] for step, it in summary.items()} for summary in (recorded, found)]
    assert revisions[0] == revisions[1], "Record the outputs again, as this file's first lines say."
    covered = {component for it in found.values() for component in it["revisions"]}
    assert covered == {path.parent.name for path in Path(components.__file__).parent.glob("*/spec.py")}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        now = summaries(Path(scratch))
    if RECORD.exists() and (changed := unexplained(json.loads(RECORD.read_text()), now)):
        raise SystemExit(f"First raise the `revision` of the first of these: {changed}")
    RECORD.write_text("{\n" + ",\n".join(f"{json.dumps(step)}: {json.dumps(it)}" for step, it in now.items()) + "\n}\n")
