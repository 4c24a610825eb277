import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pandas as pd

from embryoflow.components.toy import clinic
from embryoflow.components.toy.run import film
from embryoflow.components.toy.spec import ToySettings
from embryoflow.pipelines import api
from embryoflow.pipelines.config.recipe import RECIPES, load_recipe
from embryoflow.pipelines.config.site import Site, load_site
from embryoflow.pipelines.engine.execute import execute
from embryoflow.pipelines.engine.planning import plan_of
from embryoflow.pipelines.engine.runs import Run
from embryoflow.pipelines.graph import upstream
from embryoflow.pipelines.runners.runner import Runner
from embryoflow.shared import imaging
from embryoflow.shared.drawing.embryo import Anatomy, Specimen
from embryoflow.shared.drawing.microscope import Scene, photograph
from embryoflow.shared.step import Step
from embryoflow.shared.storage.artifact import Artifact
from embryoflow.shared.storage.store import Store
from tests.servers import free_port

EMBRYOFLOW = [sys.executable, "-m", "embryoflow.pipelines"]
CLUSTER = RECIPES.with_name("sites") / "cluster.toml"
CLUSTER_STUDY = Path(__file__).with_name("cluster_study.toml")
OFFLINE = "models.auto.encoders={backbone='test_resnet', pretrained=false}"

STUDY = """
[[sources]]
name = "clinic"
images = "north/images"
pattern = "{embryo}/{frame}_{hours}h_{focal}"
sheet = "sheet.csv"
columns = { embryo = "Embryo", patient = "Patient", cycle = "Cycle", age = "Age" }
masks.embryo = "north/masks/{embryo}_{frame}"
masks.ICM = { path = "north/masks/{embryo}_{frame}", value = 4 }

[ingest]
frames_per_part = 1000

[split]
folds = 2

[crop]
size = 32

[pretrain.mae]
backbone = "vit_tiny_patch16_224"
pretrained = false
size = 32
args = { patch_size = 8, embed_dim = 32, depth = 2, num_heads = 2 }
decoder_width = 16
decoder_depth = 1
decoder_heads = 2
normalize_pixels = false
epochs = 2
warmup = 1
rate = 3e-3
batch = 30

[models.mae]
backbone = "pretrain.mae"

[finetune]
epochs = 2

[tasks.expansion]
kind = "regression"
column = "Expansion"
hours = 112

[tasks.icm]
kind = "regression"
column = "ICM"
hours = 112

[evaluate]
resamples = 100
"""


def on_volume(folder):
    """The example cluster, with that folder as its file server."""
    site = load_site(CLUSTER)
    return site.model_copy(update={"kubeflow": site.kubeflow.model_copy(update={"volumes": {"files": str(folder)}})})


