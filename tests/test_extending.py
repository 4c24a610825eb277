"""The examples of docs/extending.md, applied to a copy of the source."""

import re
import shutil
from pathlib import Path

import pandas as pd

from embryoflow.shared import imaging
from tests.support import TINY, blastocyst, command, write, write_recipe, write_sheet

ROOT = Path(__file__).parents[1]
ROOMS = ("pipelines", "components", "shared")
PAGE = (ROOT / "docs/extending.md").read_text()
PRETRAINING = """
[pretrain.p]
objective = "rotation"
backbone = "test_vit"
pretrained = false
size = 32
epochs = 2
batch = 8
"""


def extended(package):
    """Returns the number of lines that each example adds to a file that was there."""
    for room in ROOMS:
        shutil.copytree(ROOT / room, package / room)
    write(package / "__init__.py", "")
    for name, source in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", PAGE, re.DOTALL):
        write(package / name, source)
    added = []
    for name, diff in re.findall(r"```diff\n--- (\S+)\n(.*?)```", PAGE, re.DOTALL):
        text, changes = (package / name).read_text(), re.findall(r"^([ -])(.*\n)\+(.*\n)", diff, re.MULTILINE)
        for mark, old, new in changes:
            assert text.count(old) == 1
            text = text.replace(old, old + new if mark == " " else new)
        write(package / name, text)
        added.append(len(changes))
    return added


def test_a_study_runs_with_a_new_kind_runner_layout_and_objective(tmp_path, monkeypatch):
    assert extended(tmp_path / "source/embryoflow") == [2, 2, 1, 1]
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "source"))
    monkeypatch.chdir(tmp_path)
    for number in range(40):
        write(tmp_path / f"a/dish{number + 100}/well1.png", imaging.png(blastocyst(number)))
    write_sheet(tmp_path / "s.csv", "embryo,y", [(f"{number + 100}_1", 1 + number % 9) for number in range(40)])
    rest = TINY.replace("regression", "count").replace('"test_resnet"\npretrained = false', '"pretrain.p"')
    write_recipe(tmp_path, "layout = 'wells'\nsheet = 's.csv'", rest=rest + PRETRAINING)
    write(tmp_path / "site.toml", """queue.command = ["sh", "-c", 'echo "$5" >> queued && "$@"', "sh"]""")

    ran = command("run", "study.toml", "--site", "site.toml", "-o", "out")
    assert ran.returncode == 0, ran.stderr
    assert {"ingest", "pretrain-p", "finetune-t-m", "evaluate"} <= set(Path("queued").read_text().split())
    assert set(pd.read_csv("out/metrics.csv").query("metric == 'mae'")["model"]) == {"m", "the median"}
    assert command("score", "out/models/t/m", "a", "-o", "scores.csv").returncode == 0
    assert pd.read_csv("scores.csv")["prediction"].between(3, 7).all()  # near the mean count, not its logarithm
    assert command("compare", "out/predictions.parquet", "--kind", "count", "-o", "compared").returncode == 0


def test_the_map_names_every_folder_and_fits_a_screen():
    lines = PAGE.split("```")[1].strip().splitlines()
    folders = {
        path.parent.name for room in ("pipelines", "components", "shared") for path in ROOT.glob(f"{room}/*/*.py")
    }
    assert folders <= set(re.findall(r"\w+", " ".join(lines)))
    assert len(lines) <= 24
