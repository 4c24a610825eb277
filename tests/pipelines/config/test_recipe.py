import re
import tomllib

import pytest

from embryoflow.pipelines.config.recipe import RECIPES, load_recipe, parse_recipe
from embryoflow.pipelines.config.schema import Recipe, as_data
from embryoflow.pipelines.graph import build_graph
from embryoflow.shared.errors import EmbryoflowError
from tests.support import write

SHORTEST = """
[[sources]]
name = "clinic"
images = "images"
sheet = "labels.csv"
columns = { embryo = "File Name", patient = "Patient" }

[tasks.expansion]
column = "Expansion"
kind = "regression"

[models.resnet]
backbone = "resnet18.a1_in1k"
"""


def graph(folder, *overrides):
    return {node.name: node for node in build_graph(load_recipe(write(folder / "study.toml", SHORTEST), overrides))}


def test_the_graph_holds_only_what_is_asked_and_paths_are_relative_to_the_recipe(tmp_path):
    nodes = graph(tmp_path)
    assert [node.component for node in nodes.values()] == [
        "ingest",
        "normalize",
        "split",
        "segment",
        "crop",
        "select",
        "embed",
        "finetune",
        "evaluate",
    ]
    assert nodes["ingest"].settings["sources"][0]["sheet"] == str(tmp_path / "labels.csv")


def test_tasks_share_one_embedding_and_inherit_defaults(tmp_path):
    nodes = graph(tmp_path, "tasks.te={kind='regression', column='TE', epochs=3}", "finetune.epochs=7")
    assert sum(node.component == "embed" for node in nodes.values()) == 1
    assert [node.settings["search"]["epochs"] for node in nodes.values() if node.component == "finetune"] == [7, 3]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tasks.expansion.kind=regresion", 'tasks.expansion: There is no kind "regresion". Did you mean "regression"'),
        ("tasks.expansion.models=resnit", 'Did you mean "resnet"'),
        ("models.resnet.backbone=pretrain.mae", r"needs a \[pretrain.mae\] table"),
        ("models.resnet={preset='vgg'}", 'Did you mean "vgg16"'),
        ("models.auto={encoders='pretrain.mae'}", r"needs a \[pretrain.mae\] table"),
        ("models.resnet.encoders=x", "only to the model `auto`"),
        ("finetune.rate=-1", "finetune.rate.*greater than 0"),
        ("sources.5.name=x", "sets nothing"),
        ("tasks.expansion.positive=1", "`positive` does not apply.*only to a binary task"),
        ("tasks.expansion={kind='binary', column='x', positive=1}", "both `positive` and `negative`"),
        ("finetune.lr=0.1", 'Unknown key "lr". Our key for it is "rate"'),
        ("tasks.expansion.batch_size=8", 'Our key for it is "batch"'),
        ("models.resnet.tta=true", 'Our key for it is "turns"'),
        ("tasks.expansion.tta=true", r'Our key for it is "turns", in \[models.NAME\]'),
    ],
)
def test_a_faulty_recipe_is_refused_with_the_key(tmp_path, setting, cause):
    with pytest.raises(EmbryoflowError, match=cause):
        graph(tmp_path, setting)


def test_a_fault_in_a_source_is_the_only_problem(tmp_path):
    with pytest.raises(EmbryoflowError) as refusal:
        graph(tmp_path, "sources.0.layout=film")
    assert [problem.split(":")[0] for problem in refusal.value.problems] == ["study.toml, sources.0.layout"]
    with pytest.raises(EmbryoflowError, match=r"sources: .*at least 1 item"):
        graph(tmp_path, "sources=[]")


BINARY = "tasks.t={kind='binary', column='PGT'}"
STAGE = "tasks.t={kind='stage', stages=['t2', 't4']}"
COMPONENTS = "tasks.expansion={kind='components'}"
WITNESSING = "tasks.t={kind='witnessing'}"
ROUNDS = "rounds.r={transferred='N', sacs='Sacs'}"
KID = "rounds.r={kid={column='KID'}}"


