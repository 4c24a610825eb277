import csv
import re

import numpy as np
import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.shared.errors import EmbryoflowError
from tests.support import command


def predictions(skills, folds=3, patients=100, seed=0):
    """Two embryos a patient, who share their luck. A model's true AUROC is Phi(skill / sqrt(2))."""
    random = np.random.default_rng(seed)
    target, embryos = random.integers(2, size=patients).repeat(2), np.arange(2 * patients)
    tables = []
    for model, skill in skills.items():
        own = 0.6 * random.normal(size=patients).repeat(2) + 0.75 * random.normal(size=2 * patients)
        for fold in range(folds):
            prediction = skill * target + own + np.sqrt(1 - 0.6**2 - 0.75**2) * random.normal(size=2 * patients)
            columns = {"patient": embryos // 2, "embryo": embryos, "target": target, "prediction": prediction}
            tables.append(pd.DataFrame({"task": "t", "model": model, "fold": fold} | columns))
    return pd.concat(tables, ignore_index=True)


def compared(table, folder, **options):
    table.to_csv(folder / "p.csv", index=False)
    api.compare(folder / "p.csv", folder, resamples=200, **options)
    page = re.sub(r'"data:[^"]*"', "", (folder / "report.html").read_text())
    assert not re.search(r"\bnan\b", page, re.IGNORECASE)
    return pd.read_csv(folder / "metrics.csv"), pd.read_csv(folder / "comparisons.csv"), page


def test_better_follows_the_bootstrap_and_not_tukey(tmp_path):
    _, pairs, page = compared(predictions({"strong": 2.0, "close": 1.75, "weak": 0.3}, folds=4), tmp_path)
    close = pairs.query("metric == 'auroc' and model_b == 'close'").iloc[0]
    assert close["p_tukey"] < 0.05 < close["p_bootstrap"]
    assert "ahead of weak; not shown to differ from" in page


def test_what_is_undefined_says_why(tmp_path):
    table = predictions({"only": 1.0}, folds=1).assign(cohort=lambda it: np.where(it["target"] == 1, "north", "south"))
    metrics, pairs, page = compared(table, tmp_path)
    north = metrics.query("subgroup == 'clinic north' and model == 'only'").iloc[0]
    assert np.isnan(north["value"])
    assert north["note"] == "undefined: one class only"
    assert pairs["p_anova"].isna().all()
    assert "Undefined: one class only." in page


@pytest.mark.parametrize(
    "change", [{"target": 1}, {"prediction": 0.5}, {"patient": 0}, {"target": 2.5}, {"target": 3, "prediction": 3}]
)
def test_degenerate_predictions_still_give_a_report(tmp_path, change):
    metrics, _, page = compared(predictions({"a": 1.0, "b": 1.0}, patients=10).assign(**change), tmp_path)
    assert metrics["note"][metrics["value"].isna() | metrics["low"].isna()].notna().all()
    assert "better than" not in page


def test_models_scored_on_different_embryos_are_compared_on_those_in_common(tmp_path):
    table = predictions({"whole": 1.0})
    table = pd.concat([table, table[table["embryo"] < 50].assign(model="part")])
    _, pairs, page = compared(table, tmp_path)
    assert (
        pairs.query("model_b == 'part' and subgroup == 'all'")[["difference", "n"]].to_numpy().tolist() == [[0, 50]] * 2
    )
    assert "those in common" in page


def test_a_model_that_skips_its_hard_cases_does_not_lead(tmp_path):
    table = predictions({"whole": 1.0}, folds=1)
    easy = table[(table["prediction"] > 0.5) == (table["target"] == 1)].assign(model="gaps")
    _, _, page = compared(pd.concat([table, easy]), tmp_path)
    assert page.count(f"1.000 on {len(easy)} (") + page.count(f"to 1.000) on {len(easy)} (") == 2
    assert "for the model “whole”" in page


@pytest.mark.parametrize("change", [{}, {"age": 30, "prediction": 0.5, "part": "external"}])
def test_predictions_of_rounds_need_no_hours_curves_or_validation(tmp_path, change):
    table = predictions({"a": 1.0}, folds=1, patients=10).assign(**change)
    _, _, page = compared(table.assign(group=table["target"].map({1: "KIDp", 0: "KIDn"})), tmp_path)
    assert "at the test hour" in page
    assert "flatters" in page


def test_hostile_names_stay_text(tmp_path):
    script, formula = "<script>alert(1)</script> $x^{", "=cmd|' /C calc'!A0"
    _, _, page = compared(predictions({script: 1.0, formula: 1.0}).assign(task="@<b>t"), tmp_path)
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;" in page
    for name in ("metrics.csv", "comparisons.csv"):
        assert not [
            cell
            for row in csv.reader((tmp_path / name).read_text().splitlines())
            for cell in row
            if cell[:1] in ("=", "@")
        ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop(columns="patient"), 'no column "patient"'),
        (lambda table: pd.concat([table, table.head(1)]), "row 62 repeats"),
        (lambda table: table.assign(target=table["fold"]), "another target"),
        (lambda table: table.assign(part=np.where(table["embryo"] % 2, "test", "validation")), "also in validation"),
        (lambda table: table.assign(target=table["target"] + 1), "write them as 0 and 1"),
        (lambda table: table.assign(prediction="high"), '"high" is not a number'),
    ],
)
def test_faulty_predictions_are_refused_with_the_cause(tmp_path, change, cause):
    with pytest.raises(EmbryoflowError, match=cause):
        compared(change(predictions({"a": 1.0}, patients=10)), tmp_path)


def test_a_runs_own_results_give_its_own_metrics(results, tmp_path):
    assert command("compare", results, "-o", ".", cwd=tmp_path).returncode == 0
    key, compared = ["task", "model", "cohort", "subgroup", "metric"], pd.read_csv(tmp_path / "metrics.csv")
    own = pd.read_csv(results / "metrics.csv")
    both = own.merge(compared, "outer", key, indicator=True)
    assert set(both["_merge"]) == {"both"}
    np.testing.assert_allclose(both[["value_x", "low_x"]], both[["value_y", "low_y"]], atol=1e-6)


def test_kromps_published_accuracies(real_data, tmp_path):
    def expansion(path):
        return pd.read_csv(real_data / "kromp" / path, header=None, index_col=0)[1].rename_axis("embryo")

    target = expansion("annotations/test_rev.csv").loc[lambda grades: grades >= 0]
    published = {"xception": 0.785, "deit": 0.826, "swin": 0.852, "convnext_tiny_384": 0.859}
    tables = [
        pd.DataFrame(
            {"model": model, "target": target, "prediction": expansion(f"predictions/{model}.csv")[target.index]}
        )
        for model in published
    ]
    table = (
        pd.concat(tables)
        .reset_index()
        .assign(task="expansion", fold=0, patient=lambda it: it["embryo"].str.split("_").str[0])
    )
    accuracy = compared(table, tmp_path)[0].query("metric == 'top1' and model in @published").set_index("model")
    assert accuracy["value"].round(3).to_dict() == published
    assert set(accuracy["n"]) == {298}
