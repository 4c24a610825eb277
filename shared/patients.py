"""Who a patient is, and which patients a step may learn from."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

from embryoflow.shared.text import plain

if TYPE_CHECKING:
    import pandas as pd

TEST, EXTERNAL, VALIDATION = "test", "external", "validation"
SEEN_FILE = "patients.json"


def spelling(patient: str) -> str:
    """Returns the text that a patient's part is a hash of. To change it would move patients between parts."""
    return re.sub(r"^0+(?=\d+$)", "", plain(patient))


def identity(name: str) -> str:
    """Returns one form for an ID, whatever its case, accents, punctuation, leading zeros or order of words."""
    text = "".join(letter for letter in unicodedata.normalize("NFKD", plain(name)) if not unicodedata.combining(letter))
    if re.fullmatch(r"\d+[.,]00?|\d{1,3}([, ']\d{3})+", text):  # as a spreadsheet formats a number
        text = re.sub(r"[.,]00?$|\D", "", text)
    if not re.search(r"\d", text):
        return "".join(sorted(re.findall(r"[^\W_]+", text)))
    text = re.sub(r"(?<!\d)0+(?=\d)", "", text)
    return re.sub(r"[\W_]+", "-", re.sub(r"(?<![\d\W_])[\W_]+|[\W_]+(?![\d\W_])|^[\W_]+", "", text))


def group_names(split: "pd.DataFrame") -> "pd.Series":
    """Returns each row's group under the name of its first patient, as the clinic writes that."""
    first = split[split["patient"].map(spelling) == split["group"]].drop_duplicates("group")
    return split["group"].map(first.set_index("group")["patient"]).fillna(split["group"])


def seeded_share(text: str, seed: object) -> float:
    """A number in [0, 1) that depends on nothing but the text and the seed."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{text}".encode()).digest()[:6]) / 2**48


def may_learn_from(part: "pd.Series") -> "pd.Series":
    return part.str.startswith("fold")


def fold_of(number: int) -> str:
    return f"fold{number}"


def trains(fold: int, part: "pd.Series") -> "pd.Series":
    return may_learn_from(part) & (part != fold_of(fold))


def scored_by(fold: int, table: "pd.DataFrame") -> "pd.DataFrame":
    """The rows that a fold's model did not train on. Its own fold becomes the part `validation`."""
    unseen = table[~trains(fold, table["part"])]
    return unseen.assign(part=unseen["part"].replace(fold_of(fold), VALIDATION), fold=fold)


def fingerprint(patient: str) -> str:
    return hashlib.sha256(f"embryoflow patient:{spelling(patient)}".encode()).hexdigest()[:20]


def seen_file(patients: Iterable[str], inherited: Iterable[str] = ()) -> str:
    """What weights carry to say whom they were trained on, their starting weights' patients included."""
    return json.dumps(sorted({*map(fingerprint, patients), *inherited}))
