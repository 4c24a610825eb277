import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from embryoflow import components
from embryoflow.pipelines import api
from tests.support import command, run_in_process, table, write

ROUNDS = [f"mae {name}" for name in ("ridge", *"ABCDEF")]


def overall(folder):
    return (
        pd.read_csv(folder / "metrics.csv")
        .query("cohort == 'test' and subgroup == 'all'")
        .set_index(["task", "model", "metric"])
    )


def test_every_component_runs(demo):
    folders = {path.parent.name for path in Path(components.__file__).parent.glob("*/spec.py")}
    assert {manifest.component for manifest in demo.finished().values()} == folders - {"unpack"}  # the toy has no video


@pytest.mark.parametrize(
    ("task", "metric", "baseline", "sign"),
    [
        ("ploidy", "auroc", "chance", 1),
        ("trophectoderm", "qwk", "the median", 1),
        ("quality", "mae", "the median", -1),
        ("blastulation", "mae", "the median", -1),
        ("stage", "top1", "the median", 1),
        ("witnessing", "auroc", "matching every pair", 1),
    ],
)
def test_the_planted_signal_is_found(results, task, metric, baseline, sign):
    pairs = pd.read_csv(results / "comparisons.csv").query(
        "task == @task and metric == @metric and model_b == @baseline and subgroup == 'all'"
    )
    assert len(pairs) > 0
    assert (sign * pairs["difference"] > 0).all()
    assert (pairs["p_bootstrap"] < 0.05).all()


def test_a_task_with_few_negatives_finds_its_signal_but_gets_no_interval(results):
    row = overall(results).loc["ploidy_video_age", "mae", "auroc"]
    assert row["value"] > 0.85
    assert row["note"].startswith("an interval needs 10 patients")


def test_components_and_rounds_find_their_signal_too(results):
    metrics = pd.read_csv(results / "metrics.csv").query("cohort == 'test'").set_index(["task", "model", "subgroup"])
    assert all(metrics["low"]["components", "resnet", f"component {name}"] > 0.5 for name in ("ICM", "TE", "ZP"))
    rounds = metrics.xs(("implantation", "KIDp v aneuploid"), level=("task", "subgroup"))
    assert (rounds["low"][ROUNDS] > 0.5).all()


def test_every_round_tells_kidp_from_kidn(results):
    found = overall(results).xs(("implantation", "auroc"), level=("task", "metric")).loc[ROUNDS]
    assert (found["low"] > 0.5).all()
    assert (found["value"] >= 0.65).all()


def test_the_round_that_the_report_leads_with_is_exported_as_the_best(results):
    card = (results / "models/implantation/best/README.md").read_text()
    name = re.match(r"# implantation: (mae (ridge|B|D|F))\n", card)[1]
    assert f"“{name}” was chosen on validation" in (results / "report.html").read_text()
    original = results / "models/implantation" / name.replace(" ", "-")
    for file in ("fold0.safetensors", "scoring.json"):
        assert (original / file).read_bytes() == (results / "models/implantation/best" / file).read_bytes()


@pytest.mark.parametrize(("teacher", "student"), ["BD", "DF"])
def test_each_round_learns_its_teachers_order_of_unseen_embryos(results, teacher, student):
    rows = pd.read_parquet(results / "predictions.parquet").query("task == 'implantation' and part == 'test'")
    scores = rows.pivot(index="embryo", columns="model", values="prediction")
    assert spearmanr(scores[f"mae {teacher}"], scores[f"mae {student}"]).statistic > 0.5  # chance gives 0 +/- 0.11


def test_shuffled_labels_give_chance(demo, demo_copy, tmp_path):
    export = Path(demo.store.locate(demo.artifact(("toy",), "export").location))
    overrides = [
        "rounds={}",
        "tasks={p={kind='binary', column='PGT', positive='EUP', negative=['ANU', 'CxA'], hours=112}}",
        "tasks.p.models=['mae', 'auto']",
        "tasks.p.ignore=['mosaic', 'no result']",
    ]
    for index, clinic in enumerate(("north", "south")):
        sheet = pd.read_csv(export / clinic / "sheet.csv", sep=",;"[index])
        sheet.assign(PGT=np.random.default_rng(0).permutation(sheet["PGT"])).to_csv(
            tmp_path / f"{clinic}.csv", index=False
        )
        overrides.append(f"sources.{index}.sheet={tmp_path / clinic}.csv")
    run = run_in_process(api.SMOKE, demo_copy, overrides)
    found = overall(api.export(run, tmp_path / "out").parent).loc["p", ["mae", "auto"], "auroc"]
    assert ((found["low"] < 0.5) & (found["high"] > 0.5)).tolist() == [True, True]


