"""Which of a task's models is the one to use. Only validation patients have a say."""

import pandas as pd

from embryoflow.components.evaluate.stats.bootstrap import Bootstrap
from embryoflow.components.evaluate.stats.cohorts import scored_by_all
from embryoflow.components.evaluate.stats.contenders import well_covered
from embryoflow.shared.evaluation.choice import auroc_of, choose, pooled_over_folds
from embryoflow.shared.evaluation.metrics import Metric
from embryoflow.shared.patients.parts import VALIDATION


def chosen_model(validation: pd.DataFrame, models: list[str], bootstrap: Bootstrap, metric: Metric) -> str | None:
    """Returns the model whose folds are best on the samples that all scored, or None if any was hardly validated."""
    validation = validation[validation["model"].isin(models)]
    if len(well_covered(validation)) < len(models) or (shared := scored_by_all(validation, models)).empty:
        return None
    (estimates,) = bootstrap.estimate(shared, {metric.title: metric}).values()
    means = pd.Series({model: pd.Series(it.folds).mean() for model, it in estimates.items()}).dropna()  # of the defined
    return None if means.empty else str(means.idxmax() if metric.higher_is_better else means.idxmin())


def chosen_round(predictions: pd.DataFrame, preference: dict[str, int]) -> str:
    """Returns the most preferred model among those within a standard error of the best on validation."""
    preference = {model: preference[model] for model in predictions["model"].unique() if model in preference}
    rows = predictions[(predictions["part"] == VALIDATION) & predictions["model"].isin(preference)]
    scores = rows.dropna(subset="target").pivot(
        index=["fold", "embryo", "target"], columns="model", values="prediction"
    )
    positive, ranks = pooled_over_folds(scores.reindex(columns=list(preference)))
    order = sorted(preference, key=lambda model: (-preference[model], -auroc_of(positive, ranks[model])))
    return choose(positive, {model: ranks[model] for model in order}, errors=1)
