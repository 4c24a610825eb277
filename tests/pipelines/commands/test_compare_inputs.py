"""`compare` on folders and on several inputs."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from embryoflow.components.evaluate.spec import EvaluateSettings, ReportedTask
from embryoflow.pipelines import api
from embryoflow.pipelines.commands.compare.inputs import read_inputs
from embryoflow.pipelines.commands.compare.labels import labels_of
from embryoflow.pipelines.commands.compare.tasks import tasks_of
from embryoflow.shared.errors import EmbryoflowError
from tests.support import command

ARCHIVE = Path(__file__).parents[2] / "formats/1.tar.xz"


def predictions(model="m", tested=range(20), seed=0):
    """Patient N has the embryos 2N and 2N + 1, of which the second is positive."""
    embryo = np.arange(80)
    columns = {
        "patient": [f"P{it // 2}" for it in embryo],
        "embryo": [f"e{it}" for it in embryo],
        "target": embryo % 2 * 1.0,
        "prediction": (embryo % 2 + 3 * np.random.default_rng(seed).random(80)) / 4,
        "part": np.where(np.isin(embryo // 2, tested), "test", "validation"),
    }
    return pd.DataFrame({"task": "t", "model": model, "fold": 0} | columns)


def export(folder, *tables, synthetic=False, **card):
    folder.mkdir(parents=True)
    pd.concat(tables).to_parquet(folder / "predictions.parquet")
    settings = EvaluateSettings(title="x", tasks={"t": ReportedTask(**{"kind": "binary"} | card)}, synthetic=synthetic)
    (folder / "tasks.json").write_text(settings.model_dump_json(exclude={"recipe"}))
    return folder


def joined(*paths, kind=None):
    return tasks_of(read_inputs(paths, "utf-8"), kind)["t"]


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        ("x/one x/two", "one two"),
        ("may/results june/results p.csv", "may june p"),
        ("a/out/results b/out/results", "a b"),
        ("p.csv p.parquet", "p.csv p.parquet"),
        ("a/x/r a/y/r b/x/r", "a/x y b"),
        ("a/r b/r c/a", "a/r b a"),
    ],
)
def test_a_label_is_the_shortest_part_of_a_path_that_tells_it_apart(paths, labels):
    assert labels_of([Path("/study", it) for it in paths.split()]) == labels.split()


def test_folders_and_a_file_stand_side_by_side(tmp_path):
    tables = {label: predictions(seed=seed) for seed, label in enumerate(["may", "june", "theirs"])}
    export(tmp_path / "may/results", tables["may"], synthetic=True)
    export(tmp_path / "june/results", tables["june"])
    tables["theirs"].to_csv(tmp_path / "theirs.csv", index=False)
    arguments = "compare may/results june/results theirs.csv -o out --resamples 100"
    assert "june: m" in command(*arguments.split(), cwd=tmp_path).stdout
    found = pd.read_csv(tmp_path / "out/metrics.csv").query("cohort == 'test' and subgroup == 'all'")
    found = found.query("metric == 'auroc'").set_index("model")["value"]
    for label, table in tables.items():
        assert found[f"{label}: m"] == pytest.approx(roc_auc_score(table["target"][:40], table["prediction"][:40]))
    page = (tmp_path / "out/report.html").read_text()
    assert "synthetic" in page
    assert str(tmp_path) not in page


def test_a_patient_whom_one_run_tests_is_in_no_runs_validation(tmp_path):
    first = export(tmp_path / "a", predictions(tested=range(20)))
    task = joined(first, export(tmp_path / "b", predictions(tested=range(10, 30))))
    validation = task.predictions.query("part == 'validation'").groupby("model")["embryo"].agg(set)
    assert validation.to_dict() == {f"{label}: m": {f"e{it}" for it in range(60, 80)} for label in "ab"}
    assert (task.predictions["part"] == "test").sum() == 80
    assert "20 test samples are in every input, of 40 in a, 40 in b." in task.notes


def test_a_patient_is_known_by_her_id_where_the_runs_have_different_embryos_of_hers(tmp_path):
    first = predictions().query("embryo != 'e60'")
    second = predictions(tested=[*range(20), 30]).query("embryo != 'e61'")
    second["patient"] = second["patient"].str.replace("P", "p-00")
    task = joined(export(tmp_path / "a", first), export(tmp_path / "b", second))
    assert "e61" not in set(task.predictions["embryo"])
    assert task.predictions["patient"].nunique() == 40


def test_other_codes_for_the_same_patients_join_no_strangers(tmp_path):
    recoded = predictions().assign(patient=lambda it: np.roll(it["patient"], 2))
    rows = joined(export(tmp_path / "a", predictions()), export(tmp_path / "b", recoded)).predictions
    assert rows.groupby("patient").size().tolist() == [4] * 40


def test_a_leak_that_only_another_run_can_see_is_left_out_and_told(tmp_path):
    knowing = predictions(tested=[*range(20), 39]).replace({"patient": {"P39": "P0"}})  # by their donor, say
    task = joined(export(tmp_path / "a", predictions()), export(tmp_path / "b", knowing))
    assert not {"e0", "e1", "e78", "e79"} & set(task.predictions.query("model == 'a: m'")["embryo"])
    assert task.notes[0].startswith("a learned from 1 of its test patients")


def test_an_embryo_that_is_external_to_only_one_run_is_a_test_embryo(tmp_path):
    external = predictions().replace({"part": {"test": "external"}})
    task = joined(export(tmp_path / "a", predictions()), export(tmp_path / "b", external))
    assert set(task.predictions["part"]) == {"test", "validation"}


@pytest.mark.parametrize(
    ("change", "card", "cause"),
    [
        (lambda it: it, {"kind": "regression"}, "task t differs in its kind: binary in a; regression in b"),
        (lambda it: it, {"stages": ("yes", "no")}, "classes: no, yes in a; yes, no in b"),
        (lambda it: it.assign(probabilities=[[0.2, 0.3, 0.5]] * 80), {}, "number of classes"),
        (
            lambda it: it.assign(target=it["target"].mask(it.index == 7, 0)),
            {},
            "e7 has the target 1.0 in a and 0.0 in b",
        ),
        (lambda it: it.assign(**{"Subgroup day": "6"}), {}, "e0 has the subgroup Day 5 in a and 6 in b"),
        (lambda it: predictions(tested=range(20, 40)), {}, "no test sample in common"),
        (lambda it: it.assign(task="u"), {}, "no task in common: t in a; u in b"),
        (lambda it: it.drop(columns="fold"), {}, 'b: predictions.parquet has no column "fold"'),
    ],
)
def test_inputs_that_do_not_fit_are_refused(tmp_path, change, card, cause):
    first = export(tmp_path / "a", predictions().assign(**{"subgroup Day": 5}), stages=("no", "yes"))
    with pytest.raises(EmbryoflowError, match=cause):
        joined(first, export(tmp_path / "b", change(predictions()), **card))


@pytest.mark.parametrize(
    ("paths", "output", "cause"),
    [
        ("a link", "out", "the same predictions"),
        ("a a/predictions.parquet", "out", "the same predictions"),
        ("a", "link", "would replace the results"),
        ("a .", "out", "has no predictions.parquet"),
        ("a typo", "out", "no file or folder"),
        ("", "out", "Give a file"),
        ("a damaged", "out", "damaged: .* Export the run again"),
    ],
)
def test_paths_that_cannot_be_meant_are_refused(tmp_path, paths, output, cause):
    (tmp_path / "link").symlink_to(export(tmp_path / "a", predictions()))
    (export(tmp_path / "damaged", predictions()) / "tasks.json").write_text("{")
    with pytest.raises(EmbryoflowError, match=cause):
        api.compare([tmp_path / it for it in paths.split()], tmp_path / output)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("seed", "baselines"), [(1, []), (2, ["a: covariates alone", "b: covariates alone"])])
def test_baselines_and_outside_scores_appear_once_if_they_are_equal(tmp_path, seed, baselines):
    card = {"outside": ("anna",), "embryologists": ("anna",), "given_at": {"anna": 66}, "covariates": ("BMI",)}
    both = predictions(), predictions("anna", seed=5)
    first = export(tmp_path / "a", *both, predictions("covariates alone", seed=1), **card)
    task = joined(first, export(tmp_path / "b", *both, predictions("covariates alone", seed=seed), **card))
    sizes = task.predictions.groupby("model").size().to_dict()
    assert sizes == dict.fromkeys(["a: m", "b: m", "anna", *(baselines or ["covariates alone"])], 80)
    assert task.card == ReportedTask(kind="binary", without_picture=baselines, **card)


def test_what_one_input_knows_of_an_embryo_holds_for_every_model(tmp_path):
    known = predictions().assign(age=35.0, **{"subgroup Medium": "G-TL", "subgroup unused": None})
    (predictions()[:40].assign(**{"SUBGROUP  medium": [" g-tl", ""] * 20})).to_csv(tmp_path / "b.csv", index=False)
    rows = joined(export(tmp_path / "a", known), tmp_path / "b.csv").predictions
    assert rows.filter(like="subgroup").drop_duplicates().to_dict("list") == {"subgroup Medium": ["G-TL"]}
    assert rows["age"].eq(35).all()


def test_a_kind_that_is_told_leaves_a_folders_own_alone(tmp_path):
    assert joined(export(tmp_path / "a", predictions()), kind="regression").card.kind == "binary"


def test_folders_of_format_1_keep_their_kinds_and_figures(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        results = [it for it in archive if it.name.startswith("results/")]
        for name in "ab":
            archive.extractall(tmp_path / name, results, filter="data")
    paths = [tmp_path / "a/results", tmp_path / "b/results"]
    inputs = read_inputs(paths, "utf-8")
    tasks = tasks_of(inputs, None)
    assert inputs[0].synthetic
    assert (tasks["quality"].card.kind, tasks["ploidy"].card.without_picture) == ("regression", ("age",))
    assert set(tasks["implantation"].curves["model"]) == {"a: mae A", "a: mae B", "b: mae A", "b: mae B"}
    assert not [note for task in tasks.values() for note in task.notes]
    stored = pd.read_parquet(paths[0] / "predictions.parquet").query("task == 'stage' and model == 'mae'")
    assert tasks["stage"].predictions.query("model == 'b: mae'")["prediction"].tolist() == stored["prediction"].tolist()


def test_a_model_is_no_baseline_for_sharing_its_name_with_another_runs(tmp_path):
    first = export(tmp_path / "a", predictions(), without_picture=("m",))
    assert joined(first, export(tmp_path / "b", predictions(seed=1))).card.without_picture == ("a: m",)
