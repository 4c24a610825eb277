import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from embryoflow.components.ingest.left_out import LeftOut
from embryoflow.components.ingest.sources import read_sources
from embryoflow.components.ingest.spec import IngestSettings
from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.store import Store
from tests.support import drawn_jpeg, write

CLEAN = "Name,Patient,Age,Grade\n007,p1,31.5,3\nb,p1,31.5,4\nc,p2,40,\n"
COLUMNS = {"embryo": "Name", "patient": "Patient", "age": "Age"}


def ingest(folder, files=(), sheet=None, used=(), left=None, **source):
    for name in files:
        write(folder / "images" / name, name)
    if sheet is not None:
        source = {
            "sheet": str(sheet if isinstance(sheet, Path) else write(folder / "sheet.csv", sheet)),
            "columns": COLUMNS,
        } | source
    sources = [{"name": "clinic", "images": str(folder / "images")} | source]
    return read_sources(IngestSettings(sources=sources, columns=used), str, {}, Store("/"), left or LeftOut())


def stills(folder, sheet=None, **options):
    return ingest(folder, ["007.JPG", "b.png", "c.tif", "Thumbs.db", "._b.png"], sheet, ("Grade",), **options)


def summary(intake):
    return intake.embryos[["embryo", "patient", "age"]].to_numpy().tolist(), intake.labels["value"].tolist()


EXPECTED = ([["007", "p1", 31.5], ["b", "p1", 31.5], ["c", "p2", 40]], ["3", "4", ""])


@pytest.mark.parametrize(
    "sheet",
    [
        CLEAN,
        "\ufeffName;Patient;Age;Grade;\r\n007;p1;31,5;3;\r\n;;;;\r\nb;p1;31,5;4;\r\nc;p2;40;;\r\n",
        "Our embryos\n\n NAME \tpatient\tAGE\tgrade\n\t\tyears\t\n007.jpg\tp1\t31.5\t3\nB\t p1\t31.5\t4\nc\tp2\t40\n",
        CLEAN.replace("007", "7") + "b,p1,31.5,4\n",
    ],
)
def test_a_sheet_as_people_save_it_reads_as_a_clean_one(tmp_path, sheet):
    assert summary(stills(tmp_path, sheet)) == EXPECTED


def test_a_workbook_reads_as_the_same_csv(tmp_path):
    book = openpyxl.Workbook()
    page = book.create_sheet("data")
    page.append(["Our embryos"])
    for row in [["Name", "Patient", "Age", "Grade"], ["007", "p1", 31.5, 3.0], ["b", None, 31.5, 4], ["c", "p2", 40]]:
        page.append([None, *row])
    page.merge_cells("C3:C4")
    book.save(tmp_path / "book.xlsx")
    assert summary(stills(tmp_path, tmp_path / "book.xlsx")) == EXPECTED


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        (CLEAN.replace("Patient", "Patients"), 'no column "Patient". Did you mean "Patients"'),
        (CLEAN.replace("Grade", "Grades"), 'no column "Grade" in sheet.csv. Did you mean "Grades"'),
        (
            CLEAN.replace("40", "10.Sep"),
            'row 4, column "Age": "10.Sep" looks like a number that Excel turned into a date',
        ),
        (CLEAN.replace("40", "1984"), "row 4.*1984 is not an age"),
        (CLEAN.replace("31.5", "31,5"), "row 2 has more cells"),
        (CLEAN.replace("p2", "Zoë").encode("cp1252"), "name its encoding"),
        ("Name,Patient,Age,Grade\nx,p,30,1\n", "names an embryo"),
    ],
)
def test_a_faulty_sheet_is_refused_with_its_cause(tmp_path, sheet, cause):
    with pytest.raises(EmbryoflowError, match=cause):
        stills(tmp_path, sheet)


def test_an_embryo_whose_patient_is_unknown_or_disputed_is_left_out(tmp_path):
    left = LeftOut()
    intake = stills(tmp_path, "Name,Patient,Age,Grade\n007,p1,30,3\nb,p1,30,4\nb,p2,30,4\nz,p3,30,1\n", left=left)
    assert intake.frames["embryo"].tolist() == ["007"]
    assert left.table().groupby("subject")["item"].agg(sorted).to_dict() == {
        "embryos": ["b", "c"],
        "rows": ["sheet.csv, row 3", "sheet.csv, row 4", "sheet.csv, row 5"],
    }


