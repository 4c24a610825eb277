"""Do the later rounds beat the first? Five synthetic studies with scarce, noisy implantation labels."""

from pathlib import Path

import pandas as pd
import typer
from common import mean_and_interval, metrics_of, run_recipe, workspace
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from embryoflow.components.toy.clinic import cohort
from embryoflow.components.toy.spec import ToySettings
from embryoflow.pipelines.api import SMOKE
from embryoflow.pipelines.engine.runs import Run
from embryoflow.shared.training.features import StoredFeatures

# About 15% of embryos are transferred, as in the paper, and three transfers in ten fail whatever the embryo.
TOY = ["toy.patients=700", "toy.transfers=0.3", "toy.receptive=0.7", "toy.size=128", "split.test=0.4"]
STUDY = ["tasks={}", "pretrain.mae.epochs=2", "rounds.implantation.epochs=30", "evaluate.resamples=100"]


def diagnose(run: Run) -> None:
    """What the teachers know of the hidden viability, beside what the vectors could tell with every label."""
    viability = pd.Series({it.name: it.viability for _, it, _ in cohort(ToySettings(**run.plan.recipe["toy"]))})
    teachers = {
        letter: run.artifact((f"smooth-implantation-mae-{letter}",), "teacher").table().set_index("embryo")["score"]
        for letter in "BDF"
    }
    boxes = run.artifact(("crop",), "boxes").table().query("status == 'ok'")
    frames = boxes["frame"].to_numpy()
    vectors = StoredFeatures(run.artifact(("embed-mae-all30to120h-pooled",), "features"), Path()).hold(frames)(frames)
    last = pd.DataFrame(vectors.cpu().numpy(), boxes["embryo"])[boxes["hours"].to_numpy() == 112]
    probe = cross_val_predict(make_pipeline(StandardScaler(), RidgeCV()), last, viability[last.index])
    known = pd.DataFrame(teachers | {"ridge on every label": pd.Series(probe, last.index), "viability": viability})
    print(known.dropna().corr("spearman")[["viability", "B"]].round(2).to_string(), flush=True)


def main(seeds: int = 5) -> None:
    found, pairs = [], {}
    for seed in range(seeds):
        with workspace() as folder:
            run = run_recipe(SMOKE, folder, [*TOY, *STUDY, f"toy.seed={seed}"])
            found.append(metrics_of(run).query("cohort == 'test' and metric == 'auroc'").assign(seed=seed))
            if seed == 0:
                diagnose(run)
                at_random = run_recipe(
                    SMOKE, folder, [*TOY, *STUDY, "rounds.implantation.batches=random"], "rank-implantation-mae-C"
                )
                for name, chain in (("by age", run), ("at random", at_random)):
                    counts = chain.finished()["rank-implantation-mae-C"].counts
                    pairs[name] = counts["pairs"] / counts["batches"]
    table = pd.concat(found).query("subgroup in ['all', 'KIDp v aneuploid', 'KIDp v discarded']")
    values = table.pivot(index=["subgroup", "seed"], columns="model", values="value")
    values["F minus A"] = values["mae F"] - values["mae A"]
    values["F minus B"] = values["mae F"] - values["mae B"]
    print(values.groupby("subgroup").agg(mean_and_interval).T.to_string())
    print("Valid pairs in a batch of 24: " + ", ".join(f"{count:.1f} drawn {name}" for name, count in pairs.items()))
    print(f"ratio={pairs['by age'] / pairs['at random']:.2f}")


if __name__ == "__main__":
    typer.run(main)
