"""Choosing frames by their hour and plane."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.imaging import OK
from embryoflow.shared.tasks.task import PLANES, Task

STACK = ["embryo", "moment"]
NO_HOURS = "Give its source a `pattern` with {hours}, a `hours_table`, or `start_hours` and `interval_minutes`."


def central_frames(boxes: Iterable[pd.DataFrame], planes: bool = False) -> pd.DataFrame:
    """The usable frames in the central plane. With planes, `below` and `above` hold their neighbours'."""
    found = []
    for part in boxes:
        central = part.assign(depth=part["focal"].abs()).sort_values(["depth", "focal"]).drop_duplicates(STACK)
        usable = part[part["status"] == OK]
        for side, focal in (("below", PLANES[0]), ("above", PLANES[-1])) if planes else ():
            neighbours = usable.loc[usable["focal"] == focal, [*STACK, "frame"]].rename(columns={"frame": side})
            central = central.merge(neighbours, how="left")
        found.append(central[central["status"] == OK].drop(columns=["status", "depth", "focal"]))
    return pd.concat(found, ignore_index=True)


def with_planes(samples: pd.DataFrame) -> pd.DataFrame:
    whole = samples.dropna(subset=["below", "above"])
    return whole.assign(planes=whole[["below", "frame", "above"]].astype(int).to_numpy().tolist())


def hours_asked(task: Task) -> np.ndarray | None:
    if task.kind == "witnessing":
        return np.array(task.pair, float)
    if task.video:
        return np.linspace(*task.video, task.length)
    return None if task.hours is None else np.array([float(task.hours)])


def task_frames(task: Task, central: pd.DataFrame, name: str) -> pd.DataFrame:
    """A row for each embryo that has all the frames: its last one, with `frames` listing them in order."""
    asked = hours_asked(task)
    if asked is None:
        if len(filmed := central["embryo"][central["embryo"].duplicated()].unique()):
            raise EmbryoflowError(f"[tasks.{name}] needs `hours` or `video`: {some(filmed, 2)} has several frames.")
        return central.assign(frames=central["frame"].to_numpy()[:, None].tolist())
    if len(central) and central["hours"].isna().all():
        raise EmbryoflowError(f"[tasks.{name}] asks for frames by the hour, but no frame has hours. {NO_HOURS}")
    near = central[central["hours"].between(asked.min() - task.tolerance, asked.max() + task.tolerance)]
    wanted = pd.DataFrame({"asked": np.sort(asked)}).merge(near[["embryo"]].drop_duplicates(), how="cross")
    nearest = pd.merge_asof(
        wanted,
        near.sort_values(["hours", "moment"]),
        left_on="asked",
        right_on="hours",
        by="embryo",
        direction="nearest",
        tolerance=float(task.tolerance),
    )
    frames = nearest["frame"].to_numpy(float).reshape(len(asked), -1).T
    whole = ~np.isnan(frames).any(axis=1)
    last = nearest.tail(len(frames))[whole].drop(columns="asked").astype({"frame": int})
    return last.assign(frames=frames[whole].astype(int).tolist())
