"""One form for a patient's ID, however it is typed."""

import re
import unicodedata
from itertools import groupby

import pandas as pd

from embryoflow.shared.data.text import plain


def spelling(patient: str) -> str:
    """Returns the text that a patient's part is a hash of. To change it would move patients between parts."""
    return re.sub(r"^0+(?=\d+$)", "", plain(patient))


def identity(name: str) -> str:
    """Returns one form for an ID, whatever its case, accents, punctuation, leading zeros or order of words."""
    text = unicodedata.normalize("NFKD", plain(name))
    if re.fullmatch(r"\d+[.,]00?|\d{1,3}([, ']\d{3})+", text):  # as a spreadsheet formats a number
        text = re.sub(r"[.,]00?$|\D", "", text)
    text = re.sub(r"['\u2019\u0300-\u036f]", "", text)
    if not text.isascii():  # to `re`, the vowel signs of Indic scripts are not letters
        text = "".join(letter if unicodedata.category(letter)[0] in "LMN" else " " for letter in text)
    form = ""
    for numeric, run in groupby(re.findall(r"\d+|[a-z\x80-\U0010ffff]+", text), str.isdigit):
        pieces = list(run)
        if numeric:
            form += "-".join(piece.lstrip("0") or "0" for piece in pieces)
        else:
            are_words = min(map(len, pieces)) > 2 or not re.search(r"\d", text)
            form += "".join(sorted(pieces) if are_words else pieces)
    return form


def prefix_and_number(name: str) -> tuple[str, str]:
    """Splits an ID such as MRN 123-456, whose number loses its dashes if it is long. Any other ID is all prefix."""
    if not (found := re.fullmatch(r"(\D*)(\d[\d-]*)", form := identity(name))):
        return form, ""
    digits = re.sub(r"\D", "", name).lstrip("0")
    return found[1], digits if "-" in found[2] and len(digits) >= 6 else found[2]


def group_names(split: pd.DataFrame) -> pd.Series:
    """Returns each row's group under the name of its first patient, as the clinic writes that."""
    first = split[split["patient"].map(spelling) == split["group"]].drop_duplicates("group")
    return split["group"].map(first.set_index("group")["patient"]).fillna(split["group"])