def test_a_withdrawn_patient_leaves_no_frame_and_a_typo_is_caught(tmp_path):
    assert stills(tmp_path, CLEAN, leave_out=["P1"]).frames["embryo"].tolist() == ["c"]
    with pytest.raises(EmbryoflowError, match="no such patient"):
        stills(tmp_path, CLEAN, leave_out=["p11"])


@pytest.mark.parametrize(
    ("source", "file", "expected"),
    [
        (
            {"layout": "nantes"},
            "embryo_dataset_F-15/AA8-7/D2013.01.28_S07_I1_WELL7_RUN10.jpeg",
            ["AA8-7", 10, np.nan, -15],
        ),
        ({"layout": "cornell_timelapse"}, "786_0288_95.2_SB_0.jpg", ["786", 288, 95.2, 0]),
        ({"layout": "cornell_stills"}, "good/339_-30_3A-A-.jpg", ["339", 0, np.nan, -30]),
        (
            {"layout": "embryoscope", "start_hours": 2, "interval_minutes": 20},
            "S1/WELL01/F15/010.jpg",
            ["S1_01", 10, 5, 15],
        ),
        ({"pattern": "{embryo} (x)/t{hours}.png"}, "é1 (x)/t7,5.PNG", ["é1", 27000, 7.5, 0]),
    ],
)
def test_paths_give_embryo_moment_hours_and_plane(tmp_path, source, file, expected):
    frame = ingest(tmp_path, [file], **source).frames.iloc[0]
    np.testing.assert_equal(frame[["embryo", "moment", "hours", "focal"]].tolist(), expected)


def test_files_that_cannot_be_told_apart_are_refused(tmp_path):
    with pytest.raises(EmbryoflowError, match="same frame of the same embryo"):
        ingest(tmp_path, ["one/1.jpg", "two/1.jpg"])


def test_nantes_side_files_give_stages_and_hours(tmp_path):
    write(tmp_path / "images/notes/A1-2_phases.csv", "t2,1,2\nt3,3,3\n")
    write(tmp_path / "images/time/A1-2_timeElapsed.csv", "frame_index,time\n1,20.5\n2,21\n3,21.5\n")
    intake = ingest(tmp_path, [f"set/A1-2/D_WELL2_RUN{run}.jpeg" for run in (1, 2, 3, 4)], layout="nantes")
    assert dict(intake.stages[["moment", "stage"]].to_numpy().tolist()) == {1: "t2", 2: "t2", 3: "t3"}
    np.testing.assert_equal(intake.frames.sort_values("moment")["hours"].tolist(), [20.5, 21, 21.5, np.nan])
    assert intake.embryos["patient"].tolist() == ["A1"]


def test_the_three_forms_of_mask_agree(tmp_path):
    labels = np.zeros((20, 30), np.uint8)
    labels[2:9, 4:15], labels[12:, :] = 3, 1
    square = {"label": "TE_1", "points": [[4, 2], [14, 2], [14, 8], [4, 8]]}
    other = {"label": "icm", "points": [[0, 15], [9, 15], [9, 19]]}
    write(tmp_path / "m/a.png", imaging.png(labels))
    write(tmp_path / "n/a mask.png", imaging.png((labels == 3).astype(np.uint8)))
    write(tmp_path / "m/a.json", json.dumps({"imageHeight": 20, "imageWidth": 30, "shapes": [square, other]}))
    masks = {
        "labelled": {"path": f"{tmp_path}/m/{{embryo}}.png", "value": 3},
        "alone": f"{tmp_path}/n/{{embryo}} mask.png",
        "polygons": {"path": f"{tmp_path}/m/{{embryo}}.json", "label": "te_*"},
    }
    found = ingest(tmp_path, ["a.jpg"], masks=masks).masks["png"]
    assert [np.array_equal(imaging.decode_stored(png) > 0, labels == 3) for png in found] == [True] * 3


def test_real_folders_and_the_workbook_read_as_they_are(real_data):
    sources = [
        {"name": name, "images": str(real_data / name), "layout": name}
        for name in ("nantes", "cornell_stills", "cornell_timelapse")
    ]
    sources.append(
        {
            "name": "sfu",
            "images": f"{real_data}/sfu/images",
            "sheet": f"{real_data}/sfu/MasterlistAug30-2017.xlsx",
            "columns": {"embryo": "File Name"},
        }
    )
    intake = read_sources(
        IngestSettings(sources=sources, columns=["Expansion"]), str, {}, Store("/"), left := LeftOut()
    )
    counts = intake.frames.merge(intake.embryos).groupby("cohort")["embryo"].agg(["nunique", "size"])
    assert counts.T.to_dict("list") == {
        "nantes": [7, 345],
        "cornell_stills": [12, 84],
        "cornell_timelapse": [1, 57],
        "sfu": [198, 198],
    }
    assert (len(intake.labels), set(intake.labels["value"]), (left.table()["subject"] == "rows").sum()) == (
        198,
        {"2", "3", "4"},
        51,
    )
    assert intake.embryos["patient"].str.endswith("R12-0173").sum() == 2


