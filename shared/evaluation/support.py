"""How much evidence a figure rests on. That decides whether it has an interval, and guards a narrow one."""

from typing import NamedTuple

import numpy as np

from embryoflow.shared.evaluation.weighted import Rows, in_order

FEWEST = 10


class Support(NamedTuple):
    patients: int  # of the scarcest sort that the figure needs
    sort: str = "patients"
    trials: float | None = None  # the coin tosses that it is worth, if a patient's samples are independent
    step: float = 0  # by which one sample can move it. Half of that widens each side of its interval
    needed: int = FEWEST  # patients, for an interval or a test


def _patients(rows: Rows, among: np.ndarray) -> int:
    return len(np.unique(rows.patient[among]))


def every_patient(rows: Rows) -> Support:
    return Support(len(np.unique(rows.patient)))


def share_of(rows: Rows, among: np.ndarray | None = None, sort: str = "patients") -> Support:
    among = np.ones(len(rows.target), bool) if among is None else among
    patients = _patients(rows, among)
    trials = min(among.sum(), 2 * patients)  # a film's frames tend to be right or wrong together
    return Support(patients, sort, trials, 1 / max(among.sum(), 1))


def varied(rows: Rows) -> Support:
    """Counts the patients who differ from their stratum's commonest target. For two classes, those are the rarer."""
    keys, level, counts = np.unique(in_order(rows.target, rows), return_inverse=True, return_counts=True)
    by_count = np.argsort(-counts, kind="stable")
    commonest = by_count[np.unique(keys[by_count] // len(rows.target), return_index=True)[1]]
    unusual = ~np.isin(level, commonest)
    return Support(_patients(rows, unusual), "patients outside the commonest class")


def agreement(rows: Rows) -> Support:
    """By chance, kappa has a variance of about one over the samples."""
    return varied(rows)._replace(trials=len(rows.target))


def rarer_class(rows: Rows) -> Support:
    classes = [np.bincount(rows.strata, rows.target == it) > 0 for it in (0, 1)]
    mixed = (classes[0] & classes[1])[rows.strata]
    return Support(min(_patients(rows, mixed & (rows.target == it)) for it in (0, 1)), "patients of the rarer class")


def positives(rows: Rows) -> Support:
    return rarer_class(rows)._replace(trials=rows.target.sum(), step=1 / max(rows.target.sum(), 1))


def squared_errors(rows: Rows) -> Support:
    return rarer_class(rows)._replace(step=1 / len(rows.target))


def pairs_of_classes(rows: Rows) -> Support:
    """Its trials give an AUROC of a half the variance of Mann and Whitney's test."""
    negative, positive = (np.bincount(rows.strata, rows.target == it) for it in (0, 1))
    pairs = positive * negative
    return rarer_class(rows)._replace(trials=3 * pairs.sum() ** 2 / max(pairs @ (positive + negative + 1), 1))
