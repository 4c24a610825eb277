import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.metrics import confusion_matrix, roc_auc_score

from embryoflow.shared.evaluation.metrics import METRICS
from embryoflow.shared.evaluation.weighted import Rows


def pairs_in_order(strata):
    pairs = [target.sum() * (1 - target).sum() for target, _ in strata]
    return np.average([roc_auc_score(*stratum) for stratum in strata], weights=pairs)


def kappa(cost):
    def of(strata):
        tables = [confusion_matrix(target, found.round().clip(0, 3), labels=range(4)) for target, found in strata]
        by_chance = sum(np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum() for table in tables)
        return 1 - (cost * sum(tables)).sum() / (cost * by_chance).sum()

    return of


def correlation_of_ranks(strata):
    return np.corrcoef(np.hstack([rankdata(stratum, axis=1) / (len(stratum[0]) + 1) for stratum in strata]))[0, 1]


APART = np.subtract.outer(range(4), range(4))
REFERENCES = {"auroc": pairs_in_order, "qwk": kappa(APART**2), "kappa": kappa(APART != 0)}
REFERENCES["spearman"] = correlation_of_ranks


def mixed(name, skill):
    random = np.random.default_rng(0)
    stratum = random.choice(3, 300, p=[0.2, 0.3, 0.5])
    target = random.binomial(1 if name == "auroc" else 3, 0.2 + 0.3 * stratum).astype(float)
    prediction = stratum + 0.01 + skill * (target + random.normal(size=300)).round(1)
    return Rows(target, prediction, random.integers(80, size=300), classes=(0, 3), stratum=stratum)


@pytest.mark.parametrize("name", REFERENCES)
def test_a_metric_within_strata_equals_the_reference_on_the_resample(name):
    rows, weights = mixed(name, 0.5), np.random.default_rng(1).poisson(size=(80, 70)).astype(np.float32)
    drawn = np.repeat(np.arange(300), weights[rows.patient, 69].astype(int))
    strata = [(rows.target[own], rows.prediction[own]) for own in (drawn[rows.stratum[drawn] == it] for it in range(3))]
    assert METRICS[name].compute(rows, weights)[69] == pytest.approx(REFERENCES[name](strata), abs=1e-5)


@pytest.mark.parametrize("name", REFERENCES)
def test_within_strata_knowing_the_stratum_is_guessing(name):
    found = METRICS[name].compute(mixed(name, 0), np.ones((80, 1)))
    assert found == pytest.approx(0.5 if name == "auroc" else 0, abs=1e-9)
