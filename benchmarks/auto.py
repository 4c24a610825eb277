"""The default model. DATA is the folder of docs/real-data.md.

`grades`: SFU by the recipe that `init` writes, over five split seeds, beside a trained last block and a ridge probe.
`cost`: that study's CPU time, and that of an earlier checkout with its own `init`. Linux only.
`further`: what a further task adds, as a twentieth of what twenty do, since one is lost in the noise.
`age`: image and age together, in simulation. `scale`: the heads on simulated vectors of 100,000 embryos.
"""

import ctypes
import os
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from common import mean_and_interval, run_recipe, seconds, workspace
from sklearn.linear_model import Ridge
from sklearn.metrics import cohen_kappa_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from embryoflow.pipelines import api
from embryoflow.shared.patients.parts import scored_by, trains
from tests import simulation

app = typer.Typer()
WORK = Path(".embryoflow/grades").resolve()  # kept, so that another seed or setting reuses the crops and features
HERE = Path(__file__).parents[1]
SHEET = "sfu/MasterlistAug30-2017.xlsx"
PLACES = {
    "expansion": ("Expansion", "{2=0, 3=1, 4=2}"),
    "icm": ("ICM", "{A=0, B=1, C=2}"),
    "te": ("TE", "{A=0, B=1, C=2}"),
}
FURTHER = "{kind='binary', column='Outcome', positive=1, negative=0, ignore=2}"
PR_SET_CHILD_SUBREAPER = 36


def ridge_predictions(samples: pd.DataFrame, vectors: np.ndarray) -> pd.DataFrame:
    """By the pipeline's own protocol: one model a fold, and the penalty that is best on validation."""

    def with_penalty(alpha: float) -> pd.DataFrame:
        rows = []
        for fold in range(4):
            training, unseen = trains(fold, samples["part"]), scored_by(fold, samples)
            probe = make_pipeline(StandardScaler(), Ridge(alpha)).fit(vectors[training], samples["target"][training])
            rows.append(unseen.assign(prediction=probe.predict(vectors[unseen.index])))
        return pd.concat(rows)

    def error(rows: pd.DataFrame) -> float:
        return rows.query("part == 'validation'").eval("(prediction - target) ** 2").mean()

    return min(map(with_penalty, np.logspace(0, 4, 9)), key=error)


def graded(rows: pd.DataFrame) -> pd.Series:
    """Rounds to the nearest grade, and returns the means over the fold models."""
    rows = rows.query("part == 'test'").assign(grade=lambda it: it["prediction"].round().clip(0, 2))
    folds = [(own["target"], own["grade"]) for _, own in rows.groupby("fold")]
    kappa = np.mean([cohen_kappa_score(*pair, labels=[0, 1, 2], weights="quadratic") for pair in folds])
    return pd.Series({"kappa": kappa, "MAE": (rows["grade"] - rows["target"]).abs().mean()})


@app.command()
def grades(data: Path, seeds: int = 5) -> None:
    (recipe := WORK / "study.toml").unlink(missing_ok=True)
    api.init(data / "sfu/images", recipe, data / SHEET)
    overrides = ["models.block={backbone='resnet18.a1_in1k'}", *(f"tasks.{it}.models='auto'" for it in PLACES)]
    overrides += [
        f"tasks.{name}_number={{kind='regression', column='{column}', values={values}, models='block'}}"
        for name, (column, values) in PLACES.items()
    ]
    vectors, found = api.embed("facebook/dinov2-small", data / "sfu/images").set_index("embryo")["vector"], {}
    for seed in range(seeds):
        run = run_recipe(recipe, WORK / "store", [*overrides, f"split.seed={seed}"])
        predictions = run.artifact(("evaluate",), "predictions").table()
        for task in PLACES:
            samples = run.artifact(("select",), f"samples-{task}").table()
            median = samples["target"][samples["part"] != "test"].quantile(0.5, "lower")
            models = {
                "auto": predictions[predictions["task"] == task],
                "last block": predictions[predictions["task"] == f"{task}_number"],
                "dinov2 ridge": ridge_predictions(samples, np.stack(vectors[samples["embryo"]].tolist())),
                "the median": samples.assign(fold=0, prediction=median),
            }
            found |= {(task, model, seed): graded(rows) for model, rows in models.items()}
            found[task, "auto minus the median", seed] = found[task, "auto", seed] - found[task, "the median", seed]
    print(pd.DataFrame(found).T.groupby(level=[0, 1], sort=False).agg(mean_and_interval).to_string())


def cpu_seconds(arguments: list[str], folder: Path, environment: dict[str, str]) -> float:
    """Runs a command of embryoflow's, and counts every process that it starts, orphans too."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before, command = os.times(), [sys.executable, "-m", "embryoflow.pipelines", *arguments]
    subprocess.run(command, cwd=folder, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return sum(os.times()[2:4]) - sum(before[2:4])


def study_cost(data: Path, checkout: Path, *overrides: str) -> float:
    with workspace() as folder:
        (folder / "code").mkdir()
        (folder / "code/embryoflow").symlink_to(checkout.resolve())
        environment = {"PYTHONPATH": str(folder / "code")}
        cpu_seconds(["init", str(data / "sfu/images"), "--sheet", str(data / SHEET)], folder, environment)
        return cpu_seconds(["run", "study.toml", "-o", "results", *overrides], folder, environment)


@app.command()
def cost(data: Path, earlier: Path) -> None:
    ours, before = [study_cost(data.resolve(), HERE) for _ in range(3)], study_cost(data.resolve(), earlier)
    print(f"CPU seconds: {np.round(ours, 1).tolist()}; the earlier checkout {before:.1f}")
    print(f"ratio={before / np.median(ours):.2f}")


@app.command()
def further(data: Path) -> None:
    tasks = [f"--set=tasks.further{number}={FURTHER}" for number in range(20)]
    added = [(study_cost(data.resolve(), HERE, *tasks) - study_cost(data.resolve(), HERE)) / 20 for _ in range(2)]
    print(f"CPU seconds a task: {np.round(added, 1).tolist()}")


@app.command()
def age(seeds: int = 8) -> None:
    for model in simulation.MODELS:
        for training in (200, 600, 3500):
            with workspace() as folder:
                table = pd.DataFrame(
                    simulation.with_and_without_age(folder / str(seed), model, training, seed) for seed in range(seeds)
                )
            worst = (table["image + age"] - table["regression"]).min()
            print(f"{model}, {training}: {table.mean().round(3).to_dict()}; the worst difference {worst:.3f}")


@app.command()
def scale(width: int = 4096) -> None:
    for embryos in (10_000, 100_000):
        samples, vectors = simulation.cohort(embryos * 3 // 4, embryos // 4, 0, width)
        with workspace() as folder:
            took = seconds(lambda: simulation.trained(folder, "auto", samples, vectors, age=True))  # noqa: B023
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{embryos:,} embryos: {took:.0f} s; {peak:.1f} GB at most, with the simulation's own")


if __name__ == "__main__":
    app()
