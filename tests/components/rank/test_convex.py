import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge

from embryoflow.components.rank.convex import guide, pace_weights
from embryoflow.components.rank.hourly import HourlyComponents
from embryoflow.components.rank.ridge import WindowRidge, ridge
from embryoflow.components.smooth.run import best_alpha
from embryoflow.components.smooth.teacher import guided

SPAN = (30, 120)


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


@pytest.mark.parametrize("count", [12, 80])
def test_the_ridge_is_scikit_learns_averaged_by_marginal_likelihood(count):
    random = np.random.default_rng(0)
    rows = random.normal(size=(count, 20))
    target = rows[:, 0] + random.normal(size=count)
    centred, residual = rows - rows.mean(axis=0), target - target.mean()
    penalties, evidence = np.logspace(-2, 0, 9) * np.square(centred).sum(axis=1).mean(), []
    for penalty in penalties:
        covariance = np.eye(count) + centred @ centred.T / penalty
        misfit = residual @ np.linalg.solve(covariance, residual)
        evidence.append(-((count - 1) * np.log(misfit) + np.linalg.slogdet(covariance)[1]) / 2)
    expected = softmax(evidence) @ [Ridge(penalty).fit(rows, target).coef_ for penalty in penalties]
    np.testing.assert_allclose(ridge(tensor(rows), tensor(target)).cpu(), expected, atol=1e-4)


def test_a_films_score_is_the_regression_on_the_window_means_so_far():
    model = WindowRidge(SPAN, width=1, components=1)
    model.weight[:, 0] = tensor([[1, 2, 3], [0, 10, 20], [0, 0, 100]])  # by window, then by windows seen
    frames = pd.DataFrame({"embryo": [*"aaaaab"], "hours": [120.0, 30, 60, 62, 72, 100]})
    values = tensor([7, 1, 3, 4, 6, 5]).view(-1, 1, 1).to(model.weight.device)
    found = model.over_films(frames, model.score(values, frames["hours"].to_numpy()))
    assert found.tolist() == [3 * 2 + 20 * 5 + 100 * 7, 1, 2, 2 * 2 + 10 * 4, 2 * 2 + 10 * 5, 100 * 5]


def test_the_ridge_gives_no_score_before_its_training_films_begin_and_none_by_the_order_of_rows():
    model = WindowRidge(SPAN, width=1, components=1)
    model.fit(
        tensor([[0, 0, -1], [0, 0, 1]])[..., None].to(model.weight.device), tensor([0, 1]).to(model.weight.device)
    )
    frames = pd.DataFrame({"embryo": "a", "hours": [66.0, 112, 112]})
    found = model.over_films(frames, np.array([[0, 0, 0], [0, 0, 1], [0, 0, 3.0]]))
    np.testing.assert_array_equal(found, [np.nan, 2, 2])


def test_pace_from_fewer_frames_than_features_has_one_scale_for_seen_and_unseen_embryos():
    random, hours = np.random.default_rng(0), np.tile([96.0, 112], 200)
    vectors = tensor(random.normal(size=(400, 256)) + hours[:, None] / 100)
    (components := HourlyComponents(SPAN, 256, 256)).fit(vectors[:200], hours[:200], whiten=False)
    weights = pace_weights(components, vectors[:200], hours[:200])
    ahead = (components(vectors, hours) * weights[components.bins(hours)].cpu()).sum(dim=1)
    assert ahead[200:].std() < 2 * ahead[:200].std()


def films(random, count=300):
    """Feature 0 follows each embryo's own clock, under a lamp that feature 1 shows alone."""
    hours, pace, lamp = np.arange(32, 120, 4.0), random.normal(1, 0.05, (count, 1)), random.normal(0, 3, (count, 1))
    features = np.stack([hours * pace / 10 + lamp, lamp + 0 * hours, 0 * lamp * hours], axis=2)
    return tensor(features + random.normal(0, 0.05, features.shape)).flatten(0, 1), np.tile(hours, count), pace[:, 0]


