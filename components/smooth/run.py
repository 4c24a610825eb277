"""Reads `scores`, `outcomes` and perhaps `guide`. Writes `integrated`, `smoothing`, `teacher`, `theta`, and for this
round and the one before it `predictions` and `curves`. Covariates enter those two, by the `adjustment`, but never a
teacher."""

import numpy as np
import pandas as pd

from embryoflow.components.smooth.adjustment import Adjustment
from embryoflow.components.smooth.spec import SmoothSettings
from embryoflow.components.smooth.teacher import guided, thetas
from embryoflow.shared.data import tables
from embryoflow.shared.evaluation.choice import choose, pooled_over_folds
from embryoflow.shared.linear.smoothing import ALPHAS, CHAIN, latest, moving_average
from embryoflow.shared.patients.parts import VALIDATION, may_learn_from, scored_by
from embryoflow.shared.step import Step

CURVE_EVERY = 6  # hours, so that 72 and 114 are among them


def best_alpha(scores: pd.DataFrame, compared: pd.DataFrame, hour: float) -> float:
    known = compared[compared["part"] == VALIDATION].dropna(subset="target")
    films = scores.merge(known[[*CHAIN, "target"]])
    final = {alpha: latest(moving_average(films, alpha), hour).set_index([*CHAIN, "target"]) for alpha in ALPHAS}
    return choose(*pooled_over_folds(pd.DataFrame({alpha: rows["score"] for alpha, rows in final.items()})))


def run(step: Step[SmoothSettings]) -> None:
    settings, outcomes = step.settings, step.inputs["outcomes"].table()
    scores = step.inputs["scores"].table().sort_values("hours", kind="stable")
    compared = outcomes[outcomes["group"].notna() & (outcomes["filmed"] >= settings.test_hours)]
    compared = pd.concat(scored_by(fold, compared) for fold in sorted(scores["fold"].unique()))
    alpha = best_alpha(scores, compared, settings.test_hours) if settings.alpha is None else settings.alpha
    step.write("smoothing.json", settings.model_copy(update={"alpha": alpha}).model_dump_json())
    integrated = moving_average(scores, alpha)
    teacher = latest(integrated, np.inf).merge(outcomes[may_learn_from(outcomes["part"])])
    if "guide" in step.inputs:
        teacher = guided(teacher, step.inputs["guide"].table())
    step.write_table("integrated", integrated, tables.FRAME_SCORES)
    step.write_table("teacher", teacher, tables.TEACHER)
    step.write_table("theta", thetas(teacher), tables.THETA)

    grid = np.arange(0, settings.hours[1] + 1, CURVE_EVERY)
    hours = sorted({*grid[grid >= settings.hours[0]].tolist(), settings.test_hours})
    by_model = {settings.frame_model: scores, settings.model_name: integrated}
    by_model = {model: table[table["embryo"].isin(compared["embryo"])] for model, table in by_model.items() if model}
    curves = pd.concat(
        latest(table, hour).assign(hours=hour).merge(compared).assign(model=model)
        for model, table in by_model.items()
        for hour in hours
    )
    curves = curves.rename(columns={"score": "prediction"}).assign(task=settings.task_name).reset_index(drop=True)
    for model in by_model if settings.covariates else ():
        own = (curves["model"] == model).to_numpy()
        adjustment = Adjustment.fit(
            settings.covariates, outcomes, curves[own & (curves["hours"] == settings.test_hours)]
        )
        curves.loc[own, "prediction"] = adjustment(curves[own])
        if model == settings.model_name:
            step.write("adjustment.json", adjustment.model_dump_json())
    step.write_table("predictions", curves[curves["hours"] == settings.test_hours], tables.PREDICTIONS)
    step.write_table("curves", curves[curves["part"] != VALIDATION], tables.PREDICTIONS)
    step.counts["embryos"] = integrated["embryo"].nunique()
