import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from embryoflow.components.rank import pairs, pseudo_labels
from embryoflow.components.rank.model import Ranker
from embryoflow.components.rank.spec import RankSettings
from embryoflow.components.smooth.teacher import theta
from embryoflow.pipelines import api
from embryoflow.pipelines.config.recipe import load_recipe
from embryoflow.pipelines.graph import build_graph
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.linear.smoothing import latest, moving_average
from embryoflow.shared.models.backbone import load_backbone
from embryoflow.shared.training.loop import shuffled_batches
from embryoflow.shared.training.losses import soft_hinge
from tests.support import run_in_process, table, worked

SETTINGS = RankSettings(model={"backbone": "test_resnet", "pretrained": False, "size": 32}, window=2)
ROUNDS = "rounds.r={transferred='Transferred', sacs='Sacs', window=100, epochs=2, rounds=2}"
frames = st.lists(
    st.tuples(st.floats(-3, 3), st.booleans(), st.floats(24, 44) | st.just(np.nan)), min_size=1, max_size=24
)


def film(hours, scores, embryo="e"):
    return pd.DataFrame({"fold": 0, "embryo": embryo, "hours": hours, "score": scores})


def test_equations_1_and_5_by_hand():
    found = soft_hinge(torch.tensor([1.0, 1.0, -2.0]), torch.tensor([1.0, -1.0, -1.0]))
    assert found.tolist() == pytest.approx([np.log(2), np.log(1 + np.e**2), np.log(1 + 1 / np.e)])
    labels = pseudo_labels.PseudoLabels(pd.DataFrame(), SETTINGS)
    assert labels.loss(torch.tensor([1.0, 1.0]), np.array([1, 0])).item() == pytest.approx(found[:2].mean().item())


def test_equations_6_and_7_by_hand():
    # 0 beats 1; it would beat 2, which is KIDp, and 3, which is too old; 4 is within theta of both 0 and 1.
    teacher, age = np.array([2, 0, 0, 0, 1.0]), np.array([30, 32, 30, 32.1, 30])
    won = pairs.wins(teacher, np.array([0, 0, 1, 0, 0], bool), age, theta=1, age_gap=2)
    assert np.argwhere(won).tolist() == [[0, 1]]
    score = torch.tensor([0.5, 2.0, 9.0, 9.0, 9.0], requires_grad=True)
    (loss := pairs.pair_loss(score, torch.from_numpy(won))).backward()
    assert loss.item() == pytest.approx(np.log(1 + np.exp(1 + 1.5)))
    assert score.grad[2:].tolist() == [0, 0, 0]  # masked out, not trained towards 0


@given(frames, st.floats(0.01, 2))
def test_a_kidp_embryo_never_loses_and_no_pair_spans_more_than_the_gap(batch, threshold):
    teacher, kidp, age = map(np.array, zip(*batch, strict=True))
    winners, losers = np.nonzero(pairs.wins(teacher, kidp, age, threshold, 2))
    assert not kidp[losers].any()
    assert (np.abs(age[winners] - age[losers]) <= 2.000001).all()


def test_batches_drawn_by_age_hold_three_times_the_pairs():
    random = np.random.default_rng(0)
    teacher, kidp, age = random.normal(size=24_000), random.random(24_000) < 0.03, random.normal(35, 5.5, 24_000)
    drawn = pairs.batches_by_age(age, 24, 2, random), shuffled_batches(np.arange(24_000), 24, random)
    by_age, at_random = (
        sum(pairs.wins(teacher[rows], kidp[rows], age[rows], 0.7, 2).sum() for rows in it) for it in drawn
    )
    assert by_age >= 3 * at_random
    assert sorted(np.concatenate(drawn[0])) == list(range(24_000))


def test_theta_is_the_mean_difference_of_matching_bins():
    positive, negative = np.random.default_rng(0).gamma(3, size=300), np.random.default_rng(1).normal(size=1000)
    bins = [np.sort(scores).reshape(100, -1).mean(axis=1) for scores in (positive, negative)]
    assert theta(positive, negative) == pytest.approx((bins[0] - bins[1]).mean())


def test_the_moving_average_by_hand_and_at_any_frame_rate():
    both = pd.concat([film([30, 30 + 1 / 3, 30 + 2 / 3], [1, 3, 0]), film([50], [7], "other")])
    assert moving_average(both, 0.05)["score"].tolist() == pytest.approx([1, 1.1, 1.045, 7])
    ends = [
        moving_average(film(np.linspace(30, 40, count), [0] + [1] * (count - 1)), 0.05)["score"].iloc[-1]
        for count in (2, 31, 61)
    ]
    assert ends == pytest.approx([1 - 0.95**30] * 3)


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=30), st.integers(0, 28))
def test_a_score_at_an_hour_uses_no_later_frame(scores, cut):
    whole = film(30.0 + np.arange(len(scores)), scores)
    seen = [latest(moving_average(frames, 0.05), 30 + cut)["score"].item() for frames in (whole, whole.head(cut + 1))]
    assert seen[0] == seen[1]


