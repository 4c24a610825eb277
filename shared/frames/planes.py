"""The planes of a z-stack, and which of them is the central one."""

import pandas as pd

STACK = ["embryo", "moment"]  # the columns that a z-stack's frames share


def central_first(frames: pd.DataFrame) -> pd.DataFrame:
    """Sorts frames by their distance from focal plane 0. Of two at the same distance, the lower is first."""
    return frames.assign(depth=frames["focal"].abs()).sort_values(["depth", "focal"]).drop(columns="depth")


def central_planes(frames: pd.DataFrame) -> pd.DataFrame:
    """Keeps the central plane of each z-stack."""
    return central_first(frames).drop_duplicates(STACK)