def as_trainer_sets(nodes, rank, port):
    """The environment of one node on this machine: what Kubeflow Trainer sets, and no more."""
    job = {"NNODES": nodes, "NPROC_PER_NODE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "NODE_RANK": rank}
    environment = {f"PET_{name}": str(value) for name, value in job.items()}
    return environment | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def on_nodes(arguments, nodes):
    """torchrun on each."""
    launch, port = [sys.executable, "-m", "torch.distributed.run", *arguments], free_port()
    return [subprocess.Popen(launch, env=os.environ | as_trainer_sets(nodes, rank, port)) for rank in range(nodes)]


def command(*arguments, cwd=None):
    return subprocess.run([*EMBRYOFLOW, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=900)


def as_in_a_terminal():
    """For `preexec_fn`. A shell's background jobs, and all that they start, ignore Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def create_run(recipe, site=None, overrides=(), done=None):
    """A run that has not ended. `done` names the step that it has got to."""
    site = site or Site()
    store = site.open_store()
    run = Run.create(store, plan_of(load_recipe(Path(recipe), overrides), site.resources, store))
    for node in upstream(run.plan.nodes, [done]):
        execute(run, node)
    return run


class InProcess(Runner):
    """Runs every step in this process, so that torch is imported once."""

    def execute(self, run, site, console):
        for node in run.pending():
            execute(run, node)
        return ""


def run_in_process(recipe, site=None, overrides=(), until=None):
    """`embryoflow run` without the checks that come first, so that each step must refuse bad input by itself."""
    with patch.object(Site, "runner", InProcess()), patch.object(api, "check_plan"):
        return api.run(recipe, site, overrides, until, quiet=True)


def step_in(folder, name, settings, inputs=None):
    """A step to call a component's `run` with, as the pipeline would."""
    (scratch := folder / "scratch" / name).mkdir(parents=True, exist_ok=True)
    return Step(name, settings, inputs or {}, Store(str(folder)), name, f"{name}-checkpoints", scratch)


def output(step, name):
    files = {path: (f"{step.folder}/{path}", file) for path, file in sorted(step.files.items())}
    return Artifact(step.store, {path: entry for path, entry in files.items() if path.startswith(name)})


def worked(run):
    return {node.name for node in run.plan.nodes if (status := run.status(node.name)) and status.status == "done"}


def table(run, step, output):
    return run.artifact((step,), output).table()


def small_study(folder):
    settings, rows = (
        ToySettings(patients=30, embryos=3, arrests=0, noise=0.35, receptive=1, size=96, planes=(-15, 0, 15)),
        [],
    )
    for _, embryo, row in clinic.cohort(settings):
        rows.append(row)
        for name, data in film(settings, "north", embryo).items():
            write(folder / name, data)
    pd.DataFrame(rows).to_csv(folder / "sheet.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    return folder


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def drawn(seed=0, side=200, radius=0.27, **scene):
    """A picture of an embryo, and its true box."""
    random = np.random.default_rng(seed)
    specimen = Specimen(Anatomy(cells=4), radius * side, random) if radius else None
    picture, tissue = photograph(specimen, Scene(**scene), side, random)
    rows, columns = np.nonzero(tissue)
    return picture, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if radius else None


def drawn_jpeg(seed=0, **options):
    return imaging.jpeg(drawn(seed, **options)[0])


def box_iou(first, second):
    first, second = np.atleast_2d(first).astype(float), np.atleast_2d(second).astype(float)
    both = (np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])).clip(0).prod(axis=1)
    areas = [(box[:, 2:] - box[:, :2]).prod(axis=1) for box in (first, second)]
    return np.nan_to_num(both / (sum(areas) - both))


def blastocyst(seed, side=128):
    """A quick drawing, with cells of its own."""
    random, middle = np.random.default_rng(seed), (side // 2, side // 2)
    picture, radius = np.full((side, side), 150, np.uint8), round(0.35 * side)
    for share, grey, thickness in ((1, 185, -1), (1, 95, 2), (0.84, 125, -1)):
        cv2.circle(picture, middle, round(share * radius), grey, thickness)
    for place in random.uniform(0, 0.68, 40) * radius * np.exp(2j * np.pi * random.random(40)) + complex(*middle):
        cv2.circle(picture, (round(place.real), round(place.imag)), radius // 7, int(random.integers(50, 200)), 2)
    return (cv2.GaussianBlur(picture, (3, 3), 0) + random.normal(0, 3, picture.shape)).clip(0, 255).astype(np.uint8)


def copy_of(grey, random):
    """The JPEG of a picture that has been resized, brightened, flipped and turned, each at random."""
    height, width = (round(side * scale) for scale in [random.choice([0.5, 0.75, 1, 1.5])] for side in grey.shape)
    method = random.choice([cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC])
    grey = cv2.resize(grey, (width, height), interpolation=method) * random.uniform(0.8, 1.25) + random.uniform(-15, 15)
    grey = np.rot90(grey[:: random.choice([1, -1])], random.integers(4)).clip(0, 255).astype(np.uint8, order="C")
    return imaging.jpeg(grey, int(random.integers(60, 96)))


def write_stills(folder, names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        write(folder / f"{name}.png", imaging.png(blastocyst(seed)))
    return folder


def write_sheet(path, header, rows):
    pd.DataFrame(rows, columns=header.split(",")).to_csv(path, index=False)
    return path


TINY = """
[split]
folds = 2
[crop]
size = 32
[models.m]
backbone = "test_resnet"
pretrained = false
size = 32
blocks = 0
[finetune]
epochs = 2
[evaluate]
resamples = 100
[tasks.t]
kind = "regression"
column = "y"
"""


def write_recipe(folder, *sources, rest="[split]\nfolds = 2\n"):
    """Each source is its keys as TOML. They are named a, b..., and their images are in folders of those names."""
    tables = [
        f'[[sources]]\nname = "{name}"\nimages = "{name}"\n{keys}\n' for name, keys in zip("abc", sources, strict=False)
    ]
    return write(folder / "study.toml", "".join(tables) + rest)


def run_in(folder, *sources, rest="[split]\nfolds = 2\n", **options):
    return run_in_process(write_recipe(folder, *sources, rest=rest), Site(store=str(folder / ".embryoflow")), **options)