def test_with_no_patient_named_what_look_like_siblings_are_one_patients(tmp_path):
    siblings = ["R12-0173a", "R12-0173B", "R12-0173 left", "R12-0173_2", "R12-0173-e11", "R12-0173_3b"]
    others = ["R12-0174", "embryo_1", "embryo_2", "left", "17"]
    files = [f"{name}.jpg" for name in siblings + others]
    patients = ingest(tmp_path, files).embryos.set_index("embryo")["patient"]
    assert patients.to_dict() == dict.fromkeys(siblings, "R12-0173") | {name: name for name in others}
    assert ingest(tmp_path, patient_pattern="(.+)").embryos["patient"].is_unique


def test_an_embryo_with_no_patient_takes_its_namesakes(tmp_path):
    write(tmp_path / "films/7b.jpg", "film")
    write(tmp_path / "stills/7b.jpg", "still")
    sheet = {"sheet": str(write(tmp_path / "sheet.csv", CLEAN.replace("b,", "7b,"))), "columns": COLUMNS}
    sources = [
        {"name": "films", "images": f"{tmp_path}/films"},
        {"name": "stills", "images": f"{tmp_path}/stills"} | sheet,
    ]
    embryos = read_sources(IngestSettings(sources=sources), str, {}, Store("/"), LeftOut()).embryos
    assert embryos[["embryo", "patient"]].to_numpy().tolist() == [["films/7b", "p1"], ["stills/7b", "p1"]]


def test_a_mask_of_another_size_than_its_image_is_refused(tmp_path):
    write(tmp_path / "images/a.jpg", drawn_jpeg(side=64))
    write(tmp_path / "m/a.png", imaging.png(np.ones((128, 100), np.uint8)))
    with pytest.raises(EmbryoflowError, match="is 100 x 128 pixels, but its image is 64 x 64"):
        ingest(tmp_path, masks={"embryo": f"{tmp_path}/m/{{embryo}}"})


def test_an_open_document_workbook_reads_as_the_same_csv(tmp_path):
    spaces = " ".join(
        f'xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"' for it in ("office", "table", "text")
    )
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row.split(',')))}</table:table-row>" for row in CLEAN.split()
    )
    page = f'<table:table table:name="S">{rows}</table:table>'
    body = f"<office:body><office:spreadsheet>{page}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f"<office:document-content {spaces}>{body}</office:document-content>")
    assert summary(stills(tmp_path, tmp_path / "book.ods")) == EXPECTED


def test_a_name_that_lost_its_last_zero_is_matched_if_that_is_clear(tmp_path):
    options = {"sheet": "embryo,y\n1.1,a\n1.2,b\n", "used": ["y"], "columns": {}}
    labels = ingest(tmp_path, ["1.10.jpg", "1.2.jpg"], **options).labels
    assert labels[["embryo", "value"]].to_numpy().tolist() == [["1.10", "a"], ["1.2", "b"]]
    with pytest.raises(EmbryoflowError, match=r"may be the embryo 1\.1 or 1\.10"):
        ingest(tmp_path, ["1.1.jpg"], **options)


def test_a_path_field_is_a_column_in_any_letter_case_unless_an_embryos_files_differ_in_it(tmp_path):
    files = ["e1_0_4AA.jpg", "e1_15_4AA.jpg", "e2_0_3BB.jpg", "e2_15_5AA.jpg"]
    labels = ingest(tmp_path, files, used=["GRADE"], layout="cornell_stills").labels
    assert labels[["embryo", "column", "value"]].to_numpy().tolist() == [["e1", "GRADE", "4AA"]]


def test_a_nantes_couple_is_one_patient_in_all_her_cycles(tmp_path):
    files = [
        f"set/QQ100-{ending}/D{place}_WELL1_RUN1.jpeg" for place, ending in enumerate(["1-3", "2-6", "7", "_10", "7T"])
    ]
    assert set(ingest(tmp_path, files, layout="nantes").embryos["patient"]) == {"QQ100"}
