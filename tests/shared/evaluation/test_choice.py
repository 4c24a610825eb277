import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from embryoflow.components.evaluate.stats.choice import chosen_round
from embryoflow.shared.evaluation.choice import auroc_gap, auroc_of, choose


def scores(count, seed=0):
    random, positive = np.random.default_rng(seed), np.arange(count) % 2 == 0
    return positive, 0.5 * positive + random.normal(size=count), positive + random.normal(size=count)


def test_the_gap_is_scikit_learns_and_its_error_is_that_of_repeated_studies():
    positive, weak, strong = scores(100)
    assert auroc_of(positive, weak.round()) == pytest.approx(roc_auc_score(positive, weak.round()))
    gaps, errors = zip(*(auroc_gap(*scores(100, seed)) for seed in range(400)), strict=True)
    assert gaps[0] == pytest.approx(roc_auc_score(positive, weak) - roc_auc_score(positive, strong))
    assert np.mean(errors) == pytest.approx(np.std(gaps), rel=0.1)


@pytest.mark.parametrize(("count", "expected"), [(0, "weak"), (1, "weak"), (10, "weak"), (2000, "strong")])
def test_the_first_is_kept_until_validation_refutes_it(count, expected):
    positive, weak, strong = scores(count)
    assert choose(positive, {"weak": weak, "strong": strong}) == expected


def test_a_worse_round_is_not_exported_and_test_patients_have_no_say():
    positive, weak, strong = scores(2000)
    rows = pd.DataFrame({"fold": 0, "embryo": range(2000), "target": 1.0 * positive, "part": "validation"})
    tested = rows.assign(embryo=rows["embryo"] + 2000, part="test")
    given = [(rows, "ridge", strong), (rows, "F", weak), (tested, "ridge", -strong), (tested, "F", strong)]
    predictions = pd.concat(table.assign(model=model, prediction=score) for table, model, score in given)
    assert chosen_round(predictions, {"ridge": 1, "F": 3}) == "ridge"
