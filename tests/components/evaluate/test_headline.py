import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score, recall_score, roc_auc_score, roc_curve
from statsmodels.stats.multitest import multipletests

from embryoflow.components.evaluate.report import files
from embryoflow.components.evaluate.report.findings import finding
from embryoflow.components.evaluate.report.participants import characteristics, flow
from embryoflow.components.evaluate.report.task_section import task_section
from embryoflow.components.evaluate.spec import EvaluateSettings, ReportedTask
from embryoflow.components.evaluate.stats.evaluation import evaluate_task
from tests.studies import evaluated, population, study


@pytest.fixture(scope="module")
def plain():
    return population(0.4)


@pytest.fixture(scope="module")
def mixed():
    return population(0.4, embryos=2, mixed=True)


def samples(count, **columns):
    """Half are for validation."""
    known = {"model": "m", "fold": 0, "embryo": range(count), "patient": range(count)}
    return pd.DataFrame(known | {"part": np.resize(["test", "validation"], count)} | columns)


@pytest.mark.parametrize("validation", [True, False])
@pytest.mark.parametrize("model", ["clinic", "day", "weight", "all three"])
def test_a_model_that_knows_only_subgroups_is_not_called_better_even_in_a_large_study(mixed, model, validation):
    result = evaluated(study(mixed, [model], 1000, 0, validation), 100)
    assert result.against("test", model)["p_bootstrap"]["chance"] < 0.001
    assert "from the mix of" in finding(result, "test")
    assert "better than" not in finding(result, "test")


def test_a_subgroups_baseline_is_its_share_of_positives_among_validation_patients(mixed):
    rows = study(mixed, ["sharp"], 200, 0)
    result, test = evaluated(rows), rows.query("part == 'test'")
    shares = rows.query("part == 'validation'").groupby("cohort")["target"].mean()
    expected = roc_auc_score(test["target"], test["cohort"].map(shares))
    assert result.overall("test")["value"]["clinic alone"] == pytest.approx(expected)
    strongest = result.overall("test")["value"].drop("sharp")
    assert f"without a picture, {strongest.idxmax()} ({strongest.max():.3f}): p < 0.001" in finding(result, "test")
    assert "It is better than" in finding(result, "test")
    assert "from the mix" not in finding(result, "test")


def test_a_model_of_age_and_clinic_beats_each_alone_and_is_still_not_called_better():
    random = np.random.default_rng(0)
    age, clinic = random.uniform(25, 44, 3000), random.integers(2, size=3000)
    odds = 1.5 * clinic - 0.15 * (age - 30)
    target = (odds + random.logistic(size=3000) > 0) * 1.0
    result = evaluated(samples(3000, age=age, cohort=clinic, target=target, prediction=odds), 100)
    assert (result.against("test", "m")["p_bootstrap"] < 0.001).all()
    assert "from the mix of clinic" in finding(result, "test")
    assert "better than" not in finding(result, "test")


@pytest.mark.parametrize("kind", ["regression", "ordinal", "multiclass", "stage"])
@pytest.mark.parametrize("sees", [False, True])
def test_every_kind_of_label_is_judged_within_its_clinics(kind, sees):
    random = np.random.default_rng(0)
    clinic = random.integers(3, size=600)
    target = (clinic + random.choice([-1, 0, 0, 0, 1], 600)).clip(0, 2) * 1.0
    prediction = np.where(sees & (random.random(600) < 0.7), target, clinic)
    rows = samples(600, cohort=clinic, target=target, prediction=prediction)
    sentence = finding(evaluate_task("t", ReportedTask(kind=kind), rows, 100), "test")
    assert ("It is better than" in sentence) == sees
    assert sees or "from the mix of clinic" in sentence


