import json

import pandas as pd
import pytest

from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.shared.errors import EmbryoflowError
from tests.support import TINY, run_in, table, write_recipe, write_sheet, write_stills

SOURCE = "sheet = 's.csv'\ncolumns = { embryo = 'embryo', patient = 'patient' }"
PARTS = ["fold0", "fold1", "test"] * 4
TASKS = TINY.replace("folds = 2", "folds = 2\nfile = 'split.csv'") + "[tasks.all]\nkind = 'regression'\ncolumn = 'y'\n"


def two_clinics(folder, shift=0):
    """Twelve patients, each with an embryo in a and one in b. `shift` changes the labels of b."""
    rows = []
    for first_seed, source in ((0, "a"), (50, "b")):
        names = [f"{source}{number + 100}" for number in range(len(PARTS))]
        write_stills(folder / source, names, first_seed)
        shifted = shift if source == "b" else 0
        rows += [(name, f"p{number}", number % 5 + shifted, PARTS[number]) for number, name in enumerate(names)]
    for name in ("s.csv", "split.csv"):
        write_sheet(folder / name, "embryo,patient,y,part", rows)
    return folder


def run_with(folder, *overrides, until=None):
    return run_in(folder, SOURCE, SOURCE, rest=TASKS, overrides=overrides, until=until)


def test_a_cohort_is_external_to_one_task_and_only_its_test_patients_are_scored(tmp_path):
    run = run_with(two_clinics(tmp_path), "tasks.t.external='b'", until="finetune-t")
    counts = {
        task: table(run, "select", f"samples-{task}").value_counts(["cohort", "part"]).to_dict()
        for task in ("t", "all")
    }
    assert counts["all"] == {(cohort, part): 4 for cohort in "ab" for part in PARTS}
    assert counts["t"] == {("a", "fold0"): 4, ("a", "fold1"): 4, ("a", "test"): 4, ("b", "external"): 4}
    predictions = table(run, "finetune-t-m", "predictions")
    assert set(predictions["patient"][predictions["cohort"] == "b"]) == {"p2", "p5", "p8", "p11"}
    assert table(run, "select", "left_out")[["task", "embryos"]].to_numpy().tolist() == [["t", 8]]

    relabelled = run_with(two_clinics(tmp_path, shift=100), "tasks.t.external='b'", until="finetune-t")
    again = table(relabelled, "finetune-t-m", "predictions")
    assert not again["target"].equals(predictions["target"])
    pd.testing.assert_series_equal(again["prediction"], predictions["prediction"])


def test_an_external_cohort_that_is_misspelt_or_has_nothing_to_test_is_named(tmp_path):
    with pytest.raises(EmbryoflowError, match=r'`external` names "bb", which is no.*Did you mean "b"\?'):
        run_with(two_clinics(tmp_path), "tasks.t.external='bb'", until="select")
    sheet = pd.read_csv(tmp_path / "s.csv")
    sheet.assign(y=sheet["y"].mask(sheet["embryo"].str.startswith("b"))).to_csv(tmp_path / "s.csv", index=False)
    run = run_with(tmp_path, "tasks.t.external='b'", until="select")
    evidence = json.loads(run.artifact(("select",), "evidence").read())
    assert evidence == ["In t, no test patient of the external cohort b has a sample."]


def test_a_source_that_is_divided_into_cohorts_cannot_be_named_for_them(tmp_path):
    recipe = write_recipe(tmp_path, SOURCE, "sheet = 's.csv'\ncolumns.cohort = 'Site'", rest=TINY)
    assert load_recipe(recipe, ["tasks.t.external=['Valencia']"])
    with pytest.raises(EmbryoflowError, match="List its cohorts"):
        load_recipe(recipe, ["tasks.t.external='b'"])
