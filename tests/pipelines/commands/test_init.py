import tomllib

import numpy as np
import openpyxl
import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.commands.check import steps
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.shared.errors import EmbryoflowError
from tests.support import OFFLINE, command, write

ROWS = np.arange(120)
WOMAN = ROWS // 3
NAMES = [f"E{row:04}" for row in ROWS]
OUTCOME = {"Live birth": ROWS % 2}


def touch(folder, names):
    for name in names:
        write(folder / "images" / (name if "." in name[-5:] else f"{name}.jpg"), name)


def init(folder, columns=None, names=NAMES, above="", **answers):
    touch(folder, names)
    sheet = columns if columns is None or not isinstance(columns, dict) else folder / "sheet.csv"
    if isinstance(columns, dict):
        write(sheet, above + pd.DataFrame(columns).to_csv(index=False))
    (folder / "study.toml").unlink(missing_ok=True)
    api.init(folder / "images", folder / "study.toml", sheet, **answers)
    recipe = tomllib.loads((folder / "study.toml").read_text())
    return recipe["sources"][0], recipe.get("tasks", {})


DECOYS = {
    "Record ID": 900 + ROWS,
    "Hospital ID": WOMAN % 8,
    "Spouse age": 30 + WOMAN % 7,
    "Spenderin": np.where(WOMAN % 5, "nein", "ja"),
    "Partner age": 41 + WOMAN % 9,
    "Patient BMI": (19 + WOMAN * 0.3).round(1),
    "Subjective score": ROWS % 5,
    "Embryo age (days)": 5,
    "Cycle day": 10 + WOMAN % 6,
    "Treatment": np.where(WOMAN % 2, "IVF", "ICSI"),
    "Donor": np.where(WOMAN % 5, "no", "yes"),
    "Embryologist": np.where(WOMAN % 2, "AB", "CD"),
}


@pytest.mark.parametrize(
    "titles",
    [
        ("Patient ID", "Patient age", "Cycle ID", "Donor ID"),
        ("PatientID", "MaternalAge", "TreatmentNo", "Egg donor"),
        ("hospital_number", "age_at_opu", "opu_id", "donor_code"),
        ("N° dossier", "Âge", "Cycle", "Donneuse"),
        ("患者编号", "年龄", "周期编号", "供卵者"),
        ("Zzz", "AGE", "cycle #", "DONORID"),
    ],
)
def test_each_role_is_found_among_columns_with_like_titles(tmp_path, titles):
    values = [
        [f"W{it}" for it in WOMAN],
        25 + WOMAN % 15,
        5000 + ROWS // 2,
        [f"D{it % 4}" if it > 30 else "" for it in WOMAN],
    ]
    source, _ = init(tmp_path, DECOYS | dict(zip(titles, values, strict=True)) | {"x": NAMES} | OUTCOME)
    assert source["columns"] == dict(zip(("patient", "age", "cycle", "donor"), titles, strict=True)) | {"embryo": "x"}
    assert source["cycle_numbers"] is False


def test_cycles_that_count_from_one_are_written_down_as_such(tmp_path):
    assert init(tmp_path, {"Embryo": NAMES, "Patient": WOMAN, "Cycle": 1 + ROWS % 2})[0]["cycle_numbers"] is True


@pytest.mark.parametrize(
    ("columns", "question", "answer"),
    [
        (
            {"Patient age": 25 + WOMAN % 15, "Donor age": 22 + WOMAN % 5},
            '--age "Patient age", --age "Donor age"',
            {"age": "donor age"},
        ),
        (
            {"Patient ID": WOMAN, "Subject no": ROWS % 40},
            '--patient "Patient ID", --patient "Subject no"',
            {"patient": "Subject no"},
        ),
        ({"Kadin": WOMAN}, '--patient "Kadin", or --patient none', {"patient": "Kadin"}),
    ],
)
def test_where_it_cannot_tell_it_names_the_candidates_and_takes_the_answer(tmp_path, columns, question, answer):
    with pytest.raises(EmbryoflowError, match=question):
        init(tmp_path, {"Embryo": NAMES} | columns)
    ((role, title),) = answer.items()
    assert init(tmp_path, {"Embryo": NAMES} | columns, **answer)[0]["columns"][role].lower() == title.lower()
    assert init(tmp_path, {"Embryo": NAMES} | columns, **{role: "none"})[0]["columns"] == {"embryo": "Embryo"}


