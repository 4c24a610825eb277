"""Time and peak memory of every command and component: at two sizes, on a disk and on S3, typed and from Python."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import pandas as pd
import typer
from common import run_recipe, seconds, workspace
from distance import distant

from embryoflow.pipelines import api
from embryoflow.shared.storage.store import Store
from tests.pipelines.runners.kubeflow import stand_in
from tests.servers import CREDENTIALS, free_port, minio_server

RECIPE = """
[[sources]]
name = "north"
images = "north/images"
pattern = "{embryo}/{frame}_{hours}h_{focal}"
sheet = "north/sheet.csv"
columns = { embryo = "Embryo", patient = "Patient", cycle = "Cycle", age = "Age" }
[[sources]]
name = "south"
images = "films"
layout = "video"
start_hours = 32
interval_minutes = 480
[split]
folds = 2
[crop]
size = 64
[pretrain.mae]
backbone = "vit_tiny_patch16_224"
pretrained = false
size = 64
args = { depth = 2 }
decoder_width = 64
decoder_depth = 1
decoder_heads = 2
after_hours = 0
epochs = 2
warmup = 1
batch = 64
[models.mae]
backbone = "pretrain.mae"
[tasks.grade]
kind = "regression"
column = "Score"
hours = 112
epochs = 5
[rounds.implantation]
transferred = "Transferred"
sacs = "Sacs"
window = 45
rounds = 1
epochs = 5
"""
CLUSTER = """
[kubeflow]
host = "{host}"
namespace = "embryology"
endpoint = "{inside}"
credentials = "embryoflow-s3"
volumes = {{ files = "{folder}" }}
"""
SITE, MODEL, IMAGES = "site.toml", "out/models/grade/mae", "north/images"
# Each as it is typed, and as it is called.
COMMANDS: dict[str, tuple[str, Callable[[], object]]] = {
    "init": (f"init {IMAGES} -o new.toml", partial(api.init, IMAGES, "new.toml")),
    "check": (f"check study.toml --site {SITE}", partial(api.check, "study.toml", SITE)),
    "compile": (f"compile study.toml --site {SITE} -o p.yaml", partial(api.compile, "study.toml", "p.yaml", SITE)),
    "submit": ("submit study.toml --site cluster.toml", partial(api.submit, "study.toml", "cluster.toml", quiet=True)),
    "run": (f"run study.toml --site {SITE}", partial(api.run, "study.toml", SITE, quiet=True)),
    "run again": (f"run study.toml --site {SITE}", partial(api.run, "study.toml", SITE, quiet=True)),
    "runs": (f"runs --site {SITE}", partial(api.runs, SITE)),
    "show": (f"show last --site {SITE}", lambda: api.show("last", SITE).finished()),
    "export": (f"export last --site {SITE} -o out", partial(api.export, "last", "out", SITE)),
    "rerun split": (f"rerun last split --site {SITE}", partial(api.rerun, "last", "split", SITE, quiet=True)),
    "prune": (f"prune last --site {SITE} --yes", partial(api.prune, ["last"], SITE)),
    "crop": (f"crop {IMAGES} -o cropped", partial(api.crop, IMAGES, "cropped")),
    "score": (f"score {MODEL} {IMAGES} -o scores.csv", partial(api.score, MODEL, IMAGES, output="scores.csv")),
    "compare": ("compare out/predictions.parquet -o c", partial(api.compare, "out/predictions.parquet", "c")),
}
WITHOUT_STORE = ("init", "compile", "crop", "score", "compare")


def write_study(folder: Path, patients: int) -> float:
    """One clinic as frames and one as videos. Returns the seconds that the toy took."""
    folder.mkdir()
    drawn = run_recipe(api.SMOKE, folder / "toy", [f"toy={{patients={patients}, embryos=3, seed=11, size=200}}"], "toy")
    export = Path(drawn.store.locate(drawn.artifact(("toy",), "export").location))
    (export / "north").rename(folder / "north")
    (folder / "films").mkdir()
    for number, plane in enumerate(sorted(export.glob("south/images/*/*/F0"))):
        film = cv2.VideoWriter(f"{folder}/films/film{number}.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (200, 200))
        for frame in sorted(plane.iterdir()):
            film.write(cv2.imread(str(frame)))
        film.release()
    return drawn.finished()["toy"].seconds


def typed(line: str) -> tuple[float, float]:
    """Seconds, and the gigabytes of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "embryoflow.pipelines", *line.split()], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, line
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def called(names: list[str]) -> list[float]:
    """All in one session, as in a notebook."""
    return [seconds(COMMANDS[name][1]) for name in names]


