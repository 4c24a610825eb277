"""Accuracy on real embryos. DATA is the folder of docs/real-data.md.

`boxes`: the shipped segmenter against the outlined frames, and changed copies of them.
`copies`: SFU from `init` to `score`, as it is and with three altered copies of each photo under unrelated names.
`grades`: SFU's expansion and TE over five split seeds, beside the median and a ridge probe on frozen DINOv2.
`outlines`: Dice of ICM and TE on one split. `stages`: Nantes, with its seven embryos in a given split.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from common import mean_and_interval, metrics_of, run_recipe, workspace
from copies import added_share
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from embryoflow.components.evaluate.report.wording import with_interval
from embryoflow.pipelines import api
from embryoflow.pipelines.config.recipe import RECIPES
from embryoflow.pipelines.engine.runs import Run
from embryoflow.shared import imaging
from embryoflow.shared.data.names import match
from embryoflow.shared.data.sheets import read_sheet
from embryoflow.shared.storage.store import Store
from embryoflow.shared.training.features import StoredFeatures
from tests.components.crop.test_crop import CHANGES, real_boxes
from tests.support import copy_of, write

app = typer.Typer()
WORK = Path(".embryoflow/real").resolve()  # kept, so that another seed or setting reuses the crops and features
RESNET = "resnet18={backbone='resnet18.a1_in1k'}"
CANDIDATES = {
    "resnet18": "backbone='resnet18.a1_in1k'",
    "dinov2": "backbone='facebook/dinov2-small', size=224",
    "mae": "backbone='facebook/vit-mae-base'",
}
# A small scale makes log-cosh nearly the absolute error.
TASKS = {
    "expansion": "{kind='regression', column='Expansion', scale=0.15}",
    "te": "{kind='regression', column='TE', values={A=1, B=2, C=3}, scale=0.15}",
}


def real_run(data: Path, *overrides: str) -> Run:
    WORK.mkdir(parents=True, exist_ok=True)
    for folder in data.resolve().glob("*/"):
        if not (WORK / folder.name).exists():
            (WORK / folder.name).symlink_to(folder)
    return run_recipe(Path(shutil.copy(RECIPES / "real.toml", WORK)), WORK / "store", ["pretrain={}", *overrides])


def ridge_mae(run: Run, task: str) -> float:
    """By the pipeline's own protocol: one model a fold, the penalty chosen on validation, the mean test MAE."""
    samples = run.artifact(("select",), f"samples-{task}").table()
    frames, target = np.stack(samples["frames"])[:, 0], samples["target"].to_numpy()
    features = StoredFeatures(run.artifact(("embed-dinov2-stills-pooled",), "features"), WORK).hold(frames)(frames)
    features, errors = features.cpu().numpy(), []
    for alpha in np.logspace(0, 4, 9):
        for fold in (f"fold{number}" for number in range(4)):
            training = ~samples["part"].isin([fold, "test"])
            probe = make_pipeline(StandardScaler(), Ridge(alpha)).fit(features[training], target[training])
            error = np.abs(probe.predict(features) - target)
            errors.append((alpha, error[samples["part"] == fold].mean(), error[samples["part"] == "test"].mean()))
    means = pd.DataFrame(errors, columns=["alpha", "validation", "test"]).groupby("alpha").mean()
    return means["test"][means["validation"].idxmin()]


@app.command()
def boxes(data: Path) -> None:
    for change in CHANGES:
        with workspace() as folder:
            ious, empty = real_boxes(data, folder, change)
        print(f"{change:12} IoU of 0.8 or more: {(ious >= 0.8).mean():.0%}; median {np.median(ious):.3f}; {empty}")


@app.command()
def grades(data: Path, seeds: int = 5) -> None:
    turned = [f"{name}_turns={{{start}, turns=true}}" for name, start in CANDIDATES.items()]
    models = f"models={{{RESNET}, dinov2={{{CANDIDATES['dinov2']}}}, {', '.join(turned)}}}"
    tasks = "tasks={" + ", ".join(f"{name}={task}" for name, task in TASKS.items()) + "}"
    rows = []
    for seed in range(seeds):
        run = real_run(data, models, tasks, f"split.seed={seed}", "finetune.rate=[1e-3, 3e-3]")
        maes = metrics_of(run).query("metric == 'mae' and subgroup == 'all'").set_index(["task", "cohort", "model"])
        for task in TASKS:
            test, validation = (maes["value"][task][cohort] for cohort in ("test", "validation"))
            chosen, ridge = validation.drop("the median").idxmin(), ridge_mae(run, task)
            row = {"task": task, **test, "chosen on validation": test[chosen], "its validation MAE": validation[chosen]}
            rows.append(row | {"ridge on dinov2": ridge, "chosen minus ridge": test[chosen] - ridge})
            rows[-1]["resnet18 over the median"] = test["resnet18"] / test["the median"]
    print(pd.DataFrame(rows).groupby("task").agg(mean_and_interval).T.to_string())


