"""Weights that have seen a test patient are refused, and exports give no one away."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.patients.fingerprints import fingerprint
from tests.servers import hub
from tests.support import EMBRYOFLOW, TINY, blastocyst, copy_of, run_in, write, write_recipe, write_sheet, write_stills

ROWS = [(f"Emb{100 + number}q", f"MRN{40_000 + 37 * number}", number % 5) for number in range(40)]
SOURCE = "sheet = 'a.csv'\ncolumns = { patient = 'patient' }\n"
PRETRAIN = """
[pretrain.mae]
backbone = "vit_tiny_patch16_224"
pretrained = false
size = 32
args = { patch_size = 8, embed_dim = 16, depth = 2, num_heads = 2 }
decoder_width = 16
decoder_depth = 1
decoder_heads = 2
epochs = 1
batch = 8
"""


def starting_from(weights, seed=0):
    return TINY.replace('"test_resnet"\npretrained = false', f'"{weights}"').replace(
        "[split]", f"[split]\nseed = {seed}"
    )


def clinic(folder, rows=ROWS, first_seed=0):
    write_stills(folder / "a", [row[0] for row in rows], first_seed)
    write_sheet(folder / "a.csv", "embryo,patient,y", rows)
    return folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = clinic(tmp_path_factory.mktemp("dr-smith"))
    run = run_in(folder, SOURCE + "clinic = 'north'", rest=TINY + PRETRAIN)
    return api.export(run, folder / "results").parent / "encoders/mae/timm"


def select(folder, weights, seed, keys=""):
    run = run_in(folder, SOURCE + keys, rest=starting_from(weights, seed), until="select")
    return json.loads(run.artifact(("select",), "evidence").read())


def test_the_same_patients_with_new_embryos_are_known_by_their_ids(encoder, tmp_path):
    clinic(tmp_path, [(f"new-{name}", patient.replace("N", "n 0"), label) for name, patient, label in ROWS], 500)
    for keys in ("", "clinic = 'north'"):
        with pytest.raises(EmbryoflowError, match=r"\([1-9]\d* known by their IDs, 0 by their pictures"):
            select(tmp_path, encoder, 1, keys)
    assert len(select(tmp_path, encoder, 1, "clinic = 'south'")) == 2


def test_a_run_without_the_key_does_not_vouch_for_one_with_it(encoder, tmp_path):
    clinic(tmp_path, [(f"new-{name}", patient.removeprefix("MRN"), label) for name, patient, label in ROWS], 500)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path))
        assert "could not be checked" in select(tmp_path, encoder, 1)[0]
    with pytest.raises(EmbryoflowError, match=r"[1-9]\d* known by their IDs"):
        select(tmp_path, encoder, 1)


def test_copies_under_other_ids_are_known_by_their_pictures_with_or_without_the_key(encoder, tmp_path, monkeypatch):
    rows, random = [(f"X{100 + number}", f"W{number}", number % 5) for number in range(40)], np.random.default_rng(0)
    for seed, (name, _, _) in enumerate(rows):
        write(tmp_path / f"a/{name}.jpg", copy_of(blastocyst(seed), random))
    write_sheet(tmp_path / "a.csv", "embryo,patient,y", rows)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(EmbryoflowError, match=r"\(0 known by their IDs, [1-9]\d* by their pictures"):
        select(tmp_path, encoder, 0)
    clinic(tmp_path / "strangers", rows, 500)
    assert "could not be checked for test patients by ID" in select(tmp_path / "strangers", encoder, 0)[0]


def test_an_exported_split_lets_the_weights_be_used_again(encoder, tmp_path):
    clinic(tmp_path, [(name, f"renamed {patient}", label) for name, patient, label in ROWS])
    rest = starting_from(encoder).replace("[split]", f"[split]\nfile = '{encoder.parents[2]}/split.csv'")
    assert run_in(tmp_path, SOURCE, rest=rest, until="select")


def test_an_encoder_from_the_hub_is_guarded_too(encoder, tmp_path):
    recipe = write_recipe(clinic(tmp_path), SOURCE, rest=starting_from("lab/encoder", 1))
    with hub(encoder, tmp_path) as environment:
        check = [*EMBRYOFLOW, "check", recipe]
        refused = subprocess.run(check, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "lab/encoder were trained on" in refused.stderr


def test_no_model_encoder_or_report_holds_an_id_a_path_or_a_hash_that_anyone_can_test(encoder, tmp_path):
    start = shutil.copytree(encoder, tmp_path / "dr-smith-weights")
    run = run_in(clinic(tmp_path), SOURCE + f"leave_out = ['{ROWS[0][1]}']", rest=starting_from(start))
    results = api.export(run, tmp_path / "results").parent
    secrets = [
        str(tmp_path),
        "dr-smith",
        *(it for name, patient, _ in ROWS for it in (name, patient, fingerprint(patient))),
    ]
    files = [results / "report.html", *results.glob("models/**/*.*"), *encoder.parent.rglob("*.*")]
    assert sum(path.name == "patients.json" for path in files) == 4
    for path in files:
        text = path.read_bytes().lower()
        assert not [secret for secret in secrets if secret.lower().encode() in text], path
    inherited = json.loads((start / "patients.json").read_text())
    assert set(inherited) <= set(json.loads((results / "models/t/m/patients.json").read_text()))
    assert (api.score(results / "models/t/m", tmp_path / "a")["status"] == "ok").all()
    both = pd.read_parquet(results / "predictions.parquet").merge(pd.read_csv(results / "split.csv"), on="embryo")
    assert both["patient_x"].tolist() == both["patient_y"].tolist() == both["group_y"].tolist()


def test_the_report_and_the_card_claim_no_patient_where_none_is_named(tmp_path):
    run = run_in(clinic(tmp_path), "sheet = 'a.csv'", rest=TINY)
    results = api.export(run, tmp_path / "results").parent
    for name in ("report.html", "models/t/m/README.md"):
        assert "No patient is named for 40 embryos of a" in (results / name).read_text()
