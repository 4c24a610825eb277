"""Do the rounds beat the labels alone? Five toy studies like Erlich et al.'s, with all their labels and with 60.

Each AUROC is against the test embryos' outcomes drawn 40 times over, so that the luck of one draw does not decide.
"""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer
from common import mean_and_interval, workspace
from films import Study
from sklearn.metrics import roc_auc_score

from embryoflow.components.toy.spec import ToySettings
from embryoflow.shared.tasks.outcomes import KIDN, KIDP, NEGATIVES

PATIENTS, DRAWS, SCARCE = 190, 40, 60
CONTRASTS = {KIDN: [KIDN], **NEGATIVES}
LABELS_ALONE = ["ridge", "A", "B"]


def aurocs(scores: pd.DataFrame, redrawn: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (model, hours), own in scores.groupby(["model", "hours"], sort=False):
        for contrast, negatives in CONTRASTS.items():
            both = redrawn[redrawn["group"].isin([KIDP, *negatives])].merge(own, on="embryo")
            rows.append((model, hours, contrast, roc_auc_score(both["group"] == KIDP, both["score"])))
    return pd.DataFrame(rows, columns=["model", "hours", "contrast", "auroc"])


def measure(study: Study, settings: list[str]) -> pd.DataFrame:
    redrawn, found = pd.concat(study.redrawn(DRAWS))[["embryo", "group"]], []
    for labels, count in (("all labels", None), (f"{SCARCE} labels", SCARCE)):
        scores, exported = study.run(study.with_labels(count), settings)
        table = aurocs(scores, redrawn)
        table = pd.concat([table, table[table["model"] == exported].assign(model="exported")])
        found.append(table.assign(labels=labels, seed=study.toy.seed))
        print(f"Seed {study.toy.seed}, {len(study.sheet):,} embryos, {labels}: {exported} is exported", flush=True)
    return pd.concat(found)


def summarise(labels: str, found: pd.DataFrame) -> None:
    headline = found.query("hours == 114 and contrast == @KIDN")
    by_seed = headline.pivot(index="seed", columns="model", values="auroc")[headline["model"].unique()]
    print(f"\nKIDp v KIDn at 114 h, {labels}\n{by_seed.round(3).to_string()}")
    print(by_seed.agg(mean_and_interval).to_string())
    print(f"Exported minus ridge, at worst: {(by_seed['exported'] - by_seed['ridge']).min():.3f}")
    print(f"F minus B, at worst: {(by_seed['F'] - by_seed['B']).min():.3f}")
    best = by_seed[LABELS_ALONE].mean().idxmax()
    for name, alone in ((best, by_seed[best]), ("each seed's best", by_seed[LABELS_ALONE].max(axis=1))):
        print(f"F minus {name} of the labels alone: {mean_and_interval(by_seed['F'] - alone)}")
    print(found.pivot_table("auroc", ["hours", "model"], "contrast", sort=False).sort_index().round(3).to_string())


def main(
    settings: Annotated[list[str] | None, typer.Argument(help="Keys of [rounds], such as guide=false")] = None,
    seeds: int = 5,
    first_seed: int = 0,
    minutes: int = 20,
    keep: Annotated[Path | None, typer.Option(help="A folder that keeps the films and their vectors")] = None,
) -> None:
    found = []
    for seed in range(first_seed, first_seed + seeds):
        with workspace() as scratch:
            (folder := (keep or scratch) / f"{seed}-{minutes}").mkdir(parents=True, exist_ok=True)
            found.append(measure(Study(folder, ToySettings(patients=PATIENTS, seed=seed), minutes), settings or []))
    for labels, table in pd.concat(found).groupby("labels", sort=False):
        summarise(str(labels), table)


if __name__ == "__main__":
    typer.run(main)
