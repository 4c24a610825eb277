"""What a person should look at after cropping: the counts, a random sample, and the least certain frames."""

from collections import Counter

import pandas as pd

from embryoflow.components.crop.cropper import Cropper
from embryoflow.shared import imaging
from embryoflow.shared.frames.reader import require_mostly_usable

TILES = 24
FAILURES_EACH = 3


def _random(frames: pd.DataFrame) -> pd.DataFrame:
    return frames[frames["outcome"] == imaging.OK].nsmallest(TILES, "lot")


def _least_certain(frames: pd.DataFrame) -> pd.DataFrame:
    """Picks a few of each kind of failure, then the least certain of the crops."""
    ranked = frames.sort_values(["certainty", "lot"])
    failed = ranked["outcome"] != imaging.OK
    return pd.concat([ranked[failed].groupby("outcome").head(FAILURES_EACH), ranked[~failed]]).head(TILES)


class Review:
    """Keeps only the frames that could still reach a sheet."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.kept: pd.DataFrame | None = None

    def add(self, frames: pd.DataFrame, crops: pd.DataFrame) -> None:
        self.statuses.update(crops["status"].value_counts().to_dict())
        lot = pd.util.hash_pandas_object(frames[["embryo", "moment", "focal"]], index=False)
        added = frames.assign(outcome=crops["status"], certainty=crops["certainty"], lot=lot)
        both = pd.concat([self.kept, added])
        self.kept = pd.concat([_random(both), _least_certain(both)]).drop_duplicates("path")

    def sheets(self, cropper: Cropper) -> dict[str, bytes]:
        chosen = {} if self.kept is None else {"random": _random(self.kept), "least_certain": _least_certain(self.kept)}
        return {name: imaging.contact_sheet(cropper.tiles(frames)) for name, frames in chosen.items() if len(frames)}

    def require_mostly_usable(self) -> None:
        if self.kept is not None:
            require_mostly_usable(self.statuses, self.kept.groupby("outcome")["path"].first().to_dict())
