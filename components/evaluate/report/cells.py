"""Rows of metrics and comparisons, laid out as the cells of a table."""

import pandas as pd

from embryoflow.components.evaluate.report.wording import format_p, with_interval

TESTS = {
    "p_bootstrap": "p, bootstrap with Holm",
    "p_anova": "p, ANOVA",
    "p_tukey": "p, Tukey",
    "p_delong": "p, DeLong",
}


def wide(metrics: pd.DataFrame, rows: str, columns: str) -> pd.DataFrame:
    """Gives each figure with its interval. Rows and columns keep the order in which they first occur."""
    cells = metrics.assign(text=[with_interval(row) for _, row in metrics.iterrows()]).pivot(
        index=rows, columns=columns, values="text"
    )
    return (
        cells.reindex(index=metrics[rows].unique(), columns=metrics[columns].unique())
        .fillna("")
        .rename_axis(rows.capitalize())
    )


def differences(pairs: pd.DataFrame) -> pd.DataFrame:
    """Gives each pair's subgroup and difference, and those tests that apply to any pair."""
    return pd.DataFrame(
        {
            "Subgroup": pairs["subgroup"].mask(pairs["subgroup"].duplicated(), ""),
            "Pair": pairs["model_a"] + " minus " + pairs["model_b"],
            "Difference": [with_interval(row, "difference") for _, row in pairs.iterrows()],
            **{heading: pairs[test].map(format_p) for test, heading in TESTS.items() if pairs[test].notna().any()},
            "Samples": pairs["n"],
        }
    )