@pytest.mark.parametrize(
    ("fits", "does_not", "setting"),
    [
        ([BINARY, "tasks.t.bands={low=[0, 3]}"], [BINARY], "tasks.t.band_column=Score"),
        ([STAGE], [BINARY], "tasks.t.bands={early=[0, 1]}"),
        ([BINARY], [STAGE], "tasks.t.hours=0"),
        ([BINARY], [WITNESSING], "tasks.t.hours=110"),
        ([BINARY], [STAGE], "tasks.t.grade=icm"),
        ([BINARY], [STAGE], "tasks.t.better=lower"),
        ([BINARY, "tasks.t.kind=regression"], [BINARY], "tasks.t.values={yes=1}"),
        ([STAGE], [STAGE, "tasks.t.stage_times=true"], "tasks.t.ignore=-1"),
        ([BINARY, "tasks.t.video=[96, 112]"], [BINARY], "tasks.t.length=18"),
        ([WITNESSING], [BINARY], "tasks.t.pair=[90, 110]"),
        ([WITNESSING], [BINARY], "tasks.t.tolerance=1"),
        ([STAGE], [BINARY], "tasks.t.scale=2"),
        ([STAGE], [BINARY], "tasks.t.per_stage=2"),
        ([COMPONENTS], [], "tasks.expansion.masks=['ICM']"),
        ([BINARY], [STAGE], "tasks.t.smoothing=0"),
        ([WITNESSING], [BINARY], "tasks.t.margin=2"),
        ([BINARY], [BINARY, "tasks.t.video=[96, 112]"], "tasks.t.saliency=4"),
        ([BINARY], [BINARY, "finetune.decay=cosine"], "tasks.t.plateau=2"),
        ([], [COMPONENTS], "tasks.expansion.blocks=1"),
        ([], [COMPONENTS], "tasks.expansion.augment=false"),
        ([], ["models.resnet={preset='stork_a'}"], "tasks.expansion.blocks=0"),
        ([BINARY], [], "finetune.smoothing=0.2"),
        ([COMPONENTS, BINARY], [COMPONENTS], "finetune.blocks=0"),
        ([], ["tasks={}", ROUNDS], "finetune.epochs=2"),
        (["finetune.blocks=[0, 1]"], [], "models.resnet.turns=true"),
        ([ROUNDS], [ROUNDS, "models.resnet.blocks=1"], "models.resnet.turns=true"),
        ([], [ROUNDS], "models.resnet.blocks=[0, 1]"),
        ([], [COMPONENTS], "models.resnet.blocks=2"),
        ([], [COMPONENTS, "models.resnet={preset='medsam'}"], "models.resnet.size=64"),
        ([], ["pretrain.p={}", "models.resnet.backbone=pretrain.p"], "models.resnet.pretrained=false"),
        ([], ["sources.0.columns.age=Age", "models.resnet={preset='age'}"], "models.resnet.size=64"),
        ([ROUNDS], [KID], "rounds.r.sacs=Sacs"),
        ([KID, "rounds.r.discarded.column=Fate"], [KID], "rounds.r.blastocyst={column='B'}"),
        ([KID], [KID, "rounds.r.rounds=1"], "rounds.r.loss=bce"),
        ([KID], [KID, "rounds.r.loss=bce"], "rounds.r.age_gap=1"),
        (["pretrain.p.pretrained=false"], [], "pretrain.p.decoder_depth=2"),
        ([], ["pretrain.p.objective=simmim"], "pretrain.p.normalize_pixels=false"),
        ([], ["pretrain.p.objective=ijepa"], "pretrain.p.mask_ratio=0.5"),
        ([], ["pretrain.p.objective=ijepa"], "pretrain.p.patience=5"),
        (["segment.method=femi"], [], "segment.epochs=5"),
        (["segment.method=erlich"], ["segment.method=femi"], "segment.ablation=true"),
        (["segment.method=femi"], ["segment.method=erlich"], "segment.weights=./start"),
    ],
)
def test_a_key_is_refused_where_it_does_not_apply_and_only_there(tmp_path, fits, does_not, setting):
    graph(tmp_path, *fits, setting)
    table, _, key = setting.partition("=")[0].rpartition(".")
    with pytest.raises(EmbryoflowError, match=re.escape(f"`{key}` does not apply in [{table}]. It applies only")):
        graph(tmp_path, *does_not, setting)


def test_an_outcome_takes_no_values_and_an_outside_score_does(tmp_path):
    graph(tmp_path, KID, "rounds.r.scores.grader={column='Grade', values={A=2, B=1}}")
    with pytest.raises(EmbryoflowError, match=r"`values` does not apply in \[rounds.r.kid\]"):
        graph(tmp_path, KID, "rounds.r.kid.values={yes=1}")


