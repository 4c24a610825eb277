"""The heads of `auto`, and the calibration of any model, on simulated vectors."""

import numpy as np
import pytest
import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, Ridge

from embryoflow.components.finetune.auto import run
from embryoflow.components.finetune.auto.ridge import PENALTIES, ridge_path
from embryoflow.shared.models import auto
from embryoflow.shared.models.weights import Weights
from tests.simulation import auroc, cohort, predictions, trained, with_and_without_age
from tests.support import output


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


def calibration_line(rows):
    """The slope and the mean error, which are 1 and 0 for true probabilities."""
    slope = LogisticRegression(alpha=0).fit(logit(rows[["prediction"]]), rows["target"]).coef_.item()
    return slope, (rows["prediction"] - rows["target"]).mean()


def test_a_networks_probabilities_are_calibrated_on_validation_patients(tmp_path):
    rows = predictions(tmp_path, "head", *cohort(400, 10, seed=0)).query("part == 'validation'")
    assert calibration_line(rows) == pytest.approx((1, 0), abs=0.01)


def test_over_many_studies_the_calibration_holds_on_test_patients(tmp_path):
    studies = [predictions(tmp_path / str(seed), "auto", *cohort(1200, 2000, seed), age=True) for seed in range(8)]
    slope, error = np.mean([calibration_line(rows.query("part == 'test'")) for rows in studies], axis=0)
    assert slope == pytest.approx(1, abs=0.1)
    assert error == pytest.approx(0, abs=0.015)


def test_shuffled_labels_give_chance_on_test_and_on_validation_patients(tmp_path):
    found = []
    for seed in range(6):
        samples, vectors = cohort(300, 1000, seed, width=400)
        samples["target"] = np.random.default_rng(seed).permutation(samples["target"])
        rows = predictions(tmp_path / str(seed), "auto", samples, vectors)
        with_age = predictions(tmp_path / f"{seed} with age", "auto", samples, vectors, age=True)
        # A covariate's weight is fitted to the validation labels themselves, so only its test figure is fair.
        found.append([auroc(rows), auroc(rows.query("part == 'validation'").assign(part="test")), auroc(with_age)])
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


def test_past_a_limit_of_memory_the_heads_are_fitted_to_a_sample_and_all_are_predicted(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "MOST_BYTES", 600 * 64 * 4)
    step = trained(tmp_path, "auto", *cohort(1000, 1000, seed=0))
    rows = output(step, "predictions").table()
    assert (step.counts["samples fitted"], rows["embryo"].nunique()) == (600, 2000)
    assert auroc(rows) > 0.58


def test_more_frames_get_fewer_views_and_the_runs_own_encoder_is_always_used():
    encoders = (*auto.ENCODERS, Weights(backbone="pretrain.mae"))
    found = [auto.views_of(encoders, auto.size_class(frames), on_gpu=False) for frames in (150, 5_000, 10**7)]
    assert found == [[4, 1, 1], [2, 0, 1], [1, 0, 1]]
    assert auto.views_of(encoders, auto.size_class(150), on_gpu=True) == [8, 8, 8]
