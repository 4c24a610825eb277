"""Accuracy on real embryos. DATA is the folder of docs/real-data.md.

`boxes`: the shipped segmenter against the outlined frames, and changed copies of them.
`copies`: SFU from `init` to `score`, as it is and with three altered copies of each photo under unrelated names.
`outlines`: Dice of ICM and TE on one split. `stages`: Nantes, with its seven embryos in a given split.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from common import metrics_of, run_recipe, workspace
from copies import added_share

from embryoflow.components.evaluate.report.wording import with_interval
from embryoflow.pipelines import api
from embryoflow.pipelines.config.recipe import RECIPES
from embryoflow.pipelines.engine.runs import Run
from embryoflow.shared import imaging
from embryoflow.shared.data.names import match
from embryoflow.shared.data.sheets import read_sheet
from embryoflow.shared.storage.store import Store
from tests.components.crop.test_crop import CHANGES, real_boxes
from tests.support import copy_of, write

app = typer.Typer()
WORK = Path(".embryoflow/real").resolve()  # kept, so that another seed or setting reuses the crops and features
RESNET = "resnet18={backbone='resnet18.a1_in1k'}"


def real_run(data: Path, *overrides: str) -> Run:
    WORK.mkdir(parents=True, exist_ok=True)
    for folder in data.resolve().glob("*/"):
        if not (WORK / folder.name).exists():
            (WORK / folder.name).symlink_to(folder)
    return run_recipe(Path(shutil.copy(RECIPES / "real.toml", WORK)), WORK / "store", ["pretrain={}", *overrides])


@app.command()
def boxes(data: Path) -> None:
    for change in CHANGES:
        with workspace() as folder:
            ious, empty = real_boxes(data, folder, change)
        print(f"{change:12} IoU of 0.8 or more: {(ious >= 0.8).mean():.0%}; median {np.median(ious):.3f}; {empty}")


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
            task.append(f"models={{{RESNET}}}")
            api.check(recipe, site, task).problems.raise_any()
            run = api.run(recipe, site, task, quiet=True)
            results = api.export(run, folder / "results").parent
            scored = (api.score(results / "models/implantation/resnet18", folder / "images")["status"] == "ok").sum()
            auroc = metrics_of(run).query("cohort == 'test' and model == 'resnet18' and metric == 'auroc'").iloc[0]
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