@pytest.mark.parametrize("clock", ["hours", "sample"])
def test_a_stage_model_must_beat_the_clock(clock):
    time = np.random.default_rng(0).integers(100, size=800)
    rows = samples(800, target=time // 25 * 1.0, prediction=(time + 5) // 25 * 1.0)
    result = evaluate_task("t", ReportedTask(kind="stage"), rows.assign(**{clock: time}), 100)
    assert result.overall("test")["value"]["the clock alone"] > 0.98
    assert "does not beat the strongest baseline without a picture, the clock alone" in finding(result, "test")


def test_a_constant_that_happens_to_suit_another_clinic_is_not_called_better():
    random = np.random.default_rng(0)
    abroad = np.resize([1, 0], 400)
    rows = samples(400, target=3 * abroad + random.normal(size=400), prediction=3 + 0.01 * random.normal(size=400))
    result = evaluate_task("t", ReportedTask(kind="regression"), rows.replace({"test": "external"}), 100)
    assert result.against("external", "m")["p_bootstrap"]["the median"] < 0.001
    assert "not shown to beat" in finding(result, "external")


def test_with_few_positives_there_is_a_count_and_a_reason_but_no_interval_or_verdict():
    target = (np.arange(80) < 4) * 1.0
    result = evaluated(samples(80, target=target, prediction=target))
    assert result.metrics[["low", "high"]].query("@result.metrics.metric == 'auroc'").isna().all(axis=None)
    assert result.comparisons[["p_bootstrap", "p_delong"]].isna().all(axis=None)
    assert "AUROC is 1.000 for the model “m”, on 40 embryos (2 positive)" in finding(result, "test")
    assert "too few to judge by: an interval needs 10 patients" in finding(result, "test")


@pytest.mark.parametrize("validation", [True, False])
def test_holm_corrects_over_the_models_unless_validation_chose_one(plain, validation):
    models = ["good", *"abcde"]
    together = evaluated(study(plain, models, 110, 1, validation)).against("test", "chance")["p_bootstrap"]
    alone = [
        evaluated(study(plain, [it], 110, 1, validation)).against("test", it)["p_bootstrap"].item() for it in models
    ]
    expected = [*alone[:validation], *multipletests(alone[validation:], method="holm")[1]]
    assert together[models].tolist() == pytest.approx(expected)


def test_the_headline_is_of_the_folds_average_and_their_mean_stands_beside_it(plain):
    folds = [study(plain, [name], 200, 0).assign(model="m", fold=fold) for fold, name in enumerate(["good", "a"])]
    result = evaluated(pd.concat(folds))
    average = folds[0].assign(prediction=(folds[0]["prediction"] + folds[1]["prediction"]) / 2)
    test, known = (average[average["part"] == part] for part in ("test", "validation"))
    row = result.overall("test").loc["m"]
    assert row["value"] == pytest.approx(roc_auc_score(test["target"], test["prediction"]))
    assert row["fold_mean"] == pytest.approx(
        np.mean([roc_auc_score(test["target"], it["prediction"][:200]) for it in folds])
    )
    false, true, thresholds = roc_curve(known["target"], known["prediction"])
    threshold = thresholds[np.argmax(true - false)]
    assert result.overall("validation", metric="threshold")["value"]["m"] == pytest.approx(threshold)
    sensitivity = recall_score(test["target"], test["prediction"] >= threshold)
    assert result.overall("test", metric="sensitivity")["value"]["m"] == pytest.approx(sensitivity)


def test_a_grade_is_the_median_of_the_folds_mean_probabilities():
    random = np.random.default_rng(0)
    target, probabilities = random.integers(3, size=60), random.dirichlet([1, 1, 1], (2, 60))
    folds = [
        samples(60, fold=fold, target=target * 1.0, prediction=own.argmax(axis=1) * 1.0, probabilities=list(own))
        for fold, own in enumerate(probabilities)
    ]
    result = evaluate_task("t", ReportedTask(kind="ordinal"), pd.concat(folds).assign(part="test"), 100)
    grade = (probabilities.mean(axis=0).cumsum(axis=1) >= 0.5).argmax(axis=1)
    assert result.overall("test")["value"]["m"] == pytest.approx(cohen_kappa_score(target, grade, weights="quadratic"))


@pytest.mark.parametrize("validation", [True, False])
def test_models_are_ranked_on_the_samples_that_all_scored(plain, validation):
    """`picky` is `good` on its easier embryos only, where `sharp` is better still."""
    rows = study(plain, ["good", "sharp"], 600, 0, validation)
    sharp, good = (rows[rows["model"] == name].set_index("embryo") for name in ("sharp", "good"))
    easy = (good["prediction"] - good["target"]).abs() + (sharp["prediction"] - sharp["target"]).abs() < 0.65
    picky = good[easy].assign(model="picky")
    result = evaluated(pd.concat([picky, sharp]).reset_index())
    assert result.overall("test")["value"]["picky"] > result.overall("test")["value"]["sharp"]
    assert result.leading("test") == "sharp"
    assert files.headline([result])["Model"].tolist() == ["sharp", "picky"]


def test_the_cohort_table_and_the_flow_count_by_hand():
    rows = samples(6, target=[1, 1, 1, 0, 0, 0.0], prediction=0.5, age=[30, 31, 34, np.nan, 38, 35])
    rows = rows.assign(patient=[*"abacde"], **{"subgroup day": ["5", "5", "6", None, "5", "5"]})
    assert characteristics(evaluated(rows), None).cells.to_csv(index=False).splitlines() == [
        ",Validation,Test",
        "Patients,3,2",
        "Embryos,3,3",
        "Positive,1 (33%),2 (67%)",
        '"Oocyte age, median (quartiles)",33 (32 to 34),34 (32 to 36)',
        "Embryos with no age,1 (33%),0 (0%)",
        "Day 5,2 (67%),2 (67%)",
        "Day 6,,1 (33%)",
        "Day not given,1 (33%),",
    ]
    text = "|".join(filter(str.strip, ElementTree.fromstring(flow(10, {"no label": 4}, rows).image).itertext()))
    assert "10 embryos in the study|Left out:|4 with no label|" in text
    assert "validation|3 patients|3 embryos|Test|2 patients|3 embryos" in text


def test_the_page_has_one_p_value_in_sight_and_its_charts_are_files(mixed):
    result = evaluated(study(mixed, ["good", "sharp"], 100, 0))
    settings = EvaluateSettings(title="study", tasks={"t": result.card})
    written = files.result_files(settings, [result], [task_section(result)], run="its-name")
    in_sight = re.sub(r'(?s)<details>.*?</details>|"data:[^"]*"', "", written["report.html"]).partition("Methods</h2>")[
        0
    ]
    assert len(set(re.findall(r"\bp(?:,| =| &lt;) [\w.]*", in_sight))) == 1
    assert re.search(r"Run its-name, evaluated on \d+ [A-Z]\w+ \d{4}", in_sight)
    charts = {name: ElementTree.fromstring(text) for name, text in written.items() if name.endswith(".svg")}
    assert list(charts) == [f"figures/t-{name}.svg" for name in ("auroc", "roc", "calibration", "decision-curve")]
    assert "Net benefit" in charts["figures/t-decision-curve.svg"].itertext()


def judged(kind, rows):
    return finding(evaluate_task("t", ReportedTask(kind=kind), rows, 100), "test")


@pytest.mark.parametrize(
    ("kind", "column", "name"),
    [
        ("binary", "age", "age"),
        ("ordinal", "age", "age"),
        ("stage", "hours", "hour"),
        ("regression", "subgroup x", "x"),
    ],
)
def test_a_model_that_knows_any_curve_of_a_number_is_not_called_better(kind, column, name):
    random = np.random.default_rng(0)
    number = random.uniform(20, 45, 2000)
    curve = 1.5 + 1.5 * np.sin(number / 2)
    target = (curve + 0.5 * random.normal(size=2000)).round().clip(0, 3)
    target = (target > 1) * 1.0 if kind == "binary" else target
    sentence = judged(kind, samples(2000, target=target, prediction=curve, sample="1", **{column: number}))
    assert f"from the mix of {name}" in sentence
    assert "better than" not in sentence


def test_a_number_that_is_mostly_zero_is_still_a_subgroup():
    random = np.random.default_rng(0)
    number = np.where(random.random(800) < 0.8, 0, random.uniform(1, 30, 800).round())
    target = (random.random(800) < 0.3 + 0.5 * (number > 0)) * 1.0
    result = evaluated(samples(800, target=target, prediction=number, **{"subgroup x": number}))
    assert {"x under 1", "x 1 or more"} <= set(result.metrics["subgroup"])
    assert "from the mix of x" in finding(result, "test")


def test_beating_a_useless_baseline_that_it_follows_closely_is_not_enough():
    random = np.random.default_rng(3)
    target, age = (
        np.resize([0, 0, 1, 1.0], 300),
        np.repeat(random.uniform(25, 44, 75), 4) + np.resize([0, 0, 0.1, 0.1], 300),
    )
    result = evaluated(samples(300, target=target, age=age, prediction=age + target))
    pairs = result.against("test", "m")["p_bootstrap"]
    assert pairs["age alone"] < 0.05 < pairs["chance"]
    assert "not shown to beat chance" in finding(result, "test")


def test_an_answer_that_no_label_has_is_wrong():
    target = np.resize([0, 1, 2.0], 120)
    assert "Accuracy is 0.667" in judged("multiclass", samples(120, target=target, prediction=target + (target == 2)))


def test_an_external_cohort_may_be_called_validation(plain):
    rows = study(plain, ["sharp"], 100, 0).replace({"part": {"test": "external"}}).assign(cohort="validation")
    assert files.headline([evaluated(rows)])["Cohort"].tolist() == ["validation (external)"]


@pytest.mark.parametrize(
    ("kept", "chosen"),
    [
        ("model != 'a' or embryo in @few", "sharp"),  # it scored too few to take part
        ("model != 'sharp' or part == 'test'", None),
        ("fold == 0 or target == 0 or part == 'test'", "sharp"),  # a fold of one class
    ],
)
def test_gaps_in_validation_do_not_make_a_useless_model_lead(plain, kept, chosen):
    rows = study(plain, ["useless", "sharp", "a"], 100, 0)
    rows["fold"] = (rows["part"] == "validation") * (rows["embryo"] % 2)
    few = rows.query("target == 0").groupby("part")["embryo"].head(2).tolist()
    result = evaluated(rows.query(kept, local_dict={"few": few}))
    assert (result.chosen, result.leading("test")) == (chosen, "sharp")
    assert ("flatters" in finding(result, "test")) == (chosen is None)
