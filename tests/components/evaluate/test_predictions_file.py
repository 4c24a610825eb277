import numpy as np
import pandas as pd
import pytest

from embryoflow.components.evaluate.predictions_file import read_predictions
from embryoflow.shared.errors import EmbryoflowError

HEADER = "task,model,fold,patient,embryo,target,prediction,part"


def read(folder, *rows, header=HEADER):
    (folder / "p.csv").write_text("\n".join([header, *rows]))
    return read_predictions(folder / "p.csv")


@pytest.mark.parametrize("spelt", ["P-007", "p-007 ", "P7", "p_07"])
@pytest.mark.parametrize(
    ("row", "side"),
    [
        ("0.5,validation", "validation"),
        (",Validation", "validation"),
        ("0.5,train", "training"),
        (",Training", "training"),
        (",fold1", "training"),
    ],
)
def test_a_patient_on_both_sides_is_refused(tmp_path, spelt, row, side):
    with pytest.raises(EmbryoflowError, match=f"row 2 tests a patient who is also in {side}"):
        read(tmp_path, "t,m,0,P-007,a,1,0.5,test", f"t,m,0,{spelt},b,0,{row}")


def test_training_rows_are_not_evaluated_and_a_patient_has_one_spelling(tmp_path):
    table = read(tmp_path, "t,m,0,P1,a,1,0.5,", "t,m,0,p01,b,0,0.5,", "t,m,0,P2,c,0,0.5,train")
    assert table["patient"].tolist() == ["P1", "P1"]


def test_a_row_without_a_patient_is_refused(tmp_path):
    with pytest.raises(EmbryoflowError, match='row 4 has no "patient"'):
        read(tmp_path, "t,m,0,P1,a,1,0.5,", "t,m,0,P2,b,1,0.5,", "t,m,0,,c,0,0.5,")


def test_subgroups_are_text_with_one_spelling_and_one_value_a_sample(tmp_path):
    rows = ["t,m,0,1,a,1,0.5,,Day 5,21.5", "t,m,0,2,b,1,0.5,,day  5,NA", "t,m,0,3,c,1,0.5,,,30.0", "t,n,0,1,a,1,0.5,,,"]
    table = read(tmp_path, *rows, header=f"{HEADER},Subgroup Biopsy day,subgroup BMI")
    table = table.filter(like="subgroup").fillna("blank")
    assert table["subgroup Biopsy day"].tolist() == ["Day 5", "Day 5", "blank", "Day 5"]
    assert table["subgroup BMI"].tolist() == ["21.5", "blank", "30", "21.5"]
    with pytest.raises(EmbryoflowError, match="row 3 gives its embryo another subgroup x"):
        read(tmp_path, "t,m,0,1,a,1,0.5,,5", "t,n,0,1,a,1,0.5,,6", header=f"{HEADER},subgroup x")


def test_a_subgroup_may_have_many_numbers_but_not_many_names(tmp_path):
    numbers = np.arange(52)
    table = pd.DataFrame(dict.fromkeys(HEADER.split(",")[:7], numbers) | {"task": "t", "subgroup BMI": numbers})
    table["subgroup BMI"] = table["subgroup BMI"].where(numbers > 0)
    table.to_parquet(tmp_path / "p.parquet")
    assert read_predictions(tmp_path / "p.parquet")["subgroup BMI"].fillna("").tolist()[:3] == ["", "1", "2"]
    table.assign(**{"subgroup note": [f"note {it}" for it in numbers]}).to_parquet(tmp_path / "p.parquet")
    with pytest.raises(EmbryoflowError, match='"subgroup note" has 52 different values'):
        read_predictions(tmp_path / "p.parquet")


def test_one_models_rows_give_a_samples_clinic_for_all(tmp_path):
    table = read(tmp_path, "t,m,0,1,a,1,0.5,,", "t,n,0,1,a,1,0.5,,north", header=f"{HEADER},cohort")
    assert table["cohort"].tolist() == ["north", "north"]
