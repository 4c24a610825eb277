"""`subgroups` and `where`, from the sheet to select's tables."""

import numpy as np
import pandas as pd
import pytest

from embryoflow.components.select.run import select
from embryoflow.components.select.spec import SelectSettings
from embryoflow.pipelines import api
from embryoflow.pipelines.commands.check import steps
from embryoflow.pipelines.config.site import Site
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.tasks.study import Study
from tests.support import TINY, run_in, run_in_process, table, worked, write_recipe, write_sheet, write_stills

ROWS = np.arange(120)
EMBRYOS = [f"e{row:03}" for row in ROWS]
NUMBER = {"kind": "regression", "column": "y"}


def selected(scope, task=NUMBER, rounds=None, **columns):
    """Two embryos a patient, who are 25 to 44 years old. Each column's values repeat down the sheet."""
    sheet = pd.DataFrame({name: np.resize(values, 120) for name, values in ({"y": ROWS % 7} | columns).items()})
    sheet = sheet.astype("str").assign(embryo=EMBRYOS, origin=[f"s.csv, row {row + 2}" for row in ROWS])
    parts = np.resize(["fold0", "fold1", "test"], 60).repeat(2)
    subjects = pd.DataFrame({"embryo": EMBRYOS, "patient": ROWS // 2, "part": parts, "age": 25.0 + ROWS // 6})
    central = pd.DataFrame({"embryo": EMBRYOS, "frame": ROWS, "moment": 0, "hours": 114.0})
    labels = sheet.melt(["embryo", "origin"], var_name="column")
    study = Study(subjects.assign(cycle=None, cohort=np.where(ROWS < 100, "a", "b")), central, labels, None, None)
    entry = {"rounds": {"t": rounds}} if rounds else {"tasks": {"t": task}}
    return select(SelectSettings(**entry, scopes={"t": scope}, folds=2), study)


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        (["5", "5.0", "5,0", "05", "3", "", "n/a", "#N/A"], ["5", "5", "5", "5", "3", "", "", ""]),
        (["21,5", "21.50", "1 200", "-1", "9999"], ["21.5", "21.5", "1200", "", ""]),
        (["Geri +", "GERI +", "Geri\N{NO-BREAK SPACE} +", "miri", "-"], ["Geri +", "Geri +", "Geri +", "miri", ""]),
        (["1", "1,0", "2", "3+", "none"], ["1", "1", "2", "3+", "none"]),
        (["IVF"], ["IVF"]),
        (["", "NA"], ["", ""]),
    ],
)
def test_a_subgroups_values_get_one_readable_spelling(typed, written):
    found = selected({"subgroups": "x"}, x=typed).subgroups["t"]
    assert found["embryo"].tolist() == EMBRYOS
    assert found["subgroup x"].fillna("").tolist() == np.resize(written, 120).tolist()
    assert "" not in set(found["subgroup x"])


def test_only_the_tasks_embryos_are_read_and_the_age_needs_no_column():
    found = selected({"subgroups": ["x", "oocyte age"]}, y=["", *ROWS[1:]], x=["?", *ROWS[1:]]).subgroups["t"]
    assert found.to_numpy().tolist() == [[EMBRYOS[row], f"{row}", f"{25 + row // 6}"] for row in ROWS[1:]]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"lab {row % 51}" for row in ROWS], "holds 51 different texts"),
        ([*(f"Smith {row // 2}" for row in range(12)), *[""] * 108], "6 of its 6 values are each one patient's"),
        ([*(f"Smith {row}" for row in range(0, 20)), *["own"] * 100], "20 of its 21 values are each one patient's"),
        (700_100 + ROWS // 2, "could name patients"),
        (["5", "3", "D5", *["3"] * 117], 's.csv, row 4, column "x": "D5" is not a number'),
        (["1,200", *ROWS[1:]], "decimal mark or a thousands separator"),
    ],
)
def test_a_column_that_is_no_subgroup_is_refused(values, cause):
    with pytest.raises(EmbryoflowError, match=rf"^\[tasks.t\] .*{cause}") as refusal:
        selected({"subgroups": "x"}, x=values)
    assert "Smith" not in str(refusal.value)


DAYS = ["5", "5,0", "3", "6.0", ""]


@pytest.mark.parametrize(
    ("where", "kept", "lost"),
    [
        ({"Day": 5}, ROWS % 5 < 2, {'no value for "Day"': 24, '"Day" other than 5': 48}),
        (
            {"Day": [5, 6], "Method": "icsi"},
            np.isin(ROWS % 5, [0, 1, 3]) & (ROWS % 4 < 2),
            {'no value for "Day"': 24, '"Day" other than 5 or 6': 24, '"Method" other than icsi': 36},
        ),
        ({"Day": {"to": 5}}, ROWS % 5 < 3, {'no value for "Day"': 24, '"Day" above 5': 24}),
        ({"BMI": {"from": 22}}, ROWS % 4 == 1, {'no value for "BMI"': 60, '"BMI" below 22': 30}),
        (
            {"oocyte age": {"from": 30, "to": 37}},
            (ROWS >= 30) & (ROWS < 78),
            {'"oocyte age" below 30': 30, '"oocyte age" above 37': 42},
        ),
    ],
)
def test_where_keeps_the_rows_that_match_counts_the_others_and_reads_none_of_their_labels(where, kept, lost):
    columns = {"Day": DAYS, "Method": ["ICSI", "Icsi.", "IVF", "ivf"], "BMI": ["21,9", "22", "999", "-1"]}
    found = selected({"where": where}, y=np.where(kept, (ROWS % 7).astype(str), "8 cells"), **columns)
    assert found.samples["t"]["embryo"].tolist() == np.array(EMBRYOS)[kept].tolist()
    assert found.funnels["t"].lost == lost


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"Day": [5, 7]}, r'lists "7" for "Day", which no embryo has.\nFound: 5 \(24\), 5,0 \(24\), 3 \(24\)'),
        ({"Day": 3, "x": {"from": 9}}, 'no embryo where "Day" is 3, and "x" is 9 or more'),
        ({"x": {"from": 5}}, 'row 2, column "x": "D5" is not a number'),
        ({"x": 5}, 'row 2, column "x": "D5" is not a number'),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(where, cause):
    with pytest.raises(EmbryoflowError, match=rf"^\[tasks.t\] .*{cause}"):
        selected({"where": where}, Day=DAYS, x=["D5", *["5"] * 119])