def test_there_are_45_heads_and_hour_120_is_in_the_last():
    ranker = Ranker(load_backbone(SETTINGS.model, None, 0), SETTINGS, components=4)
    assert len(ranker.heads) == 45
    assert ranker.head_of(np.array([30, 31.99, 32, 118, 120])).tolist() == [0, 0, 1, 44, 44]


@pytest.mark.parametrize("blocks", [0, "all"])
def test_only_a_frames_own_head_runs_and_an_untaught_head_does_not_score(blocks):
    backbone = load_backbone(SETTINGS.model, None, blocks)
    ranker, frozen = Ranker(backbone, SETTINGS, components=4), backbone.frozen(torch.rand(3, 1, 32, 32))
    ranker(frozen, np.array([34, 35, 44])).sum().backward()
    assert [index for index, head in enumerate(ranker.heads) if head[-1].bias.grad is not None] == [2, 7]
    ranker.taught[2] = True
    assert np.isnan(ranker.eval().score(frozen, np.array([34, 35, 44]))).tolist() == [False, False, True]


def test_frames_of_one_hour_count_alike_in_any_order():
    assert [moving_average(film([30, 30], it), 0.05)["score"].iloc[-1] for it in ([1, 3], [3, 1])] == [2, 2]


def test_an_alpha_of_0_is_the_plain_mean():
    assert moving_average(film([30, 31, 50], [1, 3, 8]), 0)["score"].tolist() == [1, 2, 4]


def test_the_papers_recipe_keeps_the_papers_settings():
    nodes = {it.name: it for it in build_graph(load_recipe(api.SMOKE.with_name("pseudo_contrastive.toml")))}
    rank, smooth = nodes["rank-implantation-resnet50-E"], nodes["smooth-implantation-resnet50-D"]
    papers = {"blocks": "all", "window": 2, "width": 512, "batch": 24, "weight_decay": 1e-5, "batches": "random"}
    assert {key: rank.settings[key] for key in papers} == papers
    assert (smooth.settings["alpha"], set(smooth.inputs)) == (0.05, {"scores", "outcomes"})
    assert "rank-implantation-resnet50-ridge" in nodes


def test_test_patients_outcomes_change_no_model_and_no_choice(study):
    def learned():
        run = run_in_process("study.toml", overrides=[ROUNDS], until="smooth-r-mae-D")
        outputs = [("rank-r-mae-ridge", "guide"), ("rank-r-mae-ridge", "scores"), ("smooth-r-mae-D", "integrated")]
        return run, [table(run, *output) for output in outputs]

    run, before = learned()
    sheet, split = pd.read_csv("sheet.csv"), table(run, "split", "split")
    tested = sheet["Embryo"].isin(split["embryo"][split["part"] == "test"])
    sheet.assign(Sacs=sheet["Sacs"].mask(tested, sheet["Transferred"] - sheet["Sacs"])).to_csv("sheet.csv", index=False)
    again, after = learned()
    assert "rank-r-mae-ridge" in worked(again)
    assert all(first.equals(second) for first, second in zip(before, after, strict=True))


def test_no_test_patient_touches_a_teacher_or_theta(demo):
    for step in ("smooth-implantation-mae-B", "smooth-implantation-mae-D"):
        teacher = table(demo, step, "teacher")
        assert set(teacher["part"]) == {"fold0", "fold1", "fold2"}
        means = teacher[teacher["part"] != "fold0"].groupby("group")["score"].mean()
        assert table(demo, step, "theta")["theta"].item() == pytest.approx(means["KIDp"] - means["KIDn"])


def test_a_teacher_that_does_not_separate_stops_the_round():
    with pytest.raises(EmbryoflowError, match="does not separate KIDp from KIDn"):
        pseudo_labels.teacher_labels(pd.DataFrame(), pd.DataFrame(), -0.1, 0, SETTINGS)


def test_a_teacher_that_yields_no_pair_stops_the_round(study):
    sheet = pd.read_csv("sheet.csv")
    sheet.assign(Age=np.nan).to_csv("sheet.csv", index=False)
    with pytest.raises(EmbryoflowError, match="no valid pair"):
        run_in_process("study.toml", overrides=[ROUNDS], until="rank-r-mae-C")


def test_the_ablation_trains_on_images_of_every_plane_and_scores_the_central_one(study):
    overrides = [
        ROUNDS,
        "rounds.r.blocks=1",
        "rounds.r.loss=['pairs', 'bce']",
        "rounds.r.width=8",
        "rounds.r.epochs=1",
        "rounds.r.folds=2",
    ]
    run = run_in_process("study.toml", overrides=overrides, until="smooth-r-mae-D-bce")
    boxes = table(run, "crop", "boxes").merge(table(run, "split", "split")).query("status == 'ok'")
    assert run.manifest("rank-r-mae-C-bce").counts["frames"] == (boxes["part"] != "test").sum()  # each trains one fold
    assert len(table(run, "rank-r-mae-C-bce", "scores")) == 2 * (boxes["focal"] == 0).sum()
    assert set(table(run, "smooth-r-mae-D-bce", "predictions")["model"]) == {"mae C bce", "mae D bce"}
    assert run.node("rank-r-mae-C-bce").inputs == run.node("rank-r-mae-C").inputs  # one teacher, so a fair comparison