@pytest.mark.parametrize("above", ["", "Our embryos\n\n", "Embryo,,\n", "Exported,2024-03-01,by the lab\n"])
def test_the_header_is_found_although_the_first_embryos_have_no_image(tmp_path, above, monkeypatch):
    monkeypatch.setattr(steps, "network_problems", lambda *_: [])  # which imports torch anew each time
    columns = {
        "Embryo": NAMES,
        "Patient": [f"W{it}" for it in WOMAN],
        "Born": np.where(ROWS % 2, "yes", "no"),
        "y": ROWS % 5,
    }
    source, _ = init(tmp_path, columns, NAMES[40:], above)
    assert source["columns"] == {"embryo": "Embryo", "patient": "Patient"}
    assert not api.check(tmp_path / "study.toml", overrides=[OFFLINE]).problems


def test_grades_become_ordinal_tasks_and_a_gardner_grade_three_that_read_every_row(tmp_path):
    gardner = ["4AB", "3BA", "3 bb", "5BA", "4A/BC", "3-4B+B", "2", "4AA?", "morula", "", "4A/A", "5CB", "D", "B", "6"]
    columns = {
        "Embryo": NAMES,
        "Gardner": np.resize(gardner, len(NAMES)),
        "Quality": np.resize(["Good", "poor", "fair"], len(NAMES)),
        "Cells": 6 + ROWS % 4,
        "Diameter": 140 + ROWS % 37,
    }
    _, tasks = init(tmp_path, columns)
    assert {name: (task["kind"], task.get("classes")) for name, task in tasks.items()} == {
        "gardner_expansion": ("ordinal", [*"123456"]),
        "gardner_icm": ("ordinal", ["A", ["B", "B+"], "C"]),
        "gardner_te": ("ordinal", [*"ABC"]),
        "quality": ("ordinal", ["poor", "fair", "good"]),
        "cells": ("ordinal", [*"6789"]),
        "diameter": ("regression", None),
    }
    labels = pd.DataFrame({"embryo": gardner, "column": "Gardner", "value": gardner, "origin": ""})
    parts = [it.task for name, it in load_recipe(tmp_path / "study.toml").tasks.items() if name.startswith("gardner")]
    read = [task.read_targets(labels, "").map(dict(enumerate(task.class_names))).reindex(gardner) for task in parts]
    assert read[0].fillna("-").str.cat([it.fillna("-") for it in read[1:]]).tolist() == [
        *("4AB", "3BA", "3BB", "5BA", "4-C", "-BB", "2--", "---", "---", "---", "4AA", "5CB", "---", "---", "---")
    ]


def test_a_part_of_a_gardner_grade_that_has_its_own_column_is_one_task(tmp_path):
    letters = np.resize([*"ABC"], len(NAMES))
    columns = {"Embryo": NAMES, "Grade": [f"{3 + row % 2}{it}B" for row, it in enumerate(letters)], "ICM": letters}
    assert list(init(tmp_path, columns)[1]) == ["grade_expansion", "icm"]


def test_long_titles_get_names_of_their_own_and_a_stray_cell_is_ignored(tmp_path):
    columns = {
        f"Blastocyst morphology grade day {day}": np.resize(["3AB", "4BA"][::step], 120)
        for day, step in ((5, 1), (6, -1))
    }
    columns |= {"TE": ["?", *np.resize([*"ABC"], 119)], "ICM": ROWS % 3}
    _, tasks = init(tmp_path, {"Embryo": NAMES} | columns)
    assert len(tasks) == 8
    assert tasks["te"]["ignore"] == ["?"]
    assert (tasks["icm"]["classes"], tasks["icm"]["better"]) == ([*"012"], "lower")


def test_a_sheet_with_no_titles_is_refused(tmp_path):
    sheet = write(tmp_path / "sheet.csv", "".join(f"{name},yes\n" for name in NAMES))
    with pytest.raises(EmbryoflowError, match="no row of titles"):
        init(tmp_path, sheet, NAMES[2:])