@app.command()
def outlines(data: Path, epochs: int = 20) -> None:
    masks = [
        f"sources.0.masks.{name}={{path='sfu/polygons/{{embryo}}.json', label='{name}*'}}" for name in ("ICM", "TE")
    ]
    task = f"tasks={{outlines={{kind='components', masks=['ICM', 'TE'], epochs={epochs}, decay='cosine', rate=2e-3}}}}"
    run = real_run(data, *masks, task, f"models={{{RESNET}}}")
    print(metrics_of(run).query("subgroup != 'all'")[["subgroup", "value", "low", "high", "n"]].to_string())


def sfu_with_copies(data: Path, folder: Path, copies: int, seed: int) -> pd.Series:
    """Writes images/ and sheet.csv, and returns the original of each embryo."""
    sheet = read_sheet(Store("/"), str(data.resolve() / "sfu/MasterlistAug30-2017.xlsx"), "File Name").table()
    paths, random = {path.stem: path for path in sorted(data.glob("sfu/images/*"))}, np.random.default_rng(seed)
    sheet = sheet.assign(original=match(sheet["File Name"], pd.Index(list(paths)))).dropna(subset="original")
    shutil.copytree(data / "sfu/images", folder / "images")
    tables = [sheet.assign(**{"File Name": sheet["original"]})]
    for _ in range(copies):
        tables.append(sheet.assign(**{"File Name": [f"{random.integers(10**11, 10**12)}" for _ in range(len(sheet))]}))
        for name, original in tables[-1][["File Name", "original"]].to_numpy():
            write(folder / f"images/{name}.jpg", copy_of(imaging.decode(paths[original].read_bytes()), random))
    table = pd.concat(tables)
    table.drop(columns="original").to_csv(folder / "sheet.csv", index=False)
    return table.set_index("File Name")["original"]


@app.command()
def copies(data: Path, seed: int = 0) -> None:
    for count in (0, 3):
        with workspace() as folder:
            original, site = sfu_with_copies(data, folder, count, seed), api.Site(store=str(folder / ".embryoflow"))
            api.init(folder / "images", recipe := folder / "study.toml", folder / "sheet.csv")
            task = ["tasks={implantation={kind='binary', column='Outcome', positive=1, negative=0, ignore=2}}"]
            api.check(recipe, site, task).problems.raise_any()
            run = api.run(recipe, site, task, quiet=True)
            results = api.export(run, folder / "results").parent
            scored = (api.score(results / "models/implantation/resnet", folder / "images")["status"] == "ok").sum()
            auroc = metrics_of(run).query("cohort == 'test' and model == 'resnet' and metric == 'auroc'").iloc[0]
            print(f"{count} copies: AUROC {with_interval(auroc)}; {scored} scored")
            if count:
                group = pd.read_csv(results / "split.csv", dtype="str").set_index("embryo")["group"]
                made = original[original != original.index]
                together = (group[made.index].to_numpy() == group[made].to_numpy()).sum()
                print(f"{together} of {len(made)} copies are with their original, in {group.nunique()} groups")
                print(added_share(recipe))


@app.command()
def stages(data: Path) -> None:
    embryos = sorted(folder.name for folder in (data / "nantes/embryo_dataset").iterdir())
    WORK.mkdir(parents=True, exist_ok=True)
    parts = ["fold0", "fold1", "test", "fold1", "fold0", "test", "fold1"]
    pd.DataFrame({"embryo": embryos, "part": parts}).to_csv(WORK / "split.csv", index=False)
    names = [group.split() for group in ("tPB2 tPNa tPNf", "t2 t3", "t4 t5 t6 t7", "t8 t9+", "tM", "tSB tB tEB tHB")]
    run = real_run(
        data,
        "sources=[{name='nantes', images='nantes', layout='nantes'}]",
        "split={folds=2, file='split.csv'}",
        f"tasks={{stage={{kind='stage', per_stage=8, stages={names}}}}}",
        f"models={{{RESNET}}}",
    )
    print(metrics_of(run).query("cohort == 'test'")[["model", "metric", "value", "n"]].to_string())


if __name__ == "__main__":
    app()
