"""The default model, the kinds with classes, covariates and `embed`, from a recipe to new embryos."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from sklearn.metrics import accuracy_score, cohen_kappa_score, mean_absolute_error

from embryoflow.components.finetune.auto import tuned
from embryoflow.pipelines import api
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.pipelines.config.site import Site
from embryoflow.pipelines.graph import build_graph
from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import encoders
from embryoflow.shared.models.weights import Weights
from tests.support import STUDY, command, run_in_process, worked, write

UNTRAINED = "backbone = 'test_resnet', pretrained = false, size = 32"
SOURCE = STUDY.partition("[pretrain.mae]")[0]
TASKS = f"""
[models]
auto = {{ encoders = [{{ {UNTRAINED} }}, {{ backbone = 'test_vit', pretrained = false, size = 32 }}] }}
named = {{ {UNTRAINED}, blocks = 0 }}

[finetune]
epochs = 3

[tasks]
te = {{ kind = "ordinal", column = "Letter", classes = ["A", "B", ["C", "D"]], hours = 112 }}
fate = {{ kind = "multiclass", column = "Fate", classes = ["frozen", "discarded", "transferred"], hours = 112 }}
score = {{ kind = "regression", column = "Score", video = [80, 112], length = 5, covariates = "t2", models = "auto" }}
stage = {{ kind = "stage", stages = ["t2", "t8", "tSB"], stage_times = true, per_stage = 20, models = "auto" }}

[tasks.ploidy]
kind = "binary"
column = "PGT"
positive = "EUP"
negative = ["ANU", "CxA"]
ignore = ["mosaic", "no result"]
hours = 112
covariates = ["age", "Method", "Marker"]

[rounds.implantation]
kid = {{ column = "PGT", positive = "EUP", negative = ["ANU", "CxA"], ignore = ["mosaic", "no result"] }}
covariates = ["Marker"]
rounds = 1
window = 100
epochs = 2
models = "auto"