def test_whitened_components_are_centred_at_every_hour_and_uncorrelated():
    vectors, hours, _ = films(np.random.default_rng(0))
    (components := HourlyComponents(SPAN, 3, 2)).fit(vectors, hours, whiten=True)
    found = pd.DataFrame(components(vectors, hours).numpy())
    np.testing.assert_allclose(found.groupby(hours).mean(), 0, atol=1e-4)
    np.testing.assert_allclose(found.corr(), np.eye(2), atol=1e-4)
    assert found.var().between(0.75, 1).all()
    assert components(vectors[:1], np.array([30.0])).equal(components(vectors[:1], np.array([32.0])))  # never filmed


def test_pace_is_found_without_a_label_and_despite_the_lamp():
    vectors, hours, pace = films(np.random.default_rng(0))
    (components := HourlyComponents(SPAN, 3, 3)).fit(vectors, hours, whiten=False)
    weights = pace_weights(components, vectors, hours)
    ahead = (components(vectors, hours) * weights[components.bins(hours)].cpu()).sum(dim=1).view(300, -1).mean(dim=1)
    assert spearmanr(ahead, pace).statistic > 0.9
    assert spearmanr(vectors[:, 0].view(300, -1).mean(dim=1), pace).statistic < 0.3


def guide_for(labels, pace_helps, discards=False):
    """Returns how the guide and the pace correlate with viability, in embryos that were not trained on."""
    random, training = np.random.default_rng(0), np.arange(4000) < 3000
    means = random.normal(size=(4000, 3, 10))
    viability = means[:, 2, 0]
    ahead = pace_helps * viability + random.normal(size=4000)
    target = np.where(np.arange(4000) < labels, viability + random.normal(0, 2, 4000) > 0, np.nan)
    group = np.where(discards & (viability + random.normal(size=4000) < 0), "discarded", "")
    found = guide(tensor(means), tensor(ahead), pd.DataFrame({"target": target, "group": group}), training)
    return [spearmanr(score[~training], viability[~training]).statistic for score in (found.cpu(), ahead)]


def test_few_labels_leave_the_guide_with_the_pace_and_many_overrule_it():
    found, pace = guide_for(labels=30, pace_helps=1)
    assert found > pace - 0.02 > 0.6
    assert guide_for(labels=3000, pace_helps=-1)[0] > 0.8


def test_discarded_embryos_teach_the_guide():
    assert guide_for(labels=30, pace_helps=0)[0] < 0.3
    assert guide_for(labels=30, pace_helps=0, discards=True)[0] > 0.9


def test_a_guide_that_validation_refutes_is_left_out_of_the_teacher():
    random = np.random.default_rng(0)
    truth = random.normal(size=3000)
    embryos = pd.DataFrame({"fold": 0, "embryo": range(3000), "part": ["fold0", "fold1"] * 1500})
    embryos["target"] = 1.0 * (truth + random.normal(size=3000) > 0)
    wrong, right = (embryos.assign(score=score) for score in (-truth + random.normal(size=3000), truth))
    assert spearmanr(guided(right, wrong)["score"], truth).statistic > 0.95
    assert spearmanr(guided(wrong, right)["score"], truth).statistic > 0.9


@pytest.mark.parametrize(("telling", "alpha"), [(lambda hours: hours > 108, 0.05), (lambda hours: hours > 0, 0)])
def test_the_smoothing_follows_where_the_signal_is(telling, alpha):
    random, hours = np.random.default_rng(0), np.tile(np.arange(30, 115, 2.0), 2000)
    embryos = pd.DataFrame({"fold": 0, "embryo": range(2000), "part": "validation", "target": [0.0, 1.0] * 1000})
    scores = embryos.loc[embryos.index.repeat(43)].assign(hours=hours)
    scores["score"] = 0.4 * scores.pop("target") * telling(hours) + random.normal(size=len(hours))
    assert best_alpha(scores, embryos, 114) == alpha
