"""The columns and folders that evidently hold something that shows in a picture, and may predict the label alone."""

import re

import pandas as pd

from embryoflow.pipelines.commands.init.naming import Naming, read_as
from embryoflow.pipelines.commands.init.roles import says_only
from embryoflow.shared.data.text import MISSING, plain

MAX_VALUES = 12
DAY = r"day|tag|jour|dia|giorno|dag|d|j"
OF_DAY = r"the|on|at|transfer\w*|et|embryo|culture|picture|photo\w*|imag\w+|biopsy|freez\w+"
NAMED_DAY = rf"(?:{DAY})[ _-]?0?[1-7]"
EQUIPMENT = r"in[ck]uba\w+|mi[ck]ros[ck]op\w*|camera|device|instrument|machine"
OF_EQUIPMENT = r"type|model|used|time|lapse"
FROZEN = r"frozen|thawed|warmed|vitrified|cryo|fet"


def _divides(title: str, values: pd.Series) -> bool:
    values = values.dropna().map(plain)
    values = values[~values.isin(MISSING)]
    if not 1 < values.nunique() <= min(MAX_VALUES, len(values) / 4):
        return False

    def mostly(pattern: str) -> bool:
        return bool(values.str.fullmatch(pattern).mean() > 0.8)

    is_day = mostly(NAMED_DAY) or (says_only(title, DAY, OF_DAY) and mostly(r"[2-7](?:[.,]0)?"))
    is_fresh_or_frozen = says_only(title, "fresh", f"or|vs|transfer|cycle|{FROZEN}") or (
        values.str.match("fresh").any() and mostly(f"(?:fresh|{FROZEN}).*")
    )
    return is_day or is_fresh_or_frozen or says_only(title, EQUIPMENT, OF_EQUIPMENT)


def in_day_folders(naming: Naming, names: pd.Series) -> Naming:
    """Returns the reading that takes folders such as Day3 and Day5 for a field, where all the stills are in such."""
    if naming.layout == "stills" and not naming.pattern:
        for pattern in ("**/{day}/{embryo}", "{day}/**/{embryo}"):
            dated = read_as(names, "stills", pattern)
            whole = dated and len(dated.files) == len(naming.files)
            if dated and whole and dated.files["day"].str.fullmatch(NAMED_DAY, case=False).all():
                return dated
    return naming


def find_subgroups(table: pd.DataFrame, naming: Naming) -> list[str]:
    """Returns the titles in the sheet and the fields of the pattern that hold a day, a device, or fresh and frozen."""
    files = naming.files.select_dtypes("str")
    fields = [it for it in re.findall(r"\{(\w+)\}", naming.pattern or "") if it in files and it not in naming.named_by]
    steady = [field for field in fields if files.groupby("embryo")[field].nunique().max() == 1]
    found = {plain(field): field for field in steady if _divides(field, files[field])}
    return list((found | {plain(title): title for title in table if _divides(title, table[title])}).values())
