import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from embryoflow.components.evaluate.report.task_section import task_section
from embryoflow.components.evaluate.spec import EvaluateSettings, ReportedTask
from embryoflow.components.evaluate.stats.evaluation import evaluate_task
from embryoflow.pipelines.config.schema import Recipe
from embryoflow.pipelines.graph import build_graph
from embryoflow.shared.data.tables import PREDICTIONS


def predictions(columns):
    """Three models of three folds. `columns` gives the rest, from a model's name and a source of noise."""
    random, embryo = np.random.default_rng(0), np.arange(120)
    known = {"embryo": embryo, "patient": embryo, "part": "test"}
    tables = [
        pd.DataFrame(known | {"model": model, "fold": fold} | columns(model, embryo, random))
        for model in "abc"
        for fold in range(3)
    ]
    return pd.concat(tables, ignore_index=True).reindex(columns=PREDICTIONS.names)


def good_in_the_north(model, embryo, random):
    target, north = embryo % 2, embryo < 60
    prediction = 2 * (model == "a") * north * target + random.normal(size=len(embryo))
    places = {"cohort": np.where(north, "north", "south"), "band": np.where(embryo % 3, "low", "high")}
    return {"target": target, "prediction": 1 / (1 + np.exp(-prediction))} | places


def by_fold(rows, metric):
    values = rows.groupby(["model", "fold"]).apply(lambda own: metric(own["target"], own["prediction"]))
    return values.unstack().to_numpy()


def of_average(rows, metric):
    averaged = rows.groupby(["model", "embryo"])[["target", "prediction"]].mean()
    return averaged.groupby("model").apply(lambda own: metric(own["target"], own["prediction"])).to_numpy()


def test_each_clinic_and_band_has_its_own_tests_and_each_clinic_its_auprc():
    table = predictions(good_in_the_north)
    card = ReportedTask(kind="binary", pretraining_shares=({"a": 1, "b": 0.1},))
    result = evaluate_task("t", card, table, 200)
    for subgroup, rows in {
        "clinic south": table.query("cohort == 'south'"),
        "band low": table.query("band == 'low'"),
    }.items():
        pair, folds = result.pairs("test", subgroup).iloc[0], by_fold(rows, roc_auc_score)
        assert pair["difference"] == pytest.approx(-np.diff(of_average(rows, roc_auc_score))[0])
        assert pair["p_anova"] == pytest.approx(stats.f_oneway(*folds).pvalue)
        assert pair["p_tukey"] == pytest.approx(stats.tukey_hsd(*folds).pvalue[0, 1], rel=1e-4)
    north, south = (result.pairs("test", f"clinic {name}")["p_bootstrap"].iloc[0] for name in ("north", "south"))
    assert north < 0.05 < south
    auprc = result.overall("test", "clinic north", "auprc").loc[[*"abc"]]
    rows = table.query("cohort == 'north'")
    assert auprc["value"].to_numpy() == pytest.approx(of_average(rows, average_precision_score))
    assert auprc["fold_mean"].to_numpy() == pytest.approx(by_fold(rows, average_precision_score).mean(axis=1))
    section = task_section(result)
    shown = next(table.cells for table in section.tables if "by subgroup, between a and" in table.caption)
    assert [name for name in shown["Subgroup"] if name] == [
        "within subgroups",
        "clinic north",
        "clinic south",
        "band high",
        "band low",
    ]
    assert "share of training embryos in pretraining: b and a." in section.pictures[-1].caption


def test_each_component_has_its_own_tests():
    def columns(model, embryo, random):
        component = np.where(embryo % 2, "ICM", "TE")
        overlap = random.uniform(50, 60, len(embryo)) + 20 * (model == "a") * (component == "ICM")
        return {"target": 100, "prediction": 100, "overlap": overlap, "group": component, "sample": component}

    result = evaluate_task("t", ReportedTask(kind="components"), predictions(columns), 100)
    icm, te = (result.pairs("test", f"component {name}").iloc[0] for name in ("ICM", "TE"))
    assert (icm["difference"], te["difference"]) == pytest.approx((0.2, 0), abs=0.01)
    assert icm["p_tukey"] < 0.05 < te["p_tukey"]


def test_the_recipe_tells_the_report_of_pretraining_shares_embryologists_and_hours():
    pretrain = {"whole": {}, "tenth": {"fraction": 0.1}, "masked": {"fraction": 0.5, "mask_ratio": 0.5}}
    models = {name: {"backbone": f"pretrain.{name}"} for name in pretrain}
    scores = {"rule": {"column": "R", "hours": 66}, "anna": {"column": "A", "embryologist": True}}
    recipe = Recipe(
        sources=[{"name": "s", "images": "images", "sheet": "s.csv"}],
        pretrain=pretrain,
        models=models | {"deeper": models["tenth"] | {"blocks": 2}},
        tasks={"t": {"kind": "binary", "column": "C"}},
        rounds={"r": {"kid": {"column": "K"}, "scores": scores, "models": "whole"}},
    )
    cards = build_graph(recipe)[-1].settings_as(EvaluateSettings).tasks
    assert cards["t"].pretraining_shares == ({"whole": 1, "tenth": 0.1},)
    assert (cards["r"].embryologists, cards["r"].given_at) == (("anna",), {"rule": 66})
