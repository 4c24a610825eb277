import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn import metrics as reference

from embryoflow.shared.evaluation.clinical import AT_THRESHOLD, CALIBRATION, net_benefit
from embryoflow.shared.evaluation.weighted import Rows

REFERENCES = {
    "sensitivity": lambda target, prediction: reference.recall_score(target, prediction >= 0.4),
    "specificity": lambda target, prediction: reference.recall_score(target, prediction >= 0.4, pos_label=0),
    "ppv": lambda target, prediction: reference.precision_score(target, prediction >= 0.4),
    "npv": lambda target, prediction: reference.precision_score(target, prediction >= 0.4, pos_label=0),
    "brier": reference.brier_score_loss,
}


def overconfident(scale=2.0):
    """Three embryos a patient, who share most of their luck."""
    random, patient = np.random.default_rng(0), np.arange(450) // 3
    odds = random.normal(size=150)[patient] + 0.3 * random.normal(size=450)
    target = (random.random(150)[patient] < expit(odds - 0.5)).astype(float)
    return Rows(target, expit(scale * odds), patient, threshold=0.4)


def once(metric, rows):
    return metric.compute(rows, np.ones((rows.patient.max() + 1, 1)))[0]


@pytest.mark.parametrize("name", REFERENCES)
def test_a_figure_equals_scikit_learns_on_the_resample(name):
    rows, weights = overconfident(), np.random.default_rng(1).poisson(size=(150, 2)).astype(np.float32)
    drawn = np.repeat(np.arange(450), weights[rows.patient, 1].astype(int))
    found = (AT_THRESHOLD | CALIBRATION)[name].compute(rows, weights)[1]
    assert found == pytest.approx(REFERENCES[name](rows.target[drawn], rows.prediction[drawn]), abs=1e-6)


@pytest.mark.parametrize("scale", [0.01, 1, 4])
def test_slope_and_intercept_and_their_clustered_errors_equal_statsmodels(scale):
    rows, clustered = overconfident(scale), {"cov_type": "cluster", "cov_kwds": {"use_correction": False}}
    clustered["cov_kwds"]["groups"], logits = rows.patient, logit(rows.prediction)
    fits = {
        "calibration_slope": sm.GLM(rows.target, sm.add_constant(logits), sm.families.Binomial()),
        "calibration_intercept": sm.GLM(rows.target, np.ones(450), sm.families.Binomial(), offset=logits),
    }
    weights = np.random.default_rng(0).multinomial(150, np.full(150, 1 / 150), 4000).T.astype(float)
    for name, model in fits.items():
        fit = model.fit(**clustered)
        widening = max(1, model.fit().bse[-1] / model.fit(cov_type="HC0").bse[-1])
        assert once(CALIBRATION[name], rows) == pytest.approx(fit.params[-1], rel=1e-5)
        assert CALIBRATION[name].compute(rows, weights).std() == pytest.approx(widening * fit.bse[-1], rel=0.04)


@pytest.mark.parametrize("prediction", [[0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1], [0.5] * 4, [-1, 2, 0, 3]])
def test_there_is_no_slope_of_separated_classes_of_a_constant_or_of_scores(prediction):
    rows = Rows(np.array([0, 0, 1, 1.0]), np.array(prediction, float), np.arange(4))
    assert np.isnan(once(CALIBRATION["calibration_slope"], rows))


def test_net_benefit_by_hand():
    # At 0.2 there are 2 true and 2 false positives, and a false one costs 1/4. At 0.5, 1 and 1, at a cost of 1.
    target, probability = np.array([1, 1, 0, 0, 0]), np.array([0.9, 0.3, 0.5, 0.2, 0.1])
    assert net_benefit(target, probability, np.array([0.2, 0.5, 0.6])) == pytest.approx([1.5 / 5, 0, 1 / 5])
