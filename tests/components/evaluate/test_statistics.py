import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as reference
from statsmodels.stats.multicomp import pairwise_tukeyhsd
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.oneway import anova_oneway

from embryoflow.components.evaluate.stats import cycles, statistics
from embryoflow.shared.evaluation.metrics import METRICS
from embryoflow.shared.evaluation.weighted import Rows

REFERENCES = {
    "auroc": reference.roc_auc_score,
    "auprc": reference.average_precision_score,
    "f1": lambda target, prediction: reference.f1_score(target, prediction >= 0.5),
    "mae": reference.mean_absolute_error,
    "top1": lambda target, prediction: reference.accuracy_score(target, prediction.round().clip(0, 4)),
    "top2": lambda target, prediction: reference.top_k_accuracy_score(
        target, -abs(prediction[:, None] - np.arange(5)), k=2
    ),
    "qwk": lambda target, prediction: reference.cohen_kappa_score(
        target, prediction.round().clip(0, 4), weights="quadratic"
    ),
    "spearman": lambda target, prediction: stats.spearmanr(target, prediction).statistic,
}


@pytest.mark.parametrize("decimals", [1, 8])
@pytest.mark.parametrize("name", REFERENCES)
def test_a_weighted_metric_equals_the_reference_on_the_resample(name, decimals):
    random = np.random.default_rng(decimals)
    target = random.integers(2 if name in ("auroc", "auprc", "f1") else 5, size=300).astype(float)
    prediction, patient = (target + random.normal(size=300)).round(decimals) + 0.001, random.integers(80, size=300)
    weights = np.column_stack([np.ones(80), random.poisson(size=(80, 70))]).astype(np.float32)
    found = METRICS[name].compute(Rows(target, prediction, patient, threshold=0.5, classes=(0, 4)), weights)
    for column in (0, 1, 70):
        rows = np.repeat(np.arange(300), weights[patient, column].astype(int))
        assert found[column] == pytest.approx(REFERENCES[name](target[rows], prediction[rows]), abs=1e-5)


def test_dice_is_the_mean_f1_of_the_images_pixels():
    true, found = np.random.default_rng(0).random((2, 6, 50)) > 0.6
    rows = Rows(true.sum(axis=1), found.sum(axis=1), np.arange(6), (true & found).sum(axis=1))
    assert METRICS["dice"].compute(rows, np.ones((6, 1))) == pytest.approx(
        reference.f1_score(true, found, average="samples")
    )


def test_anova_tukey_sem_and_holm_match_statsmodels_and_scipy():
    folds = [np.random.default_rng(seed).normal(seed / 2, size=4 - (seed == 2)) for seed in range(4)]
    anova, tukey = statistics.anova_and_tukey(folds)
    expected = pairwise_tukeyhsd(np.concatenate(folds), np.repeat(range(4), [len(values) for values in folds]))
    assert anova == pytest.approx(anova_oneway(folds, use_var="equal").pvalue)
    assert tukey[np.triu_indices(4, 1)] == pytest.approx(expected.pvalues)
    assert statistics.sem(folds[0]) == pytest.approx(stats.sem(folds[0]))
    p_values = np.array([0.04, 0.001, 0.3, 0.03, 0.9])
    assert statistics.holm(np.append(np.nan, p_values))[1:] == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize(("groups", "freedom"), [(2, 2), (3, 9), (12, 36), (30, 30), (20, 400)])
def test_the_studentized_range_matches_scipy(groups, freedom):
    ranges = np.array([0, 0.5, 3, 5, 9, 40])
    expected = stats.studentized_range.sf(ranges, groups, freedom)
    assert statistics.studentized_range_tail(ranges, groups, freedom) == pytest.approx(expected, rel=1e-5, abs=1e-9)


def test_delong_matches_a_hand_worked_case():
    # AUROC 1 against 2/3. The positives' placements differ by 0, 1/2, 1/2 and the negatives' by 0, 2/3,
    # so the variance is (1/12) / 3 + (2/9) / 2 = 5/36.
    target, first, second = np.array([[0, 0, 1, 1, 1], [1, 2, 5, 6, 7], [1, 6, 8, 2, 3]])
    assert statistics.delong(target, first, second) == pytest.approx(2 * stats.norm.sf((1 / 3) / np.sqrt(5 / 36)))


def test_equation_8_by_hand():
    target, score = np.array([0, 1, 0, 0, 1, 1, 0, 1, 1.0]), np.arange(9.0)
    threshold = statistics.best_threshold(target, score)
    assert statistics.operating_point(target, score, threshold)[:6] == pytest.approx((4, 1, 1, 7 / 9, 4 / 5, 3 / 4))


def test_equation_8_weighs_rates_so_that_rare_positives_are_still_called():
    random = np.random.default_rng(0)
    target = (random.random(2000) < 0.17).astype(float)
    grade = (0.66 * target + random.normal(3, size=2000)).round().clip(1, 5)
    false, true, thresholds = reference.roc_curve(target, grade)
    assert statistics.best_threshold(target, grade) == thresholds[np.argmax(true - false)] == 4


def test_order_within_cycles():
    scores = np.random.default_rng(0).integers(4, size=(5, 6))
    rows = pd.DataFrame(
        [(fold, embryo, score) for (fold, embryo), score in np.ndenumerate(scores)],
        columns=["fold", "embryo", "prediction"],
    )
    assert cycles.kendall_w(rows.assign(patient="p", cycle="c")) == pytest.approx(
        stats.friedmanchisquare(*scores.T).statistic / (5 * 5)
    )
    rows = pd.DataFrame(
        {"fold": 0, "patient": "p", "cycle": [*"aaabb"], "target": [1, 0, 0, 1, 1], "prediction": [2, 1, 2, 0, 9]}
    )
    share = cycles.concordance(rows, 10)
    assert (share.value, share.support.trials) == (0.75, 2)
