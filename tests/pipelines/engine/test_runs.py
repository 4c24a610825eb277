import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.shared.errors import EmbryoflowError
from tests.support import STUDY, command, drawn_jpeg, run_in_process, table, worked, write

LEARNERS = ("segment", "pretrain", "finetune", "rank")


def test_changing_one_tasks_rate_reruns_only_that_task_and_evaluate(study):
    assert worked(api.run("study.toml", overrides=["tasks.icm.rate=0.002"], quiet=True)) == {
        "finetune-icm-mae",
        "evaluate",
    }


def test_correcting_a_grade_reruns_neither_crop_nor_pretrain(study):
    sheet = pd.read_csv("sheet.csv")
    sheet.loc[0, "ICM"] = sheet.loc[0, "ICM"] % 4 + 1
    sheet.to_csv("sheet.csv", index=False)
    assert worked(run_in_process("study.toml")) == {"ingest", "select", "finetune-icm-mae", "evaluate"}


def test_rerun_does_one_component_alone_and_the_earlier_run_keeps_its_outputs(study):
    parent = api.run("study.toml", quiet=True)
    assert command("rerun", "last", "crop").returncode == 0
    child = api.show("last")
    assert (worked(parent), worked(child), child.plan.parent) == (set(), {"crop"}, parent.id)
    assert child.manifest("crop").folder != parent.manifest("crop").folder
    assert table(child, "crop", "boxes").equals(table(parent, "crop", "boxes"))
    assert parent.id in command("runs").stdout
    assert "Report: " in command("show", "last").stdout


def test_rerun_with_a_setting_leaves_what_is_downstream_undone_unless_asked(study):
    parent = api.run("study.toml", quiet=True).id
    alone = api.rerun(parent, "finetune-icm", overrides=["tasks.icm.epochs=1"], quiet=True)
    assert alone.manifest("evaluate") is None
    onward = api.rerun(parent, "finetune-icm", overrides=["tasks.icm.epochs=1"], downstream=True, quiet=True)
    assert worked(onward) == {"finetune-icm-mae", "evaluate"}
    with pytest.raises(EmbryoflowError, match="is changed by --set"):
        api.rerun(parent, "crop", overrides=["split.seed=4"])


def test_nothing_of_a_test_patient_reaches_a_step_that_learns(study, tmp_path, monkeypatch):
    """Replace every test patient's frames, masks and labels: no weight may change."""
    overrides = [
        "segment={method='erlich', size=32, epochs=3, ablation=false}",
        "finetune.rate=[1e-3, 1e-2]",
        "tasks.icm={kind='components', masks=['ICM']}",
        "tasks.grade={kind='ordinal', column='Expansion', classes=[1, 2, 3, 4, 9], hours=112, covariates='Age'}",
        "tasks.grade.models='own'",
        "tasks.expansion.models='mae'",
        "tasks.icm.models='mae'",
        "models.own={backbone='auto', encoders='pretrain.mae'}",
        "rounds.r={models='mae', transferred='Transferred', sacs='Sacs', window=100, epochs=2, rounds=2}",
    ]
    shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns(".embryoflow"))
    monkeypatch.chdir(tmp_path / "copy")
    for path in Path("north/images").glob("*/*"):
        if float(path.name.split("_")[1].rstrip("h")) < 96:  # Erlich's segmenter is slow to crop with
            path.unlink()
    before = run_in_process("study.toml", overrides=overrides)
    hidden = table(before, "split", "split").query("part == 'test'")["embryo"]
    for seed, path in enumerate(path for embryo in hidden for path in Path("north/images", embryo).iterdir()):
        path.write_bytes(drawn_jpeg(seed, side=96))
    masks = [path for embryo in hidden for path in Path("north/masks").glob(f"{embryo}_*")]
    for path in masks:
        path.write_bytes(masks[0].read_bytes())
    sheet = pd.read_csv("sheet.csv")
    sheet.loc[sheet["Embryo"].isin(hidden), ["Expansion", "Age"]] = 9, 20
    sheet.loc[sheet["Embryo"].isin(hidden) & sheet["Sacs"].notna(), "Sacs"] = 2
    sheet.to_csv("sheet.csv", index=False)
    after = run_in_process("study.toml", overrides=overrides)
    learners = [node.name for node in after.plan.nodes if node.component in LEARNERS]
    assert len(learners) == 8
    assert set(learners) <= worked(after)
    for step in learners:
        weights = [
            {
                name: file
                for name, file in run.manifest(step).files.items()
                if name.endswith((".safetensors", "model.json"))
            }
            for run in (before, after)
        ]
        assert weights[0]
        assert weights[0] == weights[1], step