[evaluate]
resamples = 200
"""


@pytest.fixture(scope="module")
def clinic(_finished_study, tmp_path_factory):
    """`Marker` all but gives the ploidy away, and is often missing."""
    folder, sheet = tmp_path_factory.mktemp("auto"), pd.read_csv(_finished_study / "sheet.csv")
    (folder / "north").symlink_to(_finished_study / "north")
    marker = (sheet["PGT"] == "EUP") + np.random.default_rng(0).normal(0, 0.2, len(sheet))
    sheet["Marker"] = marker.round(2).mask(sheet.index % 9 == 0)
    sheet["Method"] = np.where(sheet["Patient"].str[-1] > "4", "IVF", "ICSI")
    sheet["Letter"] = sheet["TE"].map({1: "a", 2: "B", 3: "C ", 4: "D"})
    sheet.to_csv(folder / "sheet.csv", index=False)
    api.export(run_of(write(folder / "study.toml", SOURCE + TASKS).parent), folder / "results")
    tested = pd.read_csv(folder / "results/split.csv").query("part == 'test'")["embryo"]
    for embryo in tested[:10]:
        shutil.copytree(folder / "north/images" / embryo, folder / "new" / embryo)
    return folder


def run_of(folder, *overrides):
    return run_in_process(folder / "study.toml", Site(store=str(folder / "store")), overrides)


def rows_of(results, model):
    task, name = model.replace("-", " ").split("/")
    rows = pd.read_parquet(results / "predictions.parquet")
    return rows[(rows["task"] == task) & (rows["model"] == name) & (rows["part"] == "test")]


def scored(clinic, model, sheet="sheet.csv", results=None):
    scores = api.score((results or clinic / "results") / "models" / model, clinic / "new", sheet and clinic / sheet)
    return scores[scores["status"] == "ok"].set_index(["embryo", "sample"] if "sample" in scores else "embryo")


def assert_scored_as_in_the_run(clinic, model, results):
    scores, rows = scored(clinic, model, results=results), rows_of(results, model)
    rows = rows.set_index(scores.index.names)
    rows = rows[rows.index.isin(scores.index)]
    assert rows.index.nunique() > 5
    found, expected = scores[["prediction"]], rows[["prediction"]]
    if rows["probabilities"].notna().all() and not model.startswith("stage/"):  # a stage is scored as a place
        found, expected = scores.filter(like="probability"), pd.DataFrame(list(rows["probabilities"]), rows.index)
    expected = expected.groupby(scores.index.names).mean()
    np.testing.assert_allclose(found.loc[expected.index], expected, atol=0.02, rtol=0.01)


@pytest.mark.parametrize(
    "model",
    [
        *(f"{task}/{name}" for task in ("te", "fate", "ploidy") for name in ("auto", "named")),
        *("score/auto", "stage/auto", "implantation/auto-B"),
    ],
)
def test_an_exported_model_scores_as_its_run_did(clinic, model):
    assert_scored_as_in_the_run(clinic, model, clinic / "results")


def test_with_data_and_a_device_a_fine_tuned_network_joins_and_is_exported(clinic, tmp_path, monkeypatch):
    monkeypatch.setattr(tuned, "is_worth_tuning", lambda samples: True)
    monkeypatch.setattr(tuned, "MOST_EPOCHS", 2)
    tasks = "tasks={t={kind='multiclass', column='Letter', classes=['A', 'B', ['C', 'D']], hours=112, models='auto'}}"
    results = api.export(run_of(clinic, tasks, "rounds={}"), tmp_path).parent
    assert len(json.loads((results / "models/t/auto/model.json").read_text())["calibration"]["slopes"]) == 2
    assert "It also fine-tuned the first encoder" in (results / "report.html").read_text()
    assert_scored_as_in_the_run(clinic, "t/auto", results)


def test_a_grade_comes_in_the_clinics_words_and_the_best_expected_grade_ranks_first(clinic):
    scores = scored(clinic, "te/auto")
    probabilities = scores[["probability A", "probability B", "probability C"]]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    median = (probabilities.cumsum(axis=1) >= 0.5).idxmax(axis=1).str[-1]
    assert scores["prediction"].tolist() == median.tolist()
    assert (probabilities @ [1, 2, 3]).groupby(scores["cycle"]).rank().tolist() == scores["rank"].tolist()
    fates = scored(clinic, "fate/auto")
    assert ("probability " + fates["prediction"]).tolist() == fates.filter(like="probability").idxmax(axis=1).tolist()
    assert "rank" not in fates


def test_a_folder_with_no_usable_picture_gets_statuses_and_no_grade(clinic, tmp_path):
    write(tmp_path / "x/1_112h_0.jpg", b"")
    scores = api.score(clinic / "results/models/te/auto", tmp_path)
    assert scores["status"].tolist() == ["unreadable"]
    assert scores["prediction"].isna().all()


@pytest.mark.parametrize(
    ("model", "metric", "reference"),
    [
        ("te/auto", "qwk", lambda *pair: cohen_kappa_score(*pair, labels=[0, 1, 2], weights="quadratic")),
        ("te/auto", "mae", mean_absolute_error),
        ("te/named", "top1", accuracy_score),
        ("fate/auto", "kappa", cohen_kappa_score),
    ],
)
def test_the_metrics_of_classes_are_scikit_learns(clinic, model, metric, reference):
    metrics = pd.read_csv(clinic / "results/metrics.csv").query("cohort == 'test' and subgroup == 'all'")
    expected = [
        reference(it["target"], it["prediction"]) for _, it in rows_of(clinic / "results", model).groupby("fold")
    ]
    found = metrics.set_index([metrics["task"] + "/" + metrics["model"], "metric"])["fold_mean"][model, metric]
    assert found == pytest.approx(np.mean(expected))


def test_compare_gives_the_runs_metrics_again(clinic, tmp_path):
    api.compare(clinic / "results/predictions.parquet", tmp_path, resamples=100)
    keys = ["task", "model", "cohort", "subgroup", "metric"]
    before, again = (pd.read_csv(it / "metrics.csv").set_index(keys)["value"] for it in (clinic / "results", tmp_path))
    pd.testing.assert_series_equal(again[["te", "fate", "ploidy"]], before[["te", "fate", "ploidy"]])


def test_the_report_says_what_was_chosen_and_whether_the_picture_adds_to_the_covariates(clinic):
    page = (clinic / "results/report.html").read_text()
    assert re.search(r"(?s)What auto chose.*test_resnet \(\d of 8 views, penalty .*test_vit", page)
    assert "Beside oocyte age, Method and Marker, the picture changes AUROC by" in page
    assert "The picture adds to oocyte age, Method and Marker" not in page
    metrics = pd.read_csv(clinic / "results/metrics.csv").query("cohort == 'test' and subgroup == 'all'")
    aurocs = metrics.query("metric == 'auroc'").set_index(["task", "model"])["value"]
    assert (aurocs[:, "covariates alone"] > 0.9).all()
    assert min(aurocs["ploidy", "auto"], aurocs["ploidy", "named"], aurocs["implantation", "auto B"]) > 0.9


def test_score_needs_the_covariates_columns_and_says_which_values_it_could_not_use(clinic):
    with pytest.raises(EmbryoflowError, match="This model takes oocyte age, Method, Marker"):
        scored(clinic, "ploidy/auto", None)
    sheet = pd.read_csv(clinic / "sheet.csv")
    sheet.assign(Method="IVM", Marker=np.nan).to_csv(clinic / "other.csv", index=False)
    notes = "\n".join(scored(clinic, "ploidy/auto", "other.csv").attrs["notes"])
    assert "scored without Method, since the model knows icsi, ivf and not ivm" in notes
    assert "scored as having no Marker" in notes
    sheet.assign(Marker="high").to_csv(clinic / "other.csv", index=False)
    with pytest.raises(EmbryoflowError, match=r'other.csv, row \d+, column "Marker": "high" is not a number'):
        scored(clinic, "ploidy/auto", "other.csv")


def test_another_task_or_split_needs_no_other_pass(clinic):
    run = run_of(clinic, "tasks.icm={kind='regression', column='ICM', hours=112, models='auto'}")
    assert {it for it in worked(run) if it.startswith(("embed", "finetune"))} == {"finetune-icm-auto"}
    run = run_in_process(clinic / "study.toml", Site(store=str(clinic / "store")), ["split.seed=1"], "finetune-te-auto")
    assert "embed-auto-112h-pooled" not in worked(run)


def test_a_recipe_that_names_no_model_gets_auto_for_every_kind(tmp_path):
    tasks = "[tasks]\na = { kind = 'binary', column = 'y' }\nb = { kind = 'witnessing' }\nc = { kind = 'components' }\n"
    recipe = load_recipe(write(tmp_path / "r.toml", f"{SOURCE}[pretrain.own]\n{tasks}"))
    nodes = {node.name: node for node in build_graph(recipe)}
    assert {"finetune-a-auto", "finetune-b-auto", "finetune-c-auto"} < set(nodes)
    assert nodes["embed-auto-stills-pooled"].weights == ["resnet18.a1_in1k", "facebook/dinov2-small"]
    assert "pretrain-own" in nodes["embed-auto-stills-pooled"].reads


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tasks.te.classes=['A', 'B', 'C']", r'row \d+, column "Letter": "D" is not a known value(.|\n)*`classes`'),
        ("tasks.te.classes=['A', 'a']", "more than one"),
        ("tasks.te.covariates=['letter']", "holds what is to be predicted"),
        ("tasks.te.covariates=['BMI']", 'no column "BMI"'),
        ("tasks.te.covariates=['Patient']", r'\[tasks.te\] The covariate "Patient"'),
        ("tasks.score.epochs=5", "`auto` configures itself"),
        ("models.auto.blocks=1", "`auto`, which configures itself"),
        ("tasks.fate.better='lower'", "where the classes have an order"),
    ],
)
def test_a_mistake_is_named_before_any_training(clinic, setting, cause):
    with pytest.raises(EmbryoflowError, match=cause):
        run_in_process(clinic / "study.toml", Site(store=str(clinic / "store")), [setting], until="select")


def test_embed_gives_the_vectors_of_timm_on_our_crops(clinic, tmp_path):
    architecture, network = encoders.load(Weights(backbone="test_resnet", pretrained=False), None)
    architecture.save(network.state_dict(), tmp_path / "encoder/timm")
    images = shutil.copytree(next((clinic / "new").iterdir()), tmp_path / "images")
    write(images / "notes.txt", "x")
    write(images / "broken.jpg", b"")
    said = command("embed", "encoder", "images", "-o", "v.parquet", cwd=tmp_path).stdout
    table = pd.read_parquet(tmp_path / "v.parquet").set_index("path")
    assert "1 unreadable" in said
    assert set(table.index) == {path.name for path in images.iterdir()}
    assert table["vector"].notna().equals(table["status"] == "ok")
    api.crop(images, tmp_path / "cropped")
    crop = min((tmp_path / "cropped/crops").iterdir())
    pixels = torch.tensor(imaging.decode_stored(crop.read_bytes())).expand(1, 3, -1, -1) / 255
    pixels = torch.nn.functional.interpolate(pixels, architecture.size, mode="bilinear", antialias=True)
    pixels = (pixels - torch.tensor(architecture.mean)[:, None, None]) / torch.tensor(architecture.std)[:, None, None]
    expected = timm.create_model(f"local-dir:{tmp_path}/encoder/timm", pretrained=True).eval()(pixels)[0].detach()
    np.testing.assert_allclose(table["vector"][crop.name], expected, atol=0.03 * expected.abs().max())
    with pytest.raises(EmbryoflowError, match="does not hold vectors"):
        api.embed(tmp_path / "encoder", images, images / "notes.txt")


@pytest.mark.parametrize("model", ["te/auto", "te/named", "implantation/auto-B"])
def test_embed_takes_an_exported_model_and_names_each_frame(clinic, model):
    table = api.embed(clinic / "results/models" / model, clinic / "new", pattern="{embryo}/{frame}_{hours}h_{focal}")
    assert (table["path"].str.partition("/")[0] == table["embryo"]).all()
    assert table["hours"].between(32, 120).all()
    vectors = np.stack(table["vector"].dropna().tolist())
    assert len(np.unique(vectors, axis=0)) == len(vectors) > 0.9 * len(table)