def test_a_running_number_is_not_taken_for_the_image(tmp_path):
    shuffled, names = np.random.default_rng(0).permutation(ROWS), list(map(str, ROWS))
    assert init(tmp_path, {"No.": ROWS, "Image": shuffled}, names)[0]["columns"] == {"embryo": "Image"}
    assert init(tmp_path, {"No.": ROWS, "z": [f"{it}.jpg" for it in shuffled]}, names)[0]["columns"] == {"embryo": "z"}
    with pytest.raises(EmbryoflowError, match=r'--embryo "No.", --embryo "z"'):
        init(tmp_path, {"No.": ROWS, "z": shuffled}, names)
    assert command("init", "images", "--sheet", "sheet.csv", "--embryo", "Z", cwd=tmp_path).returncode == 0


def test_ids_and_dates_are_no_tasks_and_codes_for_none_are_ignored(tmp_path):
    columns = {
        "Embryo": NAMES,
        "No.": ROWS,
        "Sample": 700_100 + ROWS,
        "When": 20240101 + ROWS % 28,
        "Biopsy date": 45000 + ROWS,
    }
    columns |= {"Year": 2012 + ROWS % 5, "Slide": ROWS % 7, "Expansion": np.array([-1, 1, 2, 3, 4, 99])[ROWS % 6]}
    columns |= {"No. of cells": 4 + ROWS % 6, "活产": ROWS % 2, "妊娠": ROWS % 2}
    _, tasks = init(tmp_path, columns)
    assert [task["column"] for task in tasks.values()] == ["Expansion", "No. of cells", "活产", "妊娠"]
    assert tasks["expansion"]["ignore"] == [-1, 99]


PAIRS = {"Woman": [f"W{it}" for it in WOMAN], "Number": 1 + ROWS % 3}
FILMS = [f"{name}/Frame{frame:03}" for name in NAMES[:9] for frame in range(25)]


@pytest.mark.parametrize(
    ("names", "columns", "expected"),
    [
        (
            [f"W{it // 3}-{1 + it % 3:02}" for it in ROWS],
            PAIRS,
            {"columns": {"embryo": ["Woman", "Number"], "patient": "Woman"}},
        ),
        (
            [f"W{it // 3}/{1 + it % 3}" for it in ROWS],
            PAIRS,
            {"pattern": "**/{patient}/{embryo}", "named_by": ["patient", "embryo"]},
        ),
        ([f"W{it // 3}/{NAMES[it]}" for it in ROWS], {"Embryo": NAMES}, {"pattern": "**/{patient}/{embryo}"}),
        ([f"{['good', 'poor'][it % 2]}/{NAMES[it]}" for it in ROWS], {"Embryo": NAMES}, {"layout": "stills"}),
        ([f"{name}/photo" for name in NAMES], {"Embryo": NAMES}, {"pattern": "**/{embryo}/*"}),
        (
            [f"{name}_{frame}" for name in NAMES for frame in (1, 2)],
            {"Embryo": NAMES},
            {"pattern": "**/{embryo}_{frame}"},
        ),
        ([f"W{it // 3}/E{1 + it % 3}" for it in ROWS], PAIRS, {"pattern": "**/{patient}/E{embryo}"}),
        (
            [f"{name}/{hour} hpi.jpg" for name in NAMES for hour in (9.5, 11.5)],
            {"Embryo": NAMES},
            {"pattern": "**/{embryo}/{hours} hpi"},
        ),
        (
            [f"{name}/F{focal}" for name in NAMES for focal in (-15, 0)],
            {"Embryo": NAMES},
            {"pattern": "**/{embryo}/F{focal}"},
        ),
        (FILMS, {"Embryo": NAMES}, {"pattern": "**/{embryo}/Frame{frame}"}),
        (FILMS, None, {"pattern": "**/{embryo}/Frame{frame}"}),
        ([f"P{it // 3}_{1 + it % 3}_D5" for it in ROWS], None, {"layout": "stills"}),
        ([f"{name}_{focal}_4AA" for name in NAMES for focal in (-15, 0, 15)], None, {"layout": "cornell_stills"}),
        ([f"{name}.avi" for name in NAMES], {"Embryo": NAMES}, {"layout": "video"}),
    ],
)
def test_the_files_are_read_in_the_way_that_the_sheet_bears_out(tmp_path, names, columns, expected):
    source, _ = init(tmp_path, columns, names)
    assert {key: source.get(key) for key in expected} == expected