def test_weights_trained_on_patients_now_under_test_are_refused(study, tmp_path):
    api.export(api.run("study.toml", quiet=True), tmp_path)
    reuse = ["pretrain={}", f"models.mae.backbone={tmp_path}/encoders/mae/timm"]
    assert not api.check("study.toml", overrides=reuse).problems
    with pytest.raises(EmbryoflowError, match="patients who are now under test"):
        api.run("study.toml", overrides=[*reuse, "split.seed=1"])


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("sources.0.images=nowhere", "nowhere is not a folder"),
        ("sources.0.sheet=none.csv", "no file none.csv"),
        ("tasks.icm.column=IMC", 'no column "IMC" in sheet.csv. Did you mean "ICM"'),
        ("tasks.icm.rat=0.1", 'tasks.icm: Unknown key "rat". Did you mean "rate"'),
        ("split.folds=20", "Too few patients for 20 folds"),
        (
            "tasks.icm={kind='binary', column='Blastocyst', positive=['yes', 'no'], negative='x', hours=112}",
            "one class only",
        ),
        ("tasks.icm.hours=200", "nothing to learn from"),
        ("pretrain.mae.batch=9999", "needs a batch of 9999"),
        ("models.mae.backbone=./absent", "has no model.safetensors"),
    ],
)
def test_bad_input_is_named_before_any_step_and_with_no_traceback(study, setting, cause):
    runs = len(api.runs())
    refused = command("run", "study.toml", "--set", setting)
    assert refused.returncode == 1
    assert cause in refused.stderr
    assert "Traceback" not in refused.stderr
    assert len(api.runs()) == runs


def test_check_names_all_problems_at_once(study):
    assert command("check", "study.toml").returncode == 0
    refused = command("check", "study.toml", "--set", "tasks.icm.column=PGT", "--set", "tasks.expansion.column=Fate")
    assert refused.returncode == 1
    assert 'sheet.csv, row 2, column "PGT"' in refused.stderr
    assert 'sheet.csv, row 2, column "Fate"' in refused.stderr


def test_a_failed_step_gives_its_cause_and_the_command_that_resumes(tmp_path):
    for index in range(40):
        write(tmp_path / f"images/{index}.jpg", b"not a picture")
    write(tmp_path / "study.toml", '[[sources]]\nname = "clinic"\nimages = "images"\n')
    failed = command("run", "study.toml", cwd=tmp_path)
    assert failed.returncode == 1
    assert all(
        part in failed.stderr for part in ("step normalize", "40 unreadable", "To go on: embryoflow run study.toml")
    )
    assert "Traceback" not in failed.stderr + failed.stdout


def test_an_export_replaces_an_earlier_one_and_nothing_else(study, tmp_path):
    api.export(api.run("study.toml", quiet=True), tmp_path)
    notes = write(tmp_path / "models/notes.txt", "mine")
    api.export(
        fewer := run_in_process("study.toml", overrides=["tasks={e={kind='regression', column='ICM', hours=112}}"]),
        tmp_path,
    )
    assert [path.parent.parent.name for path in tmp_path.glob("models/*/*/model.json")] == ["e"]
    assert notes.exists()
    write(tmp_path / "other/split.csv", "mine")
    with pytest.raises(EmbryoflowError, match="not from an earlier export"):
        api.export(fewer, tmp_path / "other")


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["compile", "study.toml", "-o", "p.yaml"], ["run", "study.toml"], ["check", "study.toml"]],
)
def test_help_compiling_checking_and_cached_steps_never_import_torch(study, arguments, tmp_path):
    arguments = [str(tmp_path / "p.yaml") if argument.endswith(".yaml") else argument for argument in arguments]
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "embryoflow.pipelines", *arguments],
        capture_output=True,
        text=True,
    )
    assert traced.returncode == 0
    assert " typer\n" in traced.stderr
    assert " torch\n" not in traced.stderr


def test_an_external_cohort_is_never_trained_on_and_is_reported_apart(study, tmp_path):
    for number in range(12):
        write(tmp_path / f"images/x{number}/1_112h_0.jpg", drawn_jpeg(number))
    rows = "".join(f"x{number},{number % 4},{number % 3}\n" for number in range(12))
    write(tmp_path / "sheet.csv", f"embryo,Expansion,ICM\n{rows}")
    source = f"name = 'abroad'\nimages = '{tmp_path}/images'\nsheet = '{tmp_path}/sheet.csv'\nexternal = true"
    write(
        study / "study.toml", f"{STUDY}\n[[sources]]\n{source}\npattern = '{{embryo}}/{{frame}}_{{hours}}h_{{focal}}'"
    )
    folder = api.export(run_in_process("study.toml"), tmp_path / "out").parent
    predicted = pd.read_parquet(folder / "predictions.parquet").query("cohort == 'abroad'")
    assert set(predicted["part"]) == {"external"}
    assert set(pd.read_csv(folder / "metrics.csv").query("cohort == 'abroad' and metric == 'mae'")["n"]) == {12}
    assert "the external cohort abroad" in (folder / "report.html").read_text()
