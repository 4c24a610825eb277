"""The evaluation's speed beside a loop over scikit-learn, and how often it names a winner where there is none."""

import numpy as np
import pandas as pd
import typer
from common import seconds, workspace
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats.evaluation import evaluate_task
from embryoflow.pipelines import api
from embryoflow.shared.data.tables import PREDICTIONS

SKILL = 0.87  # every fold model's true AUROC is Phi(SKILL / sqrt(2)), or 0.73
PEER_RESAMPLES = 40


def equally_good(models: int, embryos: int, fold_noise: float, seed: int) -> pd.DataFrame:
    """Four embryos a patient, who share part of their luck. `fold_noise` is the share of variance that folds add."""
    random, patient = np.random.default_rng(seed), np.arange(embryos) // 4
    target = (random.normal(size=embryos) + 0.7 * random.normal(size=embryos)[patient] > 0).astype(float)
    tables = []
    for model in range(models):
        own = 0.5 * random.normal(size=embryos)[patient] + np.sqrt(0.75 - fold_noise) * random.normal(size=embryos)
        for fold in range(4):
            prediction = SKILL * target + own + np.sqrt(fold_noise) * random.normal(size=embryos)
            columns = {
                "patient": patient,
                "embryo": np.arange(embryos),
                "target": target,
                "prediction": prediction,
            }
            tables.append(pd.DataFrame({"task": "t", "model": f"m{model}", "fold": fold, "part": "test"} | columns))
    return pd.concat(tables, ignore_index=True).reindex(columns=PREDICTIONS.names)


def plain_bootstrap(table: pd.DataFrame, resamples: int) -> None:
    averages = table.groupby(["model", "embryo"])[["target", "prediction"]].mean()
    models = [rows.to_numpy().T for _, rows in averages.groupby("model")]
    by_patient, random = np.arange(models[0].shape[1]).reshape(-1, 4), np.random.default_rng(0)
    for _ in range(resamples):
        rows = by_patient[random.integers(len(by_patient), size=len(by_patient))].ravel()
        for model in models:
            roc_auc_score(*model[:, rows])
            average_precision_score(*model[:, rows])


def simulate(studies: int, fold_noise: float) -> str:
    outcomes, truth = [], stats.norm.cdf(SKILL / np.sqrt(2 * (1 - 0.75 * fold_noise)))  # of four folds' average
    for seed in range(studies):
        result = evaluate_task("t", ReportedTask(kind="binary"), equally_good(3, 400, fold_noise, seed), 500)
        pairs, models = (
            result.pairs("test").query("model_b != 'chance'"),
            result.overall("test").drop("chance"),
        )
        covered = ((models["low"] <= truth) & (truth <= models["high"])).mean()
        outcomes.append(((pairs["p_bootstrap"] < 0.05).any(), (pairs["p_tukey"] < 0.05).any(), covered))
    return "the bootstrap names a winner in {:.1%}, Tukey in {:.1%}; intervals cover {:.1%}".format(
        *np.mean(outcomes, axis=0)
    )


def main(studies: int = 400) -> None:
    for fold_noise in (0.1, 0.4) if studies else ():
        print(
            f"{studies} studies of 3 equal models, fold noise {fold_noise}: {simulate(studies, fold_noise)}",
            flush=True,
        )
    table = equally_good(10, 5000, 0.1, seed=0)
    with workspace() as folder:
        table.to_parquet(folder / "predictions.parquet")
        ours = seconds(lambda: api.compare(folder / "predictions.parquet", folder))
    peer = seconds(lambda: plain_bootstrap(table, PEER_RESAMPLES)) * 2000 / PEER_RESAMPLES
    print(f"10 models x 4 folds x 5,000 embryos, 2,000 resamples: {ours:.1f} s, with the report")
    print(f"scikit-learn, AUROC and AUPRC alone: {peer:.0f} s, scaled up from {PEER_RESAMPLES} resamples")
    print(f"ratio={peer / ours:.1f}")


if __name__ == "__main__":
    typer.run(main)
