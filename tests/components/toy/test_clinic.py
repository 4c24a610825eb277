import numpy as np
import pandas as pd
import pytest

from embryoflow.components.toy.clinic import cohort
from embryoflow.components.toy.spec import ToySettings


@pytest.fixture(scope="module")
def drawn():
    _, embryos, rows = zip(*cohort(ToySettings(patients=300)), strict=True)
    return embryos, pd.DataFrame(rows)


def test_as_many_are_transferred_and_as_many_arrest_as_in_erlichs_table_1(drawn):
    _, sheet = drawn
    transferred, discarded, hard_discarded, frozen = 1694 + 7122 + 2510, 38796, 12191, 17267
    embryos = transferred + discarded + frozen
    assert (sheet["Fate"] == "transferred").mean() == pytest.approx(transferred / embryos, abs=0.04)
    assert (sheet["Blastocyst"] == "no").mean() == pytest.approx((discarded - hard_discarded) / embryos, abs=0.04)


def test_arrest_lasts_and_shows(drawn):
    embryos, sheet = drawn
    for embryo in (it for it in embryos[:200] if it.arrested):
        stopped, last = embryo.anatomy(embryo.stop * embryo.tempo + 0.01), embryo.anatomy(144)
        assert (last.cells, last.cavity) == (stopped.cells, 0)
        assert last.fill < stopped.fill
    assert (sheet["tB"] == "").equals(sheet["Blastocyst"] == "no")


def test_the_signal_grows_with_the_hour(drawn):
    embryos = [it for it in drawn[0] if not it.arrested]
    viability = [it.viability for it in embryos]
    shown = [-np.corrcoef([it.anatomy(hour).darkness for it in embryos], viability)[0, 1] for hour in (36, 72, 114)]
    assert 0 < shown[0] < shown[1] - 0.1 < shown[2] - 0.3
