"""Simulated predictions of a yes or a no, from a population whose true figures are known."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats.evaluation import evaluate_task

PATIENTS = 40_000


def population(prevalence, embryos=1, mixed=False, seed=0):
    """Returns a row for each embryo, with a column for each model. A patient's embryos share part of their luck.

    `good` has an AUROC of 0.7, and `sharp` of 0.9. If `mixed`, the clinic, the day and the weight change the odds,
    and the models of those names know nothing else. Otherwise those columns are absent.
    """
    random, patient = np.random.default_rng(seed), np.arange(PATIENTS).repeat(embryos)

    def luck():
        return 0.6 * random.normal(size=PATIENTS)[patient] + 0.8 * random.normal(size=len(patient))

    clinic, day = random.integers(3, size=PATIENTS)[patient], random.choice([3, 5], PATIENTS)[patient]
    weight = random.normal(size=PATIENTS)[patient]
    effects = {"clinic": 0.6 * (clinic - 1), "day": 0.5 * (day - 4), "weight": 0.5 * weight} if mixed else {}
    chance = sum(effects.values()) + luck()
    target = (chance > np.quantile(chance, 1 - prevalence)).astype(float)
    table = pd.DataFrame({"patient": patient, "cycle": patient, "target": target})
    for model, auroc in {"good": 0.7, "sharp": 0.9}.items():
        gap = np.sqrt(2) * ndtri(auroc)
        table[model] = expit(logit(prevalence) + gap * (gap * (target - 0.5) + luck()))
    for model in ("useless", *"abcde"):
        table[model] = expit(logit(prevalence) + 0.5 * luck())
    if mixed:
        table["cohort"], table["subgroup day"], table["subgroup weight"] = clinic, day, weight.round(2)
        effects["all three"] = sum(effects.values())
    for model, effect in effects.items():
        table[model] = expit(logit(prevalence) + effect + 0.05 * luck())
    return table


def study(everyone, models, patients, seed, validation=True):
    """Draws test patients, and perhaps three times as many for validation. Returns the models' predictions."""
    random, embryos = np.random.default_rng(seed), len(everyone) // PATIENTS
    drawn = random.choice(PATIENTS, (4 if validation else 1) * patients, replace=False)
    rows = everyone.iloc[(embryos * drawn[:, None] + np.arange(embryos)).ravel()]
    known = rows.filter(regex="^(patient|cycle|target|cohort|subgroup)").assign(embryo=rows.index, fold=0)
    known["part"] = np.where(np.arange(len(rows)) < embryos * patients, "test", "validation")
    return pd.concat([known.assign(model=model, prediction=rows[model]) for model in models], ignore_index=True)


def evaluated(predictions, resamples=300):
    return evaluate_task("t", ReportedTask(kind="binary"), predictions, resamples)
