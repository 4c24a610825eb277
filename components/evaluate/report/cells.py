"""Rows of metrics and comparisons, laid out as the cells of a table."""

import pandas as pd

from embryoflow.components.evaluate.report.wording import counted, format_p, with_interval

TESTS = {
    "p_bootstrap": "p, bootstrap with Holm",
    "p_anova": "p, ANOVA",
    "p_tukey": "p, Tukey",
    "p_delong": "p, DeLong",
}


def wide(metrics: pd.DataFrame, rows: str, columns: str) -> pd.DataFrame:
    """Gives each figure with its interval. Rows and columns keep the order in which they first occur."""
    cells = metrics.assign(text=[with_interval(row) for row in metrics.to_dict("records")]).pivot(
        index=rows, columns=columns, values="text"
    )
    return (
        cells.reindex(index=metrics[rows].unique(), columns=metrics[columns].unique())
        .fillna("")
        .rename_axis(rows.capitalize())
    )


def counts(metrics: pd.DataFrame, by: str) -> pd.Series:
    """Gives the samples and events of each group's largest row."""
    largest = metrics.sort_values("n", ascending=False, kind="stable").drop_duplicates(by)
    return pd.Series({row[by]: counted(row) for row in largest.to_dict("records")}, dtype="str")


def footnote(rows: pd.DataFrame) -> str:
    """Gives the reasons for the figures and intervals that these rows lack."""
    reasons = rows["note"][rows["low"].isna()].dropna().str.replace(r", and there are \d+$", "", regex=True)
    return " ".join(f"{reason[0].upper()}{reason[1:]}." for reason in reasons.unique() if reason)


def differences(pairs: pd.DataFrame) -> pd.DataFrame:
    """Gives each pair's subgroup and difference, and those tests that apply to any pair."""
    records = pairs.to_dict("records")
    return pd.DataFrame(
        {
            "Subgroup": pairs["subgroup"].mask(pairs["subgroup"].duplicated(), ""),
            "Pair": pairs["model_a"] + " minus " + pairs["model_b"],
            "Difference": [with_interval(row, "difference") for row in records],
            **{heading: pairs[test].map(format_p) for test, heading in TESTS.items() if pairs[test].notna().any()},
            "Samples": [counted(row) for row in records],
        }
    )
