"""Who a patient is, and which patients a step may learn from."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from embryoflow.shared.text import plain

if TYPE_CHECKING:
    import pandas as pd

TEST, EXTERNAL, VALIDATION = "test", "external", "validation"
SEEN_FILE = "patients.json"


def identity(patient: str) -> str:
    """One spelling for an ID that was typed in another case, or lost its leading zeros in a spreadsheet."""
    return re.sub(r"^0+(?=\d+$)", "", plain(patient))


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
    return hashlib.sha256(f"embryoflow patient:{identity(patient)}".encode()).hexdigest()[:20]


def seen_file(patients: Iterable[str], inherited: Iterable[str] = ()) -> str:
    """What weights carry to say whom they were trained on, their starting weights' patients included."""
    return json.dumps(sorted({*map(fingerprint, patients), *inherited}))
