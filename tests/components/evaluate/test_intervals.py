import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from embryoflow.components.evaluate.stats import cycles
from embryoflow.components.evaluate.stats.bootstrap import draws
from embryoflow.components.evaluate.stats.intervals import Estimate, difference
from embryoflow.shared.evaluation.choice import auroc_gap
from embryoflow.shared.evaluation.metrics import METRICS, SHARE
from embryoflow.shared.evaluation.support import Support
from embryoflow.shared.evaluation.weighted import Rows


def estimated(name, target, prediction, patient=None, resamples=200):
    patient = np.arange(len(target)) if patient is None else patient
    rows, metric, patients = Rows(target, prediction, patient), METRICS[name], patient.max() + 1
    with np.errstate(invalid="ignore"):
        values = metric.compute(rows, np.column_stack([np.ones(patients), draws(patients, resamples).T]))
    return Estimate(values[0], values[1:], np.array([]), patients, metric.support(rows), metric.span)


def scores(random, target, auroc):
    return np.sqrt(2) * stats.norm.ppf(auroc) * target + random.normal(size=len(target))


def test_a_share_has_wilsons_interval_and_with_steps_its_continuity_correction():
    resampled, level = 0.9 + np.array([-1, 1]) * np.sqrt(0.9 * 0.1 / 50), 2 * stats.norm.sf(stats.t.isf(0.025, 9999))
    plain = Estimate(0.9, resampled, np.array([]), 10_000, Support(10_000), SHARE)
    assert plain.interval() == pytest.approx(proportion_confint(45, 50, level, "wilson"), abs=1e-5)
    corrected = Estimate(0.9, resampled, np.array([]), 10_000, Support(10_000, step=1 / 50), SHARE)
    expected = stats.binomtest(45, 50).proportion_ci(1 - level, "wilsoncc")
    assert corrected.interval() == pytest.approx(tuple(expected), abs=1e-5)


def test_in_a_large_study_a_difference_has_delongs_interval():
    random = np.random.default_rng(0)
    target = random.integers(2, size=3000).astype(float)
    first = scores(random, target, 0.8)
    second = first + 0.5 * random.normal(size=3000)
    found = difference(*(estimated("auroc", target, it, resamples=2000) for it in (first, second)))
    gap, error = auroc_gap(target == 1, first, second)
    assert (found.low, found.high) == pytest.approx((gap - 1.96 * error, gap + 1.96 * error), abs=0.2 * error)


def test_a_perfect_score_of_few_patients_is_not_certain():
    target = np.arange(40) < 10.0
    low, high = estimated("auroc", target * 1.0, target * 1.0).interval()
    assert 0.5 < low < 0.95
    assert high == pytest.approx(1)


def test_many_embryos_of_few_patients_get_no_interval():
    patient = np.arange(400) // 10
    found = estimated("auroc", (patient < 9) * 1.0, np.random.default_rng(0).normal(size=400), patient)
    assert np.isnan(found.interval()).all()
    assert found.withheld == "an interval needs 10 patients of the rarer class, and there are 9"


@pytest.mark.parametrize("auroc", [0.5, 0.7, 0.9])
def test_intervals_cover_with_10_to_40_positives_and_agree_with_their_test(auroc):
    covered, random = [], np.random.default_rng(0)
    for positives in np.resize(np.arange(10, 41), 400):
        target = (np.arange(100) < positives).astype(float)
        model, chance = (estimated("auroc", target, it) for it in (scores(random, target, auroc), 0 * target))
        gap = difference(model, chance)
        assert (gap.low + 0.5, gap.high + 0.5) == pytest.approx(model.interval())
        assert (gap.p_bootstrap < 0.05) == (gap.low > 0 or gap.high < 0)
        covered.append(gap.low <= auroc - 0.5 <= gap.high)
    assert 0.92 <= np.mean(covered) < 0.99


def test_the_interval_of_concordance_covers_though_a_cycles_pairs_share_embryos():
    covered, random, patient = [], np.random.default_rng(0), np.arange(100) // 5
    for _ in range(200):
        target = random.integers(2, size=100).astype(float)
        rows = pd.DataFrame({"patient": patient, "cycle": 1, "target": target})
        low, high = cycles.concordance(rows.assign(prediction=scores(random, target, 0.8)), 200).interval()
        covered.append(low <= 0.8 <= high)
    assert 0.92 <= np.mean(covered) < 1
