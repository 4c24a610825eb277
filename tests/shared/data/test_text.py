import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from embryoflow.shared.data.text import ambiguous_points, number
from embryoflow.shared.patients.identity import identity


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_printed_number_is_read_back(value):
    assert number(repr(value)) == value


def test_numbers_as_people_type_them():
    assert [number(text) for text in ("3,5", "1 200,5", "\N{MINUS SIGN}2", "0,125", " .5 ")] == [
        3.5,
        1200.5,
        -2,
        0.125,
        0.5,
    ]


def test_a_separator_that_could_be_either_is_not_guessed():
    with pytest.raises(ValueError, match="thousands"):
        number("1,200")
    assert list(ambiguous_points(["3,5", "1.200", "2.5"])) == ["1.200"]
    assert not ambiguous_points(["3.5", "1.200"])


def test_a_patient_is_one_whichever_way_her_accents_are_encoded():
    assert identity(unicodedata.normalize("NFD", "Müller ")) == identity("MÜLLER")


def test_names_are_one_in_any_order_and_other_scripts_keep_their_vowels():
    assert identity("O'Smith, Jane 1985-03-01") == identity("jane osmith 1985.3.1")
    assert len({identity(name) for name in ("रीना", "रानी", "रेनू", "1-23", "12-3")}) == 5
