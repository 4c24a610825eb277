import json
import re
import shutil
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest

from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.pipelines import api
from embryoflow.pipelines.commands.export.errors import suspects
from embryoflow.pipelines.commands.export.errors.wording import Words
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.tasks.kinds import parse_task
from embryoflow.shared.tasks.outcomes import Outcomes
from tests.support import TINY, command, run_in, table, write_sheet, write_stills


def rows_of(target, prediction, **columns):
    embryos = [f"e{it}" for it in range(len(target))]
    return pd.DataFrame({"embryo": embryos, "target": np.array(target, float), "prediction": prediction} | columns)


@pytest.mark.parametrize(
    ("card", "rows", "expected"),
    [
        ({"kind": "binary", "stages": "ny"}, rows_of([1, 1, 0, 0, None], [0.6, 0.3, 0.9, 0.4, 1]), ["e2", "e1"]),
        ({"kind": "regression"}, rows_of([3, 3, 3], [3.4, 2.3, 5]), ["e2", "e1"]),
        ({"kind": "regression"}, rows_of([0.01, 0.02, 0.03], [0.011, 0.04, 0.03]), ["e1"]),
        ({"kind": "regression"}, rows_of([0] * 20, range(20)), [f"e{it}" for it in range(19, 7, -1)]),
        ({"kind": "regression"}, rows_of([0] * 4, [9, 8, 7, 1], embryo=list("aaab")), list("aab")),
        ({"kind": "regression"}, rows_of([None], [1]), []),
    ],
)
def test_the_worst_are_real_errors_and_few_of_one_embryo(card, rows, expected):
    card = ReportedTask(kind=card["kind"], stages=tuple(card.get("stages", "")))
    assert suspects.worst(suspects.judged(rows, card))["embryo"].tolist() == expected


@pytest.mark.parametrize(
    ("task", "row", "label", "answer"),
    [
        (
            {"kind": "binary", "positive": "EUP", "negative": ["ANU", "CxA"]},
            {},
            "EUP",
            "ANU or CxA (20% chance of the label)",
        ),
        (
            {"kind": "ordinal", "classes": list("ABC")},
            {"probabilities": [0.8, 0.1, 0.1]},
            "B",
            "A (10% chance of the label)",
        ),
        ({"kind": "regression", "values": {"poor": 0, "good": 1}}, {}, "1", "0.2, nearest to poor"),
        (None, {"group": "KIDp", "below": 0.05}, "implanted", "a score higher than 5% of the others"),
    ],
)
def test_labels_and_answers_are_in_the_clinics_words(task, row, label, answer):
    words = Words.of(parse_task(task | {"column": "y"}) if task else Outcomes(kid={"column": "y"}))
    row = pd.Series({"target": 1.0, "prediction": 0.2, "overlap": np.nan, "probabilities": None} | row)
    assert (words.label(row), words.answer(row)) == (label, answer)


def test_a_slip_in_the_sheet_and_disputed_copies_are_shown_with_their_own_pictures(tmp_path, monkeypatch):
    names = [f"e{it}" for it in range(30)]
    write_stills(tmp_path / "a", names)
    for original, copy in (("e0", "disputed&co"), ("e1", "agreed")):
        shutil.copyfile(tmp_path / f"a/{original}.png", tmp_path / f"a/{copy}.png")
    labels = {name: 1 + place % 3 for place, name in enumerate(names)} | {"e7": 33, "disputed&co": 3, "agreed": 2}
    write_sheet(tmp_path / "s.csv", "embryo,y", labels.items())
    run = run_in(tmp_path, "layout = 'stills'\nsheet = 's.csv'\ncolumns.embryo = 'embryo'", rest=TINY)
    read, asked = Crops.frames, []
    monkeypatch.setattr(Crops, "frames", lambda crops, frames: asked.extend(frames) or read(crops, frames))
    folder = api.export(run, tmp_path / "out").parent
    page = (folder / "errors.html").read_text()

    shown = re.findall(r'base64,([^"]*)" alt="([^"]*)"', page)
    crops = table(run, "crop", "crops").set_index(table(run, "crop", "boxes")["embryo"])["jpeg"]
    assert all(b64decode(data) == crops[name.replace("&amp;", "&")] for data, name in shown)
    assert len(asked) == len(shown) <= 14
    assert shown[0][1] == "e7"
    assert "y: &#34;33&#34; in s.csv, row 9" in page
    assert sorted(re.findall(r'alt="([^"]*)"', page.partition("The same picture")[2])) == ["disputed&amp;co", "e0"]
    assert "Do not share" in page
    assert not re.search(r'<script|https?:|src="|\bnan\b', re.sub(r'"data:[^"]*"', "", page))
    assert str(tmp_path) not in page
    assert "recipe" not in json.loads((folder / "tasks.json").read_text())
    assert str(folder / "errors.html") in command("export", "last", "-o", "out", cwd=tmp_path).stdout
