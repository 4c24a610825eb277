"""What a released version stored must open in this one.

`formats/1.tar.xz` was made by 94a8a1c in float32: a toy study's recipe and store, its exported results, and each
model's scores for both toy clinics. Never make it again.
"""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from embryoflow.shared.errors import EmbryoflowError
from tests.support import run_in_process, table, write

ARCHIVE = Path(__file__).parents[1] / "formats/1.tar.xz"
MODELS = [
    "components/convnext",
    "implantation/mae-B",
    "ploidy/age",
    "ploidy/mae",
    "quality/pooled",
    "stage/mae",
    "stage/softmax",
    "video/mae",
    "witnessing/mae",
]


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def site_of(folder):
    return Site(store=str(folder / "store"))


@pytest.mark.parametrize("model", MODELS)
def test_a_released_model_gives_the_scores_that_it_gave(released, monkeypatch, model):
    monkeypatch.setattr("embryoflow.shared.training.devices.has_bfloat16", lambda: False)
    (export,) = released.glob("store/steps/toy/*/*/export")
    for clinic in ("north", "south"):
        stored = pd.read_csv(released / f"scores/{model.replace('/', '.')}.{clinic}.csv", dtype={"sample": "str"})
        key = ["embryo", "sample"] if "sample" in stored else ["embryo"]
        scores = api.score(
            released / "results/models" / model, export / clinic / "images", export / clinic / "sheet.csv"
        )
        both = stored.merge(scores, on=key, how="left", suffixes=("", " now"))
        assert both["status"].tolist() == both["status now"].tolist()
        # Another processor rounds otherwise, which can move a box by a pixel or tip a close call.
        moved = (both["prediction"] - both["prediction now"]).abs() > 0.01 * both["prediction"].std()
        assert moved.mean() < 0.03
        if "rank" in stored:
            assert both["cycle"].tolist() == both["cycle now"].tolist()
            assert (both["rank"] != both["rank now"]).mean() < 0.1


def test_a_released_store_lists_and_exports_as_it_did(released):
    (run,) = api.runs(site_of(released))
    assert not run.unfinished()
    again = api.export(run, released / "again").parent
    stored = released / "results"
    for path in stored.rglob("*"):
        assert (again / path.relative_to(stored)).exists()
        if path.suffix in (".safetensors", ".parquet") or path.name in ("metrics.csv", "comparisons.csv"):
            assert (again / path.relative_to(stored)).read_bytes() == path.read_bytes()
    assert pd.read_csv(again / "split.csv")["part"].equals(pd.read_csv(stored / "split.csv")["part"])
    assert api.export(run, stored).exists()


def test_a_released_run_can_be_rerun_and_its_recipe_run_again_in_the_same_parts(released):
    site, (run,) = site_of(released), api.runs(site_of(released))
    for step in ("crop", "select", "finetune-quality", "evaluate"):
        assert api.rerun(run.id, step, site, quiet=True).manifest(step.replace("quality", "quality-pooled"))
    evaluated = api.export("last", released / "evaluated", site).parent
    assert json.loads((evaluated / "models/implantation/best/scoring.json").read_text())["smoothing"]["alpha"] == 0.05
    (export,) = released.glob("store/steps/toy/*/*/export")  # today's toy draws other embryos
    recipe = write(released / "again.toml", (released / "study.toml").read_text().replace('"toy:', f'"{export}/'))
    again = run_in_process(recipe, site, ["toy.patients=1"], until="split")
    assert table(again, "split", "split").equals(table(run, "split", "split"))
    api.prune([it.id for it in api.runs(site) if it.id != run.id], site, killed=True)
    assert api.export(run, released / "again").exists()


@pytest.mark.parametrize("folder", ["results", "again"])
def test_a_released_encoder_is_guarded_as_it_was_exported_then_and_now(released, folder):
    api.export(api.runs(site_of(released))[0], released / "again")
    reuse = ["pretrain={}", "rounds={}", f"models={{m={{backbone='{released / folder}/encoders/mae/timm'}}}}"]
    reuse.append("tasks={t={kind='regression', column='Score', hours=112}}")
    assert run_in_process(released / "study.toml", site_of(released), reuse, until="select")
    with pytest.raises(EmbryoflowError, match="patients who are now under test"):
        run_in_process(released / "study.toml", site_of(released), [*reuse, "split.seed=1"], until="select")
