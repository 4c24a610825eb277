"""Joining embryos into the groups that a split must keep whole."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from embryoflow.shared.errors import EmbryoflowError, some

# A group of more patients than this, with more than this share of the embryos, is no family.
MAX_PATIENTS, MAX_SHARE = 10, 0.3


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers the connected components of a graph on `count` nodes."""
    edges = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(edges, directed=False)[1]


def join(groups: pd.Series, keys: pd.Series) -> pd.Series:
    """Merges the numbered groups of rows that share a key. A row may have no key, or several."""
    keys = keys.dropna()
    own = groups[keys.index].to_numpy()
    shared = pd.Series(own).groupby(pd.factorize(keys)[0]).transform("first").to_numpy()
    return pd.Series(components(groups.max() + 1, own, shared)[groups], groups.index)


def refuse_runaway(groups: pd.Series, patients: pd.Series, evidence: str, remedy: str) -> None:
    """Stops where links have chained strangers together, which would leave little to learn from or to test on."""
    largest = patients[groups == groups.mode().iloc[0]]
    if largest.nunique() > MAX_PATIENTS and len(largest) > MAX_SHARE * len(groups):
        raise EmbryoflowError(
            f"By {evidence}, {largest.nunique():,} patients ({some(largest.unique(), 3)}) would be one group, with "
            f"{len(largest):,} of the {len(groups):,} embryos. {remedy}"
        )
