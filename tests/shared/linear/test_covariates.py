import numpy as np
import pandas as pd
import pytest

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.linear.covariates import encode, fit_covariates, require_numbers, with_covariates

TRAINING = 60
BMI = [f"{18 + row / 4}" for row in range(TRAINING)]


def encoded(training, test=()):
    values = [*training, *test]
    names = [f"e{row}" for row in range(len(values))]
    parts = ["fold0"] * len(training) + ["test"] * len(test)
    samples = pd.DataFrame({"embryo": names, "patient": names, "part": parts, "age": np.nan})
    labels = pd.DataFrame({"embryo": names, "column": "x", "value": values, "origin": names})
    samples = with_covariates(samples, ["x"], labels)
    require_numbers(covariates := fit_covariates(["x"], samples), labels, samples["embryo"])
    return encode(covariates, samples)


def test_numbers_are_standardised_on_training_patients_and_a_code_is_no_value():
    found = encoded(BMI, ["30", "999", "-1", "", "n/a", "none"])[:, 0]
    numbers = np.array(BMI, float)
    np.testing.assert_allclose(found[:-5], (np.append(numbers, 30) - numbers.mean()) / numbers.std(ddof=1))
    assert found[-5:].tolist() == [0] * 5


@pytest.mark.parametrize("stray", [["2210"], ["999"] * 4, ["-1"] * 4])
def test_a_typing_error_or_a_code_among_training_patients_leaves_the_rest_their_scale(stray):
    assert encoded([*BMI, *stray])[:TRAINING].std() > 0.6


def test_a_value_that_is_often_missing_gets_a_column_for_that():
    found = encoded([*BMI, *[""] * 20])
    np.testing.assert_allclose(found[-1], [0, 0.75])
    assert found[0, 1] == -0.25


def test_other_spellings_give_the_same_numbers():
    np.testing.assert_array_equal(encoded([it.replace(".", ",") for it in BMI]), encoded(BMI))
    np.testing.assert_array_equal(encoded(["IVF", "icsi ", "ivf.", "ICSI"] * 5), encoded(["IVF", "ICSI"] * 10))


def test_a_rare_or_new_category_counts_as_the_average():
    found = encoded(["IVF"] * 30 + ["ICSI"] * 10 + ["IVM"] * 2, ["PICSI"])
    assert found[[0, 30, 40, 42]].tolist() == [[-0.25, 0.25], [0.75, -0.75], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("values", "width"), [(["0", "1", "2", "3+"], 4), (["x", ""], 2), (["1", ""], 2), (["none", "light", ""], 3)]
)
def test_counts_with_a_plus_and_ticked_boxes_are_categories(values, width):
    found = encoded(values * 10)
    assert found.shape[1] == width
    assert len(np.unique(found, axis=0)) == len(values)


@pytest.mark.parametrize(
    ("training", "test", "cause"),
    [
        ([*BMI, ">40"], [], 'e60, column "x": ">40" is not a number'),
        ([*"1234567" * 6, "?"], [], 'e42, column "x": "\\?" is not a number'),
        (BMI, ["obese"], 'e60, column "x": "obese" is not a number'),
        (["IVF"] * 20, ["ICSI"], "neither as numbers nor as categories"),
        ([f"Ms {letter}" for letter in "abcdefghijkl"], [], "neither as numbers nor as categories"),
        ([""] * 20, [], "It holds no value"),
    ],
)
def test_a_column_that_cannot_be_used_is_refused_with_the_cause(training, test, cause):
    with pytest.raises(EmbryoflowError, match=cause):
        encoded(training, test)
