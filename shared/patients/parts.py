"""Who a patient is, and which patients a step may learn from."""

import hashlib

import pandas as pd

TEST, EXTERNAL, VALIDATION = "test", "external", "validation"


def seeded_share(text: str, seed: object) -> float:
    """Returns a number in [0, 1) that depends on nothing but the text and the seed."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{text}".encode()).digest()[:6]) / 2**48


def may_learn_from(part: pd.Series) -> pd.Series:
    return part.str.startswith("fold")


def fold_of(number: int) -> str:
    return f"fold{number}"


def trains(fold: int, part: pd.Series) -> pd.Series:
    return may_learn_from(part) & (part != fold_of(fold))


def scored_by(fold: int, table: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows that a fold's model did not train on. Its own fold becomes the part `validation`."""
    unseen = table[~trains(fold, table["part"])]
    return unseen.assign(part=unseen["part"].replace(fold_of(fold), VALIDATION), fold=fold)


def held_out(groups: pd.Series, share: float, seed: str) -> pd.Series:
    """Marks the rows of a seeded share of the groups, and of at least one."""
    ordered = sorted(set(groups), key=lambda group: seeded_share(group, seed))
    return groups.isin(ordered[: max(1, round(share * len(ordered)))])
