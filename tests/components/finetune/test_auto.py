"""The heads of `auto`, and the calibration of any model, on simulated vectors."""

import numpy as np
import pytest
import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, Ridge

from embryoflow.components.finetune.auto.ridge import PENALTIES, ridge_path
from embryoflow.shared.models import auto
from embryoflow.shared.models.weights import Weights
from tests.simulation import auroc, cohort, predictions, trained, with_and_without_age


@pytest.mark.parametrize("shape", [(30, 80), (80, 30)])
def test_the_ridge_path_is_scikit_learns(shape):
    random = np.random.default_rng(0)
    rows, targets = random.normal(size=shape) / 5, random.normal(size=(shape[0], 3))
    found = ridge_path(torch.tensor(rows).float(), torch.tensor(targets).float())
    for penalty, weights in zip(PENALTIES.tolist(), found, strict=True):
        np.testing.assert_allclose(weights, Ridge(penalty, fit_intercept=False).fit(rows, targets).coef_.T, atol=1e-4)


@pytest.mark.parametrize("model", ["auto", "head"])
def test_image_and_age_together_match_a_regression_on_age_and_the_images_score(tmp_path, model):
    found = with_and_without_age(tmp_path, model, training=600, seed=0)
    assert found["image"] > 0.58
    assert found["image + age"] > found["image"] + 0.04
    assert found["image + age"] > found["regression"] - 0.01


@pytest.mark.parametrize("model", ["auto", "head"])
def test_probabilities_are_calibrated_on_test_patients(tmp_path, model):
    rows = predictions(tmp_path, model, *cohort(1200, 4000, seed=1), age=True).query("part == 'test'")
    fit = LogisticRegression(alpha=0).fit(logit(rows[["prediction"]]), rows["target"])
    assert fit.coef_.item() == pytest.approx(1, abs=0.2)
    assert rows["prediction"].mean() == pytest.approx(rows["target"].mean(), abs=0.04)


def test_shuffled_labels_give_chance_on_test_and_on_validation_patients(tmp_path):
    found = []
    for seed in range(6):
        samples, vectors = cohort(300, 1000, seed, width=400)
        samples["target"] = np.random.default_rng(seed).permutation(samples["target"])
        rows = predictions(tmp_path / str(seed), "auto", samples, vectors, age=True)
        found.append([auroc(rows), auroc(rows.query("part == 'validation'").assign(part="test"))])
    assert np.mean(found, axis=0) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("model", ["auto", "head"])
def test_no_test_patients_picture_label_or_covariate_changes_any_file_of_the_model(tmp_path, model):
    samples, vectors = cohort(100, 60, seed=0)
    samples["covariates"] = [["ivf" if row % 3 else "icsi"] for row in range(160)]
    task = {"age": True, "covariates": ["method"]}
    before = trained(tmp_path / "before", model, samples, vectors, **task).files
    samples.loc[100:, ["age", "target"]], vectors[100:] = (19, 1), 100 * torch.rand(60, 64)
    samples["covariates"] = [*samples["covariates"][:100], *[["ivm"]] * 60]
    after = trained(tmp_path / "after", model, samples, vectors, **task).files
    assert {name for name in before if before[name] != after[name]} == {"predictions.parquet"}
    assert {"model/model.json", "model/fold0.safetensors"} < set(before)


def test_more_frames_get_fewer_views_and_the_runs_own_encoder_is_always_used():
    encoders = (*auto.ENCODERS, Weights(backbone="pretrain.mae"))
    found = [auto.views_of(encoders, auto.size_class(frames), on_gpu=False) for frames in (150, 5_000, 10**7)]
    assert found == [[2, 1, 1], [2, 0, 1], [1, 0, 1]]
    assert auto.views_of(encoders, auto.size_class(150), on_gpu=True) == [8, 8, 8]
