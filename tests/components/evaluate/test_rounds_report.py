import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from embryoflow.components.evaluate.report.outcome_tables import outcome_tables
from embryoflow.components.evaluate.report.task_section import task_section
from embryoflow.components.evaluate.report.wording import format_number, format_p
from embryoflow.components.evaluate.spec import ReportedTask
from embryoflow.components.evaluate.stats import rounds
from embryoflow.components.evaluate.stats.cohorts import kidp_against
from embryoflow.components.evaluate.stats.evaluation import evaluate_task
from embryoflow.components.select.outcomes import outcome_table
from embryoflow.shared.data.tables import PREDICTIONS
from embryoflow.shared.tasks.outcomes import Outcomes
from embryoflow.shared.tasks.study import Study

# Erlich et al.'s table 4: eight embryologists, their mean and SD, model F, and p. Ages 27 to 43, and the mean.
TABLE_4 = """
0.562 0.555 0.627 0.665 0.635 0.580 0.667 0.725 0.734 0.639
0.613 0.599 0.623 0.638 0.631 0.599 0.661 0.686 0.717 0.641
0.610 0.612 0.643 0.682 0.656 0.634 0.699 0.703 0.684 0.658
0.590 0.574 0.591 0.621 0.610 0.602 0.661 0.687 0.697 0.626
0.564 0.589 0.634 0.687 0.664 0.647 0.677 0.693 0.683 0.649
0.632 0.607 0.625 0.624 0.599 0.594 0.653 0.683 0.675 0.632
0.613 0.575 0.589 0.633 0.586 0.569 0.622 0.654 0.693 0.615
0.632 0.589 0.636 0.666 0.662 0.617 0.657 0.683 0.731 0.652
0.602 0.587 0.621 0.652 0.630 0.605 0.662 0.689 0.702 0.639
0.026 0.018 0.019 0.024 0.028 0.025 0.020 0.019 0.021 0.013
0.636 0.638 0.663 0.703 0.711 0.687 0.738 0.760 0.755 0.699
0.010 0.000 0.001 0.001 0.000 0.000 0.000 0.000 0.000 0.000
"""
CARD = ReportedTask(
    kind="rounds", outside=("rule", "anna", "ben"), embryologists=("anna", "ben"), given_at={"rule": 66}
)


def test_table_4_comes_out_of_the_papers_own_aurocs():
    printed = np.loadtxt(TABLE_4.splitlines())
    aurocs = rounds.with_mean(pd.DataFrame(printed[[*range(8), 10], :9]))
    panel = rounds.panel(aurocs[:8], aurocs.iloc[8])
    assert aurocs["Mean"].to_numpy() == pytest.approx(printed[[*range(8), 10], 9], abs=6e-4)
    assert np.array(panel) == pytest.approx(printed[[8, 9, 11]], abs=6e-4)
    assert panel.p_value.to_numpy() == pytest.approx(stats.ttest_1samp(aurocs[:8], aurocs.iloc[8]).pvalue)


def test_an_age_group_that_one_row_lacks_is_in_no_mean_and_one_embryologist_gives_no_p():
    aurocs = rounds.with_mean(pd.DataFrame([[0.5, np.nan], [0.6, 0.9]]))
    assert aurocs["Mean"].tolist() == [0.5, 0.6]
    assert rounds.panel(aurocs[:1], aurocs.iloc[1]).p_value.isna().all()


@pytest.fixture(scope="module")
def result():
    """F is useless on day 3 and good on day 5. The rule set skips some embryos, and Ben saw only test embryos."""
    random, embryo = np.random.default_rng(0), np.arange(600)
    group = random.choice(["KIDp", "KIDn", "aneuploid, discarded"], len(embryo))
    embryos = pd.DataFrame({"embryo": embryo, "patient": embryo, "group": group, "fold": 0, "age": 30 + embryo % 4})
    embryos["target"] = embryos["group"].map({"KIDp": 1.0, "KIDn": 0.0})
    embryos["part"] = np.where(embryo < 150, "validation", "test")

    def scored(model, skill, hours=np.nan):
        prediction = skill * (group == "KIDp") + random.normal(size=len(embryo))
        return embryos.assign(model=model, hours=hours, prediction=prediction).reindex(columns=PREDICTIONS.names)

    curves = pd.concat([scored("E", 0.5, 72), scored("E", 0.5, 114), scored("F", 0, 72), scored("F", 3, 114)])
    outside = [scored("rule", 1.2)[:500], scored("anna", 1).dropna(subset="target"), scored("ben", 1)[150:]]
    predictions = pd.concat([curves.query("hours == 114"), *outside], ignore_index=True)
    return evaluate_task("t", CARD, predictions, 200, curves.query("part == 'test'"))


@pytest.fixture(scope="module")
def section(result):
    return task_section(result)


def cells(section, caption):
    return next(table.cells for table in section.tables if table.caption.startswith(caption))


def kid(rows, model):
    return rows.query("model == @model and part == 'test' and target.notna()")


def auroc(rows):
    return roc_auc_score(rows["target"], rows["prediction"])