def test_a_key_from_a_preset_or_one_that_is_switched_off_is_not_refused(tmp_path):
    graph(tmp_path, COMPONENTS, "models.resnet={preset='erlich', head='medsam'}")  # the preset has a size
    graph(tmp_path, "models.resnet.turns=false")


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_recipe_is_accepted_and_a_rerun_reads_it_the_same(path):
    recipe = load_recipe(path)
    assert parse_recipe(as_data(recipe), (), path.parent, "stored") == recipe


def test_a_files_defaults_may_outlive_tasks_that_an_override_replaces():
    assert not load_recipe(RECIPES / "smoke.toml", ["tasks={}"]).tasks
    with pytest.raises(EmbryoflowError, match="`epochs`"):
        load_recipe(RECIPES / "smoke.toml", ["tasks={}", "finetune.epochs=3"])


def test_a_stored_recipe_keeps_its_keys_and_its_meaning_but_takes_no_misplaced_override(tmp_path):
    stored = tomllib.loads(SHORTEST)
    stored["tasks"]["expansion"] |= {"band_column": "Score", "values": {"A": 1, "B": 2}}
    assert parse_recipe(stored, (), tmp_path, "stored").tasks == Recipe.model_validate(stored).tasks
    with pytest.raises(EmbryoflowError, match="`margin`"):
        parse_recipe(stored, ["finetune.margin=2"], tmp_path, "stored")


@pytest.mark.parametrize(
    ("keys", "better"),
    [
        (["values={A=1, B=2, C=3}"], "lower"),
        (["values={c=3, 'a+'=0, a=1, none=-1}"], "lower"),
        (["values={4AA=1, 4AB=2, 3BB=3}"], "lower"),
        (["values={A=3, B=2, C=1}"], "higher"),
        (["values={absent=0, big=1}"], "higher"),
        (["values={A=1, B=2}", "better=higher"], "higher"),
    ],
)
def test_letter_grades_that_count_up_from_a_rank_the_lowest_first(tmp_path, keys, better):
    nodes = graph(tmp_path, *(f"tasks.expansion.{key}" for key in keys))
    assert nodes["finetune-expansion-resnet"].settings["task"]["better"] == better


@pytest.mark.parametrize("entry", [BINARY, STAGE, WITNESSING, "tasks.t={kind='components'}", ROUNDS])
def test_subgroups_and_a_filter_reach_no_step_that_learns(tmp_path, entry):
    heading = entry.partition("=")[0]
    name = heading.partition(".")[2]
    before = graph(tmp_path, entry)
    after = graph(tmp_path, entry, f"{heading}.subgroups=Day", f"{heading}.where={{Lab=['a', 2], BMI={{to=30}}}}")
    assert {step for step in before | after if before[step] != after[step]} == {"ingest", "select", "evaluate"}
    assert after["ingest"].settings["details"] == ["BMI", "Day", "Lab"]
    assert after["select"].settings["scopes"][name]["where"] == {"Lab": ["a", "2"], "BMI": {"to": 30}}
    assert after["evaluate"].inputs.keys() - before["evaluate"].inputs.keys() == {f"subgroups/{name}"}
    assert after["evaluate"].inputs["samples/expansion"].output == "samples-expansion"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["tasks.expansion.subgroups=EXPANSION"], "holds what is to be predicted, so it cannot be a subgroup"),
        ([STAGE, "tasks.t.stage_times=true", "tasks.t.subgroups=t4"], '"t4" holds what is to be predicted'),
        ([ROUNDS, "rounds.r.subgroups=['N', 'Sacs']"], '"Sacs" holds what is to be predicted'),
        (["tasks.expansion.subgroups=file name"], '"file name" names embryos'),
        (["tasks.expansion.where.Patient=P1"], "`leave_out` drops patients"),
        (["sources.0.columns.cycle=Try", "tasks.expansion.subgroups=Try"], "cycle_numbers = true"),
        (["tasks.expansion.subgroups=oocyte age"], "no source has `columns.age`"),
        (["tasks.expansion.where.Day={form=3}"], 'where.Day: Unknown key "form". Did you mean "from"'),
        (["tasks.expansion.where.Day={from=5, to=3}"], "`from` is the lower"),
        (["tasks.expansion.where.Day={}"], "A range has"),
        (["tasks.expansion.where.Day=[]"], "where.Day: .*at least 1 item"),
    ],
)
def test_a_subgroup_or_a_filter_that_cannot_be_is_refused(tmp_path, settings, cause):
    with pytest.raises(EmbryoflowError, match=cause):
        graph(tmp_path, *settings)
