import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embryoflow.components.split.run import assign
from embryoflow.components.split.spec import SplitSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.store import Store
from tests.support import run_in, table, write, write_stills


def parts(patients, external=(), **settings):
    embryos = pd.DataFrame({"embryo": [f"e{index}" for index in range(len(patients))], "patient": patients})
    embryos = embryos.assign(
        external=embryos.index.isin(external), clinic="", family=pd.factorize(embryos["patient"])[0]
    )
    return assign(embryos, SplitSettings(**settings), Store("/"))["part"].tolist()


def numbered(count):
    return [str(number) for number in range(count)]


@given(st.integers(0, 10**6), st.integers(1, 200))
def test_adding_patients_moves_no_one(seed, added):
    assert parts(numbered(100 + added), seed=seed)[:100] == parts(numbered(100), seed=seed)


def test_a_new_copy_of_a_picture_joins_its_original_and_moves_no_one_else(tmp_path):
    def split():
        return table(run_in(tmp_path, "", until="split"), "split", "split").set_index("embryo")["part"]

    folder = write_stills(tmp_path / "a", [f"{number}00" for number in range(1, 41)])
    before = split()
    originals = before.drop_duplicates().index  # one of each part
    for number, original in enumerate(originals):
        shutil.copy(folder / f"{original}.png", folder / f"copy{'abc'[number] * 3}x.png")
    after = split()
    assert after[originals].tolist() == after[after.index.str.startswith("copy")].tolist()
    assert after[before.index].drop(originals).equals(before.drop(originals))


def test_the_shares_are_those_asked():
    shares = pd.Series(parts(numbered(20_000))).value_counts(normalize=True).sort_index()
    assert shares.tolist() == pytest.approx([0.1875] * 4 + [0.25], abs=0.01)


def test_other_spellings_of_a_patient_are_that_patient():
    found = parts(
        numbered(50) + [f"00{number} " for number in range(50)] + [f"{p}{n}" for p in "aA" for n in range(50)]
    )
    assert found[:50] == found[50:100]
    assert found[100:150] == found[150:]


def test_patients_are_in_the_parts_that_the_first_release_gave_them():
    assert parts(numbered(40))[:6] == ["fold0", "fold3", "fold1", "fold0", "fold2", "fold0"]


def test_a_patient_with_one_external_embryo_is_wholly_external():
    assert parts([*numbered(50), "0"], external=[50])[0] == "external"


def test_too_few_patients_are_refused():
    with pytest.raises(EmbryoflowError, match="Too few patients for 4 folds"):
        parts(numbered(3))


def test_a_given_split_is_followed_unless_it_divides_a_patient(tmp_path):
    file = write(tmp_path / "split.csv", "embryo,part\ne0,Test\ne2,fold0\ne3,fold1\n")
    assert parts(["a", "a", "b", "c"], file=str(file), folds=2) == ["test", "test", "fold0", "fold1"]
    with pytest.raises(EmbryoflowError, match="in two parts"):
        parts(["a", "b", "a", "c"], file=str(file), folds=2)


def test_a_given_split_may_name_files_and_say_only_train_or_test(tmp_path):
    rows = "".join(f"images/E{number}.jpg,{'Train' if number else 'test'}\n" for number in range(40))
    found = parts(numbered(40), file=str(write(tmp_path / "split.csv", f"embryo,part\n{rows}")), folds=2)
    assert (found[0], set(found[1:])) == ("test", {"fold0", "fold1"})