def test_day_3_is_compared_on_the_embryos_that_both_scored_and_the_summary_says_which_hour(result, section):
    rule, early = kid(result.predictions, "rule"), kid(result.curves, "F").query("hours == 72 and embryo < 500")
    row = cells(section, "The rounds at 72 h").set_index("Pair").loc["F minus rule"]
    assert row["Difference"].startswith(f"{auroc(early) - auroc(rule):.3f} (")
    assert row["Samples"] == f"{len(rule)} ({rule['target'].sum():.0f} positive)"
    assert "ahead of E, rule, anna and ben" in section.paragraphs[1]
    assert "The comparison with anna and ben is biased" in section.paragraphs[1]
    assert "That sets F at 114 h against rule at 66 h. At 72 h it is behind rule." in section.paragraphs[1]


def test_table_3_gives_each_score_at_its_own_hour(result, section):
    table = cells(section, "AUROC of each round").set_index(["Model", "Score"])["KIDp v KIDn"].str.split().str[0]
    expected = {
        (model, f"at {hours} h"): kid(result.curves, model).query(f"hours == {hours}")
        for model in "EF"
        for hours in (72, 114)
    }
    for model, hours in {"rule": 66, "anna": 114, "ben": 114}.items():
        expected[model, f"at {hours} h"] = kid(result.predictions, model)
    assert table.to_dict() == {key: format_number(auroc(rows)) for key, rows in expected.items()}


def test_table_4_sets_the_leading_model_against_the_embryologists_alone(result, section):
    table = cells(section, "F against the embryologists").set_index("Model")[31]
    anna, ben, model = (auroc(kid(result.predictions, name).query("age < 32")) for name in ("anna", "ben", "F"))
    figures = map(format_number, [anna, ben, (anna + ben) / 2, abs(anna - ben) / 2, model])
    assert table.tolist()[:-1] == [*figures, format_p(stats.ttest_1samp([anna, ben], model).pvalue)]


def test_a_grader_of_test_embryos_alone_keeps_a_working_point_that_is_called_flattering(result, section):
    table, ben = cells(section, "At the threshold").set_index("Model"), kid(result.predictions, "ben")
    false, true, thresholds = roc_curve(ben["target"], ben["prediction"])
    assert table["Threshold"]["ben"] == format_number(thresholds[np.argmax(true - false)])
    assert table["Chosen on"].tolist() == ["validation"] * 4 + ["test"]
    assert "For ben that is the best on the tested embryos themselves" in section.pictures[1].caption


def test_figure_5_has_four_panels_and_day_3_shows_only_the_scores_of_day_3(section):
    assert [
        chart.caption.replace(", in two-year age groups", "")
        for chart in section.pictures
        if "two-year" in chart.caption
    ] == [
        "KIDp v KIDn at 72 h. Dashed: rule at 66 h.",
        "KIDp v aneuploid at 72 h. Dashed: rule at 66 h.",
        "KIDp v KIDn at 114 h. Dashed: rule at 66 h and embryologists' mean at 114 h.",
        "KIDp v aneuploid at 114 h. Dashed: rule at 66 h and ben at 114 h.",
    ]


def test_models_are_compared_in_the_other_contrasts(result, section):
    rows = result.predictions.query("part == 'test' and group != 'KIDn'").eval("target = group == 'KIDp'")
    difference = auroc(rows.query("model == 'E'")) - auroc(rows.query("model == 'F'"))
    table = cells(section, "Differences in AUROC, KIDp v discarded").set_index("Pair")
    assert table["Difference"]["E minus F"].startswith(f"{difference:.3f} (")


def test_a_discarded_aneuploid_embryo_counts_in_both_sets():
    sheet = pd.DataFrame(
        [
            ("north", "fold0", "1", "1", "0", "1", "0"),
            ("north", "fold1", "1", "0", "0", "1", "1"),
            ("north", "test", "2", "1", "0", "1", ""),
            ("north", "test", "", "", "1", "1", "1"),
            ("south", "test", "", "", "1", "0", "1"),
            ("south", "fold0", "", "", "1", "0", ""),
            ("south", "fold0", "", "", "0", "1", "1"),
            ("south", "fold0", "", "", "0", "1", "0"),
        ],
        pd.Index([*"abcdefgh"], name="embryo"),
        ["cohort", "part", "sent", "sacs", "discarded", "blastocyst", "aneuploid"],
    ).reset_index()
    labels = sheet.melt("embryo", var_name="column").assign(origin="s.csv")
    columns = {name: {"column": name} for name in ("discarded", "blastocyst", "aneuploid")}
    study = Study(sheet[["embryo", "cohort", "part"]], sheet[["embryo"]].assign(hours=114), labels, None, None)
    outcomes, _ = outcome_table("r", Outcomes(transferred="sent", sacs="sacs", **columns), study)
    assert {name: "".join(rows["embryo"]) for name, rows in kidp_against(outcomes)} == {
        "KIDp v aneuploid": "adeg",
        "KIDp v discarded": "adef",
        "KIDp v hard-discarded": "ad",
    }
    by_clinic, by_part = (table.cells.to_csv(index=False).splitlines() for table in outcome_tables(outcomes))
    assert by_clinic == [
        "Clinic,KIDp,KIDn,KIDu,Discarded,Hard-discarded,Not-KID,Euploid,Aneuploid",
        "north,1,1,1,1,1,0,1,2",
        "south,0,0,0,2,0,2,1,2",
        "Total,1,1,1,3,1,2,2,4",
    ]
    assert by_part[1:] == ["training and validation,1,1,0,1,0,2,2,2", "test,0,0,1,2,1,0,0,2"]
