"""CSV that a spreadsheet opens as data."""

import pandas as pd

FORMULA = r"^(?=[=+\-@\t\r])"


def as_csv(table: pd.DataFrame) -> str:
    """Writes a table as CSV, with an apostrophe before text that would be taken for a formula."""
    table = table.infer_objects()
    escaped = {name: table[name].str.replace(FORMULA, "'", regex=True) for name in table.select_dtypes("str")}
    return table.assign(**escaped).to_csv(index=False, lineterminator="\r\n")
