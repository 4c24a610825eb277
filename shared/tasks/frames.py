"""Choosing frames by their hour and plane."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.frames.planes import STACK, central_planes
from embryoflow.shared.imaging import OK
from embryoflow.shared.tasks.study import Funnel

PLANES = (-15.0, 0.0, 15.0)  # that a model of three planes sees
NO_HOURS = "Give its source a `pattern` with {hours}, a `hours_table`, or `start_hours` and `interval_minutes`."


class Timing(NamedTuple):
    hours: np.ndarray  # of a sample's frames
    tolerance: float

    @property
    def span(self) -> tuple[float, float]:
        return self.hours.min() - self.tolerance, self.hours.max() + self.tolerance


def central_frames(boxes: Iterable[pd.DataFrame], planes: bool = False) -> pd.DataFrame:
    """Returns the usable frames in the central plane. With planes, `below` and `above` hold their neighbours'."""
    found = []
    for part in boxes:
        central = central_planes(part)
        usable = part[part["status"] == OK]
        for side, focal in (("below", PLANES[0]), ("above", PLANES[-1])) if planes else ():
            neighbours = usable.loc[usable["focal"] == focal, [*STACK, "frame"]].rename(columns={"frame": side})
            central = central.merge(neighbours, how="left")
        found.append(central[central["status"] == OK].drop(columns=["status", "focal"]))
    return pd.concat(found, ignore_index=True)


def with_planes(samples: pd.DataFrame) -> pd.DataFrame:
    whole = samples.dropna(subset=["below", "above"])
    return whole.assign(planes=whole[["below", "frame", "above"]].astype(int).to_numpy().tolist())


def frame_samples(frames: pd.DataFrame) -> pd.DataFrame:
    """Makes each frame a sample, named after its moment."""
    return frames.assign(frames=frames["frame"].to_numpy()[:, None].tolist(), sample=frames["moment"].astype("str"))


def embryo_samples(timing: Timing | None, central: pd.DataFrame, funnel: Funnel, name: str) -> pd.DataFrame:
    """Makes a sample of each embryo that is still in the funnel and has the frames."""
    funnel.require(central["embryo"], "no usable frame")
    samples = frames_at(timing, funnel.of(central), name)
    if timing:
        funnel.require(samples["embryo"], f"no frame within {timing.tolerance:g} h of the hours asked")
    return samples


def frames_at(timing: Timing | None, central: pd.DataFrame, name: str) -> pd.DataFrame:
    """Returns a row for each embryo that has all the frames: its last one, with `frames` listing them in order."""
    if timing is None:
        if len(filmed := central["embryo"][central["embryo"].duplicated()].unique()):
            raise EmbryoflowError(f"[tasks.{name}] needs `hours` or `video`: {some(filmed, 2)} has several frames.")
        return central.assign(frames=central["frame"].to_numpy()[:, None].tolist())
    if len(central) and central["hours"].isna().all():
        raise EmbryoflowError(f"[tasks.{name}] asks for frames by the hour, but no frame has hours. {NO_HOURS}")
    near = central[central["hours"].between(*timing.span)]
    wanted = pd.DataFrame({"asked": np.sort(timing.hours)}).merge(near[["embryo"]].drop_duplicates(), how="cross")
    nearest = pd.merge_asof(
        wanted,
        near.sort_values(["hours", "moment"]),
        left_on="asked",
        right_on="hours",
        by="embryo",
        direction="nearest",
        tolerance=float(timing.tolerance),
    )
    frames = nearest["frame"].to_numpy(float).reshape(len(timing.hours), -1).T
    whole = ~np.isnan(frames).any(axis=1)
    last = nearest.tail(len(frames))[whole].drop(columns="asked").astype({"frame": int})
    return last.assign(frames=frames[whole].astype(int).tolist())