def test_the_demo_run_again_does_no_work(demo_copy, results, tmp_path):
    write(tmp_path / "site.toml", f'store = "{demo_copy.store}"')
    again = command("demo", "--site", "site.toml", "-o", "out", cwd=tmp_path).stdout
    assert set(re.findall(r"^(done|cached) ", again, re.MULTILINE)) == {"cached"}
    assert f"Report: {tmp_path / 'out/report.html'}" in again
    assert (tmp_path / "out/report.html").read_bytes() == (results / "report.html").read_bytes()


def test_the_report_is_one_file_that_names_no_one(results):
    page = re.sub(r'"data:[^"]*"', "", (results / "report.html").read_text())
    split = pd.read_csv(results / "split.csv")
    assert not re.search(r'https?:|src="|\bnan\b', page)
    assert not [name for name in (*split["patient"], *split["embryo"]) if name in page]
    assert "synthetic" in page
    assert "synthetic" in (results / "models/ploidy/mae/README.md").read_text()


@pytest.mark.parametrize(
    "model",
    [
        "ploidy/resnet",
        "ploidy_video_age/mae",
        "quality/mae",
        "components/resnet",
        "witnessing/mae",
        "stage/mae",
        "implantation/mae-ridge",
        "implantation/mae-F",
    ],
)
def test_an_exported_model_scores_test_images_as_its_run_did(demo, results, tmp_path, model):
    task, name = model.replace("-", " ").split("/")
    expected = pd.read_parquet(results / "predictions.parquet").query(
        f"task == '{task}' and model == '{name}' and part == 'test' and cohort == 'north'"
    )
    expected = expected[expected["embryo"].isin(expected["embryo"].unique()[:12])]
    if task == "witnessing":
        expected = expected.query("group == 'any dish' and target == 1")
    export = Path(demo.store.locate(demo.artifact(("toy",), "export").location)) / "north"
    for embryo in expected["embryo"].unique():
        shutil.copytree(export / "images" / embryo, tmp_path / "images" / embryo)
    scores = api.score(
        shutil.copytree(results / "models" / model, tmp_path / "model"), tmp_path / "images", export / "sheet.csv"
    )
    key = ["embryo", "sample"] if "sample" in scores else ["embryo"]
    expected = expected.groupby(key)["prediction"].mean()
    np.testing.assert_allclose(scores.set_index(key)["prediction"][expected.index], expected, rtol=0.02, atol=0.02)


def test_scoring_ranks_within_cycles_and_gives_a_status_in_place_of_a_number(demo, results, tmp_path):
    frames = table(demo, "ingest", "frames").query("hours == 112").head(3)["path"].map(demo.store.locate)
    for embryo, path in zip("abc", frames, strict=True):
        write(tmp_path / f"new/{embryo}/1_112h_0.jpg", Path(path).read_bytes())
    write(tmp_path / "new/broken/1_112h_0.jpg", b"")
    write(tmp_path / "new/early/1_40h_0.jpg", Path(path).read_bytes())
    write(tmp_path / "sheet.csv", "Embryo,Cycle\na,x\nb,x\nc,y\nbroken,y\n")
    assert (
        command(
            "score", results / "models/ploidy/mae", "new", "--sheet", "sheet.csv", "-o", "s.csv", cwd=tmp_path
        ).returncode
        == 0
    )
    scores = pd.read_csv(tmp_path / "s.csv", index_col="embryo")
    assert scores["status"].to_dict() == dict.fromkeys("abc", "ok") | {
        "broken": "unreadable",
        "early": "no frame at the hours asked",
    }
    assert scores["prediction"].notna().equals(scores["status"] == "ok")
    assert scores["rank"][[scores["prediction"][["a", "b"]].idxmax(), "c"]].tolist() == [1, 1]


def test_a_ranking_model_gives_a_curve_for_a_real_time_lapse(real_data, results, tmp_path):
    api.score(results / "models/implantation/mae-F", real_data / "cornell_timelapse", output=tmp_path / "s.csv")
    curve = pd.read_csv(tmp_path / "s-by-hour.csv")
    assert (len(curve), curve["hours"].min(), curve["hours"].max()) == (57, 95.2, 113.7)
    assert curve["prediction"].nunique() == 57
