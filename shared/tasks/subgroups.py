"""A subgroup's values as the report prints them, from a clinic's sheet or from anyone's predictions."""

import pandas as pd

from embryoflow.shared.data.sheets import text_of
from embryoflow.shared.linear.covariates import one_spelling

MAX_CATEGORIES = 50


def commonest_spelling(values: pd.Series) -> pd.Series:
    """Writes each text as most of the cells that mean it do, and each number in one way. No value may be missing."""
    keys, tidy = one_spelling(values), values.str.split().str.join(" ")
    numbers = pd.to_numeric(keys, errors="coerce").dropna()
    typed = pd.DataFrame({"key": keys, "text": tidy}).value_counts().sort_index()
    commonest = dict(typed.groupby("key").idxmax().tolist())
    return numbers.map(text_of).astype("str").reindex(keys.index).fillna(keys.map(commonest).astype("str"))