def test_folders_of_a_few_numbered_files_may_be_patients_or_films(tmp_path):
    names = [f"W{it // 3}/{1 + it % 3}" for it in ROWS]
    with pytest.raises(EmbryoflowError, match=r"\{patient\}/\{embryo\}\" gives 120 .*\{frame\}\" gives 40 embryos"):
        init(tmp_path, None, names)
    assert init(tmp_path, None, names, pattern="{embryo}/{frame}")[0]["pattern"] == "{embryo}/{frame}"


def test_a_hidden_worksheet_and_repeated_titles_are_passed_over_and_two_worksheets_are_a_question(tmp_path):
    book = openpyxl.Workbook()
    for page in (book.active, book.create_sheet("new")):
        for row in [["Embryo", "Notes", "Notes", "y"], *([name, "", "", it % 2] for it, name in enumerate(NAMES))]:
            page.append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(EmbryoflowError, match=r"worksheets Sheet, new. Choose one with --worksheet"):
        init(tmp_path, tmp_path / "book.xlsx")
    assert init(tmp_path, tmp_path / "book.xlsx", worksheet="NEW")[0]["worksheet"] == "new"
    book.active, book["Sheet"].sheet_state = 1, "hidden"
    book.save(tmp_path / "book.xlsx")
    assert list(init(tmp_path, tmp_path / "book.xlsx")[1]) == ["y"]


def test_real_folders_and_sheets_need_no_answer(real_data, tmp_path):
    def written(name, images, sheet=None):
        api.init(real_data / images, tmp_path / f"{name}.toml", sheet and real_data / sheet)
        return tomllib.loads((tmp_path / f"{name}.toml").read_text())

    sfu = written("sfu", "sfu/images", "sfu/MasterlistAug30-2017.xlsx")
    assert sfu["sources"][0]["columns"] == {"embryo": "File Name"}
    assert list(sfu["tasks"]) == ["expansion", "icm", "te"]
    for layout in ("nantes", "cornell_stills", "cornell_timelapse"):
        assert written(layout, layout)["sources"][0]["layout"] == layout
    clinical = real_data / "kromp/Clincial_annotations.csv"
    source, _ = init(
        tmp_path, clinical, pd.read_csv(clinical, sep=";", encoding="latin-1")["Image"].dropna(), encoding="latin-1"
    )
    assert source["columns"] == {"embryo": "Image", "age": "Age"}


@pytest.mark.parametrize(
    ("title", "values"),
    [
        ("Day", [3, 5, 6]),
        ("Day of transfer", ["3", "5,0", ""]),
        ("d", [4, 5]),
        ("Stadium", ["Tag 3", "TAG 5"]),
        ("Incubator no.", [1, 2, 3]),
        ("Microscope", ["Nikon", "Olympus"]),
        ("ET", ["Fresh", "FET", "frozen-thawed"]),
        ("Fresh/frozen", [0, 1]),
    ],
)
def test_a_day_a_device_or_freezing_becomes_a_subgroup_and_no_task(tmp_path, title, values):
    decoys = {"Cycle day": 10 + ROWS % 4, "Day 5 expansion": 2 + ROWS % 4, "Incubator well": ROWS % 6, "Camera": "A"}
    decoys |= {"Fate": np.resize(["frozen", "discarded"], 120)}
    _, tasks = init(tmp_path, {"Embryo": NAMES, title: np.resize(values, 120)} | decoys | OUTCOME)
    assert all(task["subgroups"] == [title] for task in tasks.values())
    assert {task["column"] for task in tasks.values()} == {"Cycle day", "Day 5 expansion", "Live birth"}


@pytest.mark.parametrize(
    ("path", "told", "pattern"),
    [
        ("2024/Day {}/{}", None, "**/{day}/{embryo}"),
        ("D{}/export/{}", None, "{day}/**/{embryo}"),
        ("{}_{}", "{day}_{embryo}", "{day}_{embryo}"),
    ],
)
def test_a_day_in_the_paths_becomes_a_subgroup(tmp_path, path, told, pattern):
    names = [path.format(3 + 2 * (row % 2), name) for row, name in enumerate(NAMES)]
    source, tasks = init(tmp_path, {"Embryo": NAMES} | OUTCOME, names, pattern=told)
    assert (source["pattern"], tasks["live_birth"]["subgroups"]) == (pattern, ["day"])