def fresh_sites(store: str, endpoint: str | None, kubeflow: str) -> None:
    """What is submitted has a store of its own, since nothing runs it."""
    server = f'endpoint = "{endpoint}"' if endpoint else ""
    Path(SITE).write_text(f'store = "{store}"\n{server}')
    pods = CLUSTER.format(host=kubeflow, inside=stand_in.INSIDE, folder=Path.cwd())
    Path("cluster.toml").write_text(f'store = "{store}-submitted"\n{server}{pods}')
    Path("new.toml").unlink(missing_ok=True)
    shutil.rmtree("cropped", ignore_errors=True)


def upload_images(bucket: Store) -> None:
    names = [entry.name for entry in Store(str(Path.cwd())).list(IMAGES)]
    list(bucket.each(lambda name: bucket.copy_in(Path(IMAGES, name), f"{IMAGES}/{name}"), names))


def measure(root: str, endpoint: str | None, kubeflow: str) -> Iterator[tuple[str, str, float, float | None]]:
    """What was timed, how, seconds and gigabytes. With an endpoint, the frames are in the bucket too."""
    names = [name for name in COMMANDS if not endpoint or name not in WITHOUT_STORE]
    Path("study.toml").write_text(RECIPE.replace(IMAGES, f"{root}/{IMAGES}") if endpoint else RECIPE)
    fresh_sites(f"{root}/typed", endpoint, kubeflow)
    for name in names:
        yield name, "typed", *typed(COMMANDS[name][0])
    for manifest in api.runs(SITE)[0].finished().values():
        yield f"step {manifest.component}", "typed", manifest.seconds, manifest.peak_bytes / 2**30
    fresh_sites(f"{root}/called", endpoint, kubeflow)
    with ProcessPoolExecutor(1, get_context("spawn")) as session:
        for name, took in zip(names, session.submit(called, names).result(), strict=True):
            yield name, "Python", took, None


def main(patients: int = 50, delay: float = 0.02) -> None:
    """`delay` is the seconds that the network adds to each S3 request."""
    print(f"--help: {min(typed('--help')[0] for _ in range(3)):.2f} s")
    os.environ.update(CREDENTIALS, KFP_TOKEN=stand_in.TOKEN)
    rows = []
    with (
        workspace() as folder,
        minio_server(folder, port := free_port()) as near,
        distant(port, delay) as far,
        stand_in.pipelines_server(attempt=None) as kubeflow,
    ):
        for times in (1, 10):
            with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # or every child would start this large
                drawing = apart.submit(write_study, folder / str(times), times * patients).result()
            os.chdir(folder / str(times))
            rows.append(("step toy", "typed", drawing, None, "disk", times))
            upload_images(Store(f"s3://study/{times}", f"http://{near}"))
            for store, root, endpoint in (("disk", "store", None), ("S3", f"s3://study/{times}", f"http://{far}")):
                rows += [(*row, store, times) for row in measure(root, endpoint, kubeflow.host)]
            print(f"{times}x: {api.runs(SITE)[0].finished()['ingest'].counts}", flush=True)
    table = pd.DataFrame(rows, columns=["what", "how", "seconds", "GB", "store", "size"])
    for values, total in (("seconds", "sum"), ("GB", "max")):
        pivoted = table.dropna(subset=values).pivot_table(values, "what", ["how", "store", "size"], total, sort=False)
        print(f"\n{values}\n{pivoted.sort_index(axis=1, ascending=[False, False, True]).round(2).to_string(na_rep='')}")


if __name__ == "__main__":
    typer.run(main)
