"""What an embryo's name says of its siblings: P12a, P12 left, P12_3, P12-2-e3 and P12_3 D5 (1) are all P12's."""

import pandas as pd

LEVELS = 3  # of numbers after the patient's: a cycle, an embryo, a photo

_DATE = r"(?<!\d)((?:19|20)\d\d)[-_.]([01]\d)[-_.]([0-3]\d)(?!\d)"
# A day of culture, a grade, or what a file manager or an augmenting tool adds to a copy.
_REMARKS = (
    r"(?i)^(.*?\d.*?)(?:[ _-]+(?:d|day ?)[1-7]|[ _-]+[1-6][a-c]{2}| ?\(\d+\)|[ _-]+copy(?: \d)?|_\w{3,4}\.rf\.\w+)+$"
)
_WORD = r"(?:e|emb|embryo|w|well|c|cycle|no)"
_NUMBER = rf"(?:[ _#-]+(?:{_WORD}[ _]?)?|(?<=\d){_WORD}|(?<!d\d)\.)\d\d?"
_SIBLING = rf"(?i)^(.*?\d.*?)(?:{_NUMBER})?\D*$"


def stems(names: pd.Series) -> list[pd.Series]:
    """Returns the names less what marks a sibling, then less what may mark a cycle too, and so on."""
    names = names.str.replace(_DATE, r"\1\2\3", regex=True).str.replace(_REMARKS, r"\1", regex=True)
    found = []
    for _ in range(LEVELS):
        names = names.str.replace(_SIBLING, r"\1", regex=True)
        found.append(names)
    return found