def test_an_external_cohort_that_the_filter_empties_is_noted():
    found = selected({"where": {"oocyte age": {"to": 40}}}, NUMBER | {"external": "b"})
    assert found.notes() == ["In t, no test patient of the external cohort b has a sample."]


def test_rounds_take_both_keys():
    kept = ROWS % 5 < 2
    rounds = {"kid": {"column": "KID"}, "scores": {"grader": {"column": "y"}}}
    columns = {name: np.where(kept, (ROWS % 2).astype(str), "pending") for name in ("KID", "y")}
    found = selected({"where": {"Day": 5}, "subgroups": "Day"}, rounds=rounds, Day=DAYS, **columns)
    for rows in (found.samples["t"], found.scores["t"], found.subgroups["t"]):
        assert rows["embryo"].tolist() == np.array(EMBRYOS)[kept].tolist()
    assert set(found.subgroups["t"]["subgroup Day"]) == {"5"}


SHEET = "sheet = 's.csv'\ncolumns = { embryo = 'embryo', patient = 'patient', age = 'Age' }\n"
SOURCES = (SHEET + "pattern = 'D{day}/{embryo}'", SHEET)


@pytest.fixture
def clinics(tmp_path):
    """Only the paths of the source a have a day. The first embryo has two rows, which differ only in `origin`."""
    write_stills(tmp_path / "a", [f"D{3 + 2 * (row % 2)}/{EMBRYOS[row]}" for row in range(24)])
    write_stills(tmp_path / "b", EMBRYOS[24:30], 24)
    rows = [
        (
            EMBRYOS[row],
            f"p{row}",
            30 + row % 9,
            row % 5,
            ["own", "donated"][row % 2],
            ["fold0", "fold1", "test"][row % 3],
        )
        for row in range(30)
    ]
    write_sheet(tmp_path / "split.csv", "embryo,patient,Age,y,origin,part", rows)
    write_sheet(tmp_path / "s.csv", "embryo,patient,Age,y,origin,part", [*rows, (*rows[0][:4], "donated", "fold0")])
    write_recipe(tmp_path, *SOURCES, rest=TINY.replace("folds = 2", "folds = 2\nfile = 'split.csv'"))
    return tmp_path


def test_subgroups_come_from_paths_and_sheets_and_a_filtered_model_scores_without_them(clinics):
    site = Site(store=str(clinics / "store"))
    first = run_in_process(clinics / "study.toml", site, until="finetune")
    divided = run_in_process(clinics / "study.toml", site, ["tasks.t.subgroups=['Day', 'origin', 'Age']"])
    assert worked(divided) == {"ingest", "select", "evaluate"}
    found = table(divided, "select", "subgroups-t").fillna("").to_dict("list")
    assert found == {
        "embryo": EMBRYOS[:30],
        "subgroup Day": ["3", "5"] * 12 + [""] * 6,
        "subgroup origin": ["", "donated", *["own", "donated"] * 14],
        "subgroup oocyte age": [f"{30 + row % 9}" for row in range(30)],
    }

    filtered = run_in_process(clinics / "study.toml", site, ["tasks.t.where={day=5, Age={to=40}}"])
    assert table(filtered, "select", "samples-t")["embryo"].tolist() == EMBRYOS[1:24:2]
    assert table(filtered, "split", "split").equals(table(first, "split", "split"))
    model = api.export(filtered, clinics / "results").parent / "models/t/m"
    assert api.score(model, clinics / "b")["prediction"].notna().sum() == 6


def test_check_shows_the_subgroups_and_refuses_before_any_step(clinics, monkeypatch):
    monkeypatch.setattr(steps, "network_problems", lambda *_: [])

    def check(*overrides):
        return api.check(clinics / "study.toml", Site(store=str(clinics / "store")), overrides)

    shown = check("tasks.t.subgroups=['day', 'age']").tables["Subgroups"].to_numpy().tolist()
    assert shown == [["t", "day", "3 (12), 5 (12)", 6], ["t", "oocyte age", "30 to 38", 0]]
    assert 'Did you mean "day"?' in check("tasks.t.subgroups='days'").problems[0]
    assert "Found: 3 (12), 5 (12)" in check("tasks.t.where.day=6").problems[0]


def test_an_external_source_needs_a_label_and_no_subgroup(clinics):
    write_sheet(clinics / "b.csv", "embryo,origin", [(name, "own") for name in EMBRYOS[24:30]])
    sources, divided = (
        (SOURCES[0] + "\nclinic = 'a'", "sheet = 'b.csv'\nexternal = true\nclinic = 'b'"),
        "tasks.t.subgroups='origin'",
    )
    with pytest.raises(EmbryoflowError, match=r"has none of the tasks' columns: y\."):
        run_in(clinics, *sources, rest=TINY, overrides=[divided], until="ingest")
    assert run_in(
        clinics, *sources, rest=TINY, overrides=["tasks.t={kind='witnessing', subgroups='day'}"], until="ingest"
    )
