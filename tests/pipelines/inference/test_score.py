"""`score` reads new files as the study read its own."""

import shutil

import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from tests.support import TINY, blastocyst, command, run_in, write, write_sheet, write_stills

WOMEN = range(1, 21)


def trained(folder, *sources, task=""):
    return api.export(run_in(folder, *sources, rest=TINY + task), folder / "results").parent / "models/t/m"


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    """Names that look like z-stacks, and cycles that count from 1 for each patient."""
    folder = tmp_path_factory.mktemp("stills")
    rows = [(f"P{it}_{embryo}_D5", f"W{it}", 1, "ABC"[(it + embryo // 15) % 3]) for it in WOMEN for embryo in (0, 15)]
    write_stills(folder / "a", [row[0] for row in rows])
    write_sheet(folder / "a.csv", "embryo,Woman,Cycle,y", rows)
    trained(
        folder,
        "sheet = 'a.csv'\ncolumns = { patient = 'Woman', cycle = 'Cycle' }",
        task="values = { A = 1, B = 2, C = 3 }",
    )
    return folder


def scored(study, images=None, sheet=None, **options):
    return api.score(study / "results/models/t/m", images or study / "a", sheet, **options)


def test_the_studys_own_files_get_the_studys_names_and_ranks_within_each_patients_cycle(stills):
    scores = scored(stills, sheet=stills / "a.csv")
    assert sorted(scores["embryo"]) == sorted(pd.read_csv(stills / "a.csv")["embryo"])
    by_patient = scores.sort_values("prediction").groupby(scores["embryo"].str.split("_").str[0])["rank"]
    assert by_patient.agg(list).tolist() == [[1, 2]] * 20  # A is 1, so the lowest is the best
    assert set(scores["first"]) == {"lowest"}
    assert "Rank 1 is the lowest prediction in its cycle." in scores.attrs["notes"]


def test_columns_with_other_titles_are_asked_for_and_taken(stills, tmp_path):
    sheet = tmp_path / "new.csv"
    pd.read_csv(stills / "a.csv").rename(columns={"Cycle": "Treatment no"}).to_csv(sheet, index=False)
    said = command(
        "score", stills / "results/models/t/m", stills / "a", "--sheet", sheet, "-o", tmp_path / "s.csv"
    ).stdout
    assert 'no column "Cycle". Name the cycle\'s with --cycle. Perhaps --cycle "Treatment no"?' in said
    assert scored(stills, sheet=sheet, cycle="Treatment no")["rank"].max() == 2
    pd.read_csv(stills / "a.csv").rename(columns={"Woman": "Who"}).to_csv(sheet, index=False)
    with pytest.raises(EmbryoflowError, match="one patient's or several patients'"):
        scored(stills, sheet=sheet)
    assert scored(stills, sheet=sheet, patient="Who")["rank"].max() == 2
    assert scored(stills, sheet=sheet, patient="none")["rank"].max() == 40


def test_every_file_and_every_row_of_the_sheet_gets_a_row(stills, tmp_path):
    write_stills(tmp_path / "new", ["good", "unlisted", "disputed"])
    for name in ("phone.heic", "broken.jpg"):
        write(tmp_path / "new" / name, "something")
    rows = [(name, "W1", "C1") for name in ("good", "forgotten", "disputed", "broken")] + [("disputed", "W2", "C1")]
    scores = scored(stills, tmp_path / "new", write_sheet(tmp_path / "new/sheet.csv", "embryo,Woman,Cycle", rows))
    assert scores[["embryo", "status"]].to_numpy().tolist() == [
        ["broken", "unreadable"],
        *([name, "ok"] for name in ("disputed", "good", "unlisted")),
        ["phone.heic", "not a format that is read here (.heic)"],
        ["forgotten", "no image"],
        *[["disputed", "contradicts another row of its embryo"]] * 2,
    ]
    assert scores["embryo"][scores["rank"].notna()].tolist() == ["good"]


def test_scores_replace_earlier_scores_and_nothing_else(stills, tmp_path):
    stale = write(tmp_path / "s-by-hour.csv", "embryo,hours,prediction,spread\r\n")
    for _ in range(2):
        scored(stills, output=tmp_path / "s.csv")
    assert not stale.exists()
    with pytest.raises(EmbryoflowError, match="does not hold scores"):
        scored(stills, output=write(tmp_path / "labels.csv", "embryo,grade\n"))


@pytest.mark.parametrize(
    "name", ["fold1.safetensors", "trunk.safetensors", "segmenter/model.safetensors", "model.json", "scoring.json"]
)
@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-40] + bytes(range(40))])
def test_a_damaged_model_is_named(stills, tmp_path, name, damage):
    model = shutil.copytree(stills / "results/models/t/m", tmp_path / "model")
    write(model / name, damage((model / name).read_bytes()))
    with pytest.raises(EmbryoflowError, match=name):
        api.score(model, stills / "a")


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """Two incubators with the same names and other intervals. Frames count from 0, and embryos within each patient."""
    folder, sources = tmp_path_factory.mktemp("films"), []
    for source, interval, women in (("a", 600, WOMEN[:10]), ("b", 300, WOMEN[10:])):
        rows = [(f"W{it}", embryo, it * embryo % 5) for it in women for embryo in (1, 2)]
        write_stills(
            folder / source, [f"{it}/{embryo}/{frame}" for it, embryo, _ in rows for frame in range(5)], interval
        )
        write_sheet(folder / f"{source}.csv", "Patient,No,y", rows)
        sources.append(
            f"pattern = '{{patient}}/{{embryo}}/{{frame}}'\nstart_hours = 90\ninterval_minutes = {interval}\n"
            f"sheet = '{source}.csv'\ncolumns = {{ embryo = ['Patient', 'No'] }}"
        )
    trained(folder, *sources, task="hours = 110")
    return folder


def test_names_and_hours_do_not_depend_on_which_files_are_there(films, tmp_path):
    whole = scored(films, source="a").set_index("embryo")
    shutil.copytree(films / "a/W3", tmp_path / "W3", ignore=shutil.ignore_patterns("0.png", "1.png"))
    part = scored(films, tmp_path, films / "a.csv", source="a").query("status == 'ok'").set_index("embryo")
    assert part.index.tolist() == ["W3_1", "W3_2"]
    assert part["prediction"].tolist() == pytest.approx(whole["prediction"][part.index].tolist(), abs=0.01)


def test_files_that_fit_two_sources_or_another_interval_are_not_guessed_at(films, tmp_path):
    with pytest.raises(EmbryoflowError, match=r"fit the sources a, b.*--source"):
        scored(films)
    for frame in range(0, 21, 2):
        write(tmp_path / f"new/W1/1/{frame}.png", imaging.png(blastocyst(frame)))
    with pytest.raises(EmbryoflowError, match="may have another interval"):
        scored(films, tmp_path / "new", source="a")
    assert scored(films, tmp_path / "new", interval_minutes=60)["hours"].tolist() == [110]
    hours = write(tmp_path / "hours.csv", "embryo,frame,hours\nW1_1,4,109\n")
    assert scored(films, tmp_path / "new", source="b", hours_table=hours)["hours"].tolist() == [109]


def test_a_stage_model_gives_every_frame_a_row_in_order(results, tmp_path):
    for frame in (2, 10, 11):
        write(tmp_path / f"e/{frame}_{40 + frame}h_0.png", imaging.png(blastocyst(frame)) if frame != 10 else b"")
    scores = api.score(results / "models/stage/mae", tmp_path)
    assert scores[["sample", "status"]].to_numpy().tolist() == [["2", "ok"], ["10", "unreadable"], ["11", "ok"]]
