import shutil

import cv2
import numpy as np
import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.shared import imaging
from embryoflow.shared.data import sheets
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.store import Store
from tests.support import OFFLINE, command, drawn_jpeg, run_in_process, table, worked, write


def test_init_writes_a_recipe_that_passes_check(study, tmp_path):
    for path in study.glob("north/images/*/11_112h_0.jpg"):
        write(tmp_path / f"stills/{path.parent.name}.jpg", path.read_bytes())
    sheet = pd.read_csv("sheet.csv")[["Patient", "Embryo", "Age", "Expansion", "Blastocyst", "PGT"]]
    sheet.loc[::3, "Blastocyst"] = "no"  # none of this study's embryos arrests
    write(
        tmp_path / "my sheet.csv",
        "Our embryos\n" + sheet.rename(columns={"Embryo": 'File "name"'}).to_csv(sep=";", index=False),
    )
    assert command("init", "stills", "--sheet", "my sheet.csv", "-o", "work/study.toml", cwd=tmp_path).returncode == 0
    recipe = load_recipe(tmp_path / "work/study.toml")
    assert recipe.sources[0].columns.model_dump(exclude_none=True) == {
        "embryo": 'File "name"',
        "patient": "Patient",
        "age": "Age",
    }
    assert {name: entry.task.kind for name, entry in recipe.tasks.items()} == {
        "expansion": "ordinal",
        "blastocyst": "binary",
    }
    assert not api.check(tmp_path / "work/study.toml", overrides=["split.folds=2", OFFLINE]).problems
    with pytest.raises(EmbryoflowError, match="is there already"):
        api.init(tmp_path / "stills", tmp_path / "work/study.toml")


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "MJPG"), ("mp4", "mp4v")])
def test_videos_are_checked_run_and_scored_as_their_frames(study, tmp_path, monkeypatch, suffix, codec):
    (tmp_path / "films").mkdir()
    for folder in study.glob("north/images/*"):
        writer = cv2.VideoWriter(
            f"{tmp_path}/films/{folder.name}.{suffix}", cv2.VideoWriter.fourcc(*codec), 25, (96, 96)
        )
        for frame in (10, 11, 12):
            writer.write(
                cv2.cvtColor(
                    imaging.decode_stored(next(folder.glob(f"{frame}_*h_0.jpg")).read_bytes()), cv2.COLOR_GRAY2BGR
                )
            )
        writer.release()
    broken = write(min((tmp_path / "films").iterdir()), b"no video").stem
    for name in ("study.toml", "sheet.csv"):
        shutil.copy(name, tmp_path)
    monkeypatch.chdir(tmp_path)
    source = "{name='v', images='films', layout='video', start_hours=104, interval_minutes=480, sheet='sheet.csv'}"
    overrides = [f"sources=[{source}]", "sources.0.columns={embryo='Embryo', patient='Patient'}"]
    assert api.check("study.toml", overrides=overrides).tables["Found"]["Hours"].item() == "104 to 120"
    run = run_in_process("study.toml", overrides=overrides)
    boxes = table(run, "crop", "boxes")
    assert boxes["status"][boxes["embryo"] == broken].tolist() == ["unreadable"]
    assert (boxes["status"] == "ok").mean() > 0.9
    expected = (
        table(run, "finetune-icm-mae", "predictions").query("part == 'test'").groupby("embryo")["prediction"].mean()
    )
    scores = api.score(api.export(run, "out").parent / "models/icm/mae", tmp_path / "films").set_index("embryo")
    np.testing.assert_allclose(scores["prediction"][expected.index], expected, atol=0.01)
    pd.read_csv("sheet.csv").assign(ICM=lambda it: it["ICM"] + 1).to_csv("sheet.csv", index=False)
    assert worked(run_in_process("study.toml", overrides=overrides, until="crop")) == {"ingest"}


def test_check_lists_identical_images(tmp_path):
    for number in range(40):
        write(tmp_path / f"images/e{number}.jpg", drawn_jpeg(number % 39, side=64))
    found = api.check(write(tmp_path / "study.toml", '[[sources]]\nname = "clinic"\nimages = "images"\n')).tables
    assert [table["Embryos"].tolist() for title, table in found.items() if "Identical" in title] == [["e0, e39"]]


def test_real_sheets_saved_by_excel_read_or_name_their_fault(real_data):
    def sheet(name, **options):
        return sheets.read_sheet(Store("/"), str(real_data / "kromp" / name), "Image", **options)

    gold, silver = sheet("Gardner_test_gold_onlyGardnerScores.csv"), sheet("Gardner_train_silver.csv")
    assert (len(gold.cells), len(silver.cells)) == (300, 2044)
    assert set(sheets.numbers(gold.column("ICM_gold"), gold.origins(), "ICM_gold").dropna()) <= {0, 1, 2, 3}
    with pytest.raises(EmbryoflowError, match="name its encoding"):
        sheet("Clincial_annotations.csv")
    clinical = sheet("Clincial_annotations.csv", encoding="latin-1")
    with pytest.raises(EmbryoflowError, match=r'row 2, column "AMH": "Jän\.26" looks like a number that Excel turned'):
        sheets.numbers(clinical.column("AMH"), clinical.origins(), "AMH")
