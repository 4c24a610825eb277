import numpy as np
import pandas as pd
import pytest

from embryoflow.components.select.outcomes import groups
from embryoflow.components.select.samples import task_samples
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.tasks.frames import frames_at
from embryoflow.shared.tasks.kinds import RegressionTask, StageTask, WitnessingTask
from embryoflow.shared.tasks.labels import Label, read_label
from embryoflow.shared.tasks.outcomes import Outcomes
from embryoflow.shared.tasks.study import Study
from tests.support import table


def labels(**columns):
    rows = [
        (f"e{row}", name, value, f"s.csv, row {row + 2}")
        for name, values in columns.items()
        for row, value in enumerate(values)
    ]
    return pd.DataFrame(rows, columns=["embryo", "column", "value", "origin"])


def test_whole_values_match_whatever_their_case():
    label = Label(column="PGT", positive="euploid", negative=["aneuploid", 0], ignore="mosaic")
    found = read_label(label, labels(PGT=["Euploid", "ANEUPLOID", "0.0", "Mosaic", "NA", ""]), "t", binary=True)
    assert found.to_dict() == {"e0": 1, "e1": 0, "e2": 0}


def test_an_unknown_value_is_an_error_that_lists_what_was_found():
    with pytest.raises(
        EmbryoflowError, match=r'row 4, column "PGT": "mosaic-low" is not.*\nFound: EUP \(2\), mosaic-low \(1\)'
    ):
        read_label(
            Label(column="PGT", positive="EUP", negative="ANU"),
            labels(PGT=["EUP", "EUP", "mosaic-low"]),
            "t",
            True,
        )


def test_gardner_grades_are_taken_apart_and_mapped_as_the_recipe_says():
    grades = labels(G=["4AA", "3A-B", "5 bb", "2B-/CC", "MOR"])
    icm = Label(column="G", grade="icm", values={"A": 1, "A-": 1.5, "B": 2, "B-/C": 2.5}, ignore="MOR")
    assert read_label(icm, grades, "t").tolist() == [1, 1.5, 2, 2.5]
    assert read_label(Label(column="G", grade="expansion", ignore="MOR"), grades, "t").tolist() == [4, 3, 5, 2]


def test_the_nearest_frame_is_taken_within_the_tolerance_or_none():
    hours = [108, 109.6, 111, 107, 113, 96.5]
    central = pd.DataFrame({"embryo": [*"aaabba"], "hours": hours, "frame": range(6), "moment": range(6)})
    image = frames_at(RegressionTask(kind="regression", column="x", hours=110).timing, central, "t")
    assert image[["embryo", "frames"]].to_numpy().tolist() == [["a", [1]]]
    assert frames_at(WitnessingTask(kind="witnessing").timing, central, "t")["frames"].tolist() == [[5, 2]]
    with pytest.raises(EmbryoflowError, match="needs `hours` or `video`"):
        frames_at(RegressionTask(kind="regression", column="x").timing, central, "t")
    with pytest.raises(EmbryoflowError, match="interval_minutes"):
        frames_at(WitnessingTask(kind="witnessing").timing, central.assign(hours=np.nan), "t")


def test_kid_labels_follow_the_embryos_transferred_and_the_sacs_seen():
    sheet = labels(T=[*"12221", "", "", "", "1"], S=[*"12012", "", "", "", ""], D=[*"000001100"], B=[*"111111011"])
    outcomes = Outcomes(transferred="T", sacs="S", discarded={"column": "D"}, blastocyst={"column": "B"})
    found = groups("r", outcomes, sheet, pd.Index(sheet["embryo"].unique())).fillna("").tolist()
    assert found == ["KIDp", "KIDp", "KIDn", "KIDu", "KIDp", "hard-discarded", "discarded", "", ""]


def test_stages_are_balanced_and_failed_frames_are_never_chosen(demo):
    assert table(demo, "select", "samples-stage").groupby(["part", "target"]).size().tolist() == [30] * 24
    boxes = table(demo, "crop", "boxes").set_index("frame")
    assert (boxes["status"] == "empty").any()
    assert set(boxes["status"][table(demo, "select", "frames-stages")["frame"]]) == {"ok"}


def test_frames_beside_a_blank_stage_time_get_no_stage():
    sheet = labels(t2=["10", "10", "10", "30"], t4=["20", "", "20", "20"], tB=["30", "30", "", "40"])
    embryos = sheet["embryo"].unique()
    central = pd.DataFrame([(it, hour) for it in embryos for hour in (15, 25, 35)], columns=["embryo", "hours"])
    central = central.assign(frame=central.index, moment=central["hours"], hours=central["hours"].astype(float))
    subjects = pd.DataFrame({"embryo": embryos, "patient": embryos, "part": "fold0", "cycle": None})
    task = StageTask(kind="stage", stages=["t2", "t4", "tB"], stage_times=True, per_stage=99)
    samples, funnel = task_samples("t", task, Study(subjects, central, sheet, None, None))
    staged = samples.groupby("embryo")[["hours", "target"]].apply(lambda it: dict(it.to_numpy().tolist())).to_dict()
    assert staged == {"e0": {15: 0, 25: 1, 35: 2}, "e1": {35: 2}, "e2": {15: 0}}
    assert funnel.lost == {"stage times that are out of order": 1}
    assert funnel.notes == [
        "In t, 4 frames of 2 embryos are left out, since the time of the stage after theirs is blank."
    ]


def test_a_numbered_part_of_a_grade_cannot_also_be_ignored():
    with pytest.raises(ValueError, match="in more than one"):
        Label(column="Gardner", grade="icm", values={"A": 1, "C": 3}, ignore="C")
