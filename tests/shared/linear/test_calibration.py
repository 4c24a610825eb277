import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, QuantileRegressor
from statsmodels.miscmodels.ordinal_model import OrderedModel

from embryoflow.shared.linear.calibration import Calibration

COUNT = 3000
NONE = np.empty((COUNT, 0))


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("classes", [2, 4])
def test_ordered_classes_get_the_probabilities_of_statsmodels(random, classes):
    score, covariates = random.normal(50, 20, COUNT), random.normal(size=(COUNT, 2))
    latent = score / 15 + covariates @ [0.5, -1] + random.logistic(size=COUNT)
    target = np.digitize(latent, [3, 4, 6][: classes - 1])
    found = Calibration.fit("ordered", classes, score[:, None, None], covariates, target)
    expected = OrderedModel(target, np.column_stack([score, covariates]), distr="logit").fit(method="bfgs", disp=False)
    np.testing.assert_allclose(found(score[:, None, None], covariates), expected.predict(), atol=0.004)


def test_unordered_classes_with_no_scores_get_those_of_scikit_learn(random):
    covariates, scores = random.normal(size=(COUNT, 3)), np.empty((COUNT, 0, 4))
    target = (covariates @ random.normal(size=(3, 4)) + random.gumbel(size=(COUNT, 4))).argmax(axis=1)
    found = Calibration.fit("unordered", 4, scores, covariates, target)(scores, covariates)
    np.testing.assert_allclose(
        found, LogisticRegression().fit(covariates, target).predict_proba(covariates), atol=0.003
    )


def test_overconfident_and_biased_logits_are_put_right(random):
    logits = random.normal(size=(COUNT, 3))
    target, scores = (logits + random.gumbel(size=logits.shape)).argmax(axis=1), (5 * logits + [4, 0, -1])[:, None]
    found = Calibration.fit("unordered", 3, scores, NONE, target)(scores, NONE)
    assert np.abs(found - softmax(logits, axis=1)).mean() < 0.015


def test_a_skewed_number_is_predicted_about_as_well_as_by_median_regression(random):
    score = random.normal(size=COUNT)
    target = 100 + 3 * score + random.exponential(4, COUNT)
    found = Calibration.fit("number", 0, score[:, None, None], NONE, target)(score[:, None, None], NONE)
    best = QuantileRegressor(alpha=0).fit(score[:, None], target).predict(score[:, None])
    assert np.abs(found - target).mean() < 1.01 * np.abs(best - target).mean()


@pytest.mark.parametrize("unseen", range(4))
def test_a_class_that_no_one_has_is_improbable_but_possible(random, unseen):
    target = random.choice([it for it in range(4) if it != unseen], COUNT)
    scores = (target + random.normal(size=COUNT))[:, None, None]
    found = Calibration.fit("ordered", 4, scores, NONE, target)(scores, NONE)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert (found > 0).all()
    assert found[:, unseen].mean() < 0.001


def test_a_score_that_points_the_wrong_way_is_flattened_and_keeps_its_order(random):
    score = np.sort(random.normal(size=COUNT))
    target = (random.logistic(size=COUNT) > score).astype(float)
    found = Calibration.fit("ordered", 2, score[:, None, None], NONE, target)(score[:, None, None], NONE)[:, 1]
    assert (np.diff(found) > 0).all()
    np.testing.assert_allclose(found, target.mean(), atol=0.002)
