"""What the pictures say of who is who. Copies link their embryos; a placeholder links no one, and is not used."""

from dataclasses import dataclass

import pandas as pd

from embryoflow.shared.frames.reader import measure
from embryoflow.shared.patients import copies
from embryoflow.shared.patients.groups import join, refuse_runaway
from embryoflow.shared.storage.store import Store

PLACEHOLDER, WITHDRAWN = "placeholder", "withdrawn"
MIN_FILMS = 3  # of different families, that hold a placeholder among pictures of their own
MAX_COPIES = 20  # of a still, unless most stills have about as many
GONE = "/"  # begins the name of a withdrawn embryo, as it begins no other


@dataclass(frozen=True)
class Found:
    embryos: pd.DataFrame  # those that stay; copies now share a `family`
    copies: pd.DataFrame  # embryo, original: those that are mostly copies of another
    placeholders: pd.Series  # frames
    withdrawn: pd.Series  # embryos that hold a withdrawn patient's picture
    compared: int
    joins: int

    def refused(self, frames: pd.DataFrame) -> pd.DataFrame:
        hers = frames.loc[frames["embryo"].isin(self.withdrawn), ["frame"]].assign(status=WITHDRAWN)
        return pd.concat([hers, self.placeholders.to_frame("frame").assign(status=PLACEHOLDER)]).drop_duplicates(
            "frame"
        )

    def describe(self, total: int) -> list[str]:
        """Says what the comparison found, in sentences that name no one."""
        which = f"All {total:,}" if self.compared == total else f"{self.compared:,} of the {total:,}"
        sentences = [
            f"{which} pictures were searched for copies, also saved again, resized, brightened, flipped or turned by "
            f"quarters, which added {self.joins:,} links. A copy that was cut or turned otherwise is not found."
        ]
        if len(self.placeholders):
            sentences.append(
                f"{len(self.placeholders):,} frames are a placeholder. They link no one, and are not used."
            )
        if len(self.withdrawn):
            sentences.append(
                f"{len(self.withdrawn):,} more embryos hold a withdrawn patient's picture, and are not used."
            )
        return sentences


def sketch_withdrawn(frames: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Sketches withdrawn frames, in memory only."""
    return measure(frames, store).dropna(subset="sketch").assign(embryo=lambda it: GONE + it["embryo"], frame=-1)


def _placeholders(pictures: pd.DataFrame) -> pd.Series:
    """Tells which rows show a picture that stands for none: a notice, or an empty well that many films end with."""
    by_original = pictures.groupby("original")
    holders = by_original["embryo"].transform("nunique")
    in_own_film = (holders > 1).groupby(pictures["embryo"]).transform("mean") <= 0.5
    films = pictures["family"].where(in_own_film).groupby(pictures["original"]).transform("nunique")
    usual = by_original["embryo"].nunique().median()
    drawn = by_original["flat"].transform("all")
    return (holders > 1) & (drawn | (films >= MIN_FILMS) | (holders > max(MAX_COPIES, 4 * usual)))


def find_copies(embryos: pd.DataFrame, pictures: pd.DataFrame, withdrawn: pd.DataFrame) -> Found:
    """Finds the embryos that share a picture. `pictures` and `withdrawn` have frame, embryo, sketch and flat."""
    compared, columns = len(pictures), ["frame", "embryo", "sketch", "flat"]
    pictures = pd.concat([pictures[columns], withdrawn[columns]], ignore_index=True).astype({"flat": bool})
    family = pictures["embryo"].map(embryos.set_index("embryo")["family"]).fillna(-1)
    pictures = pictures.assign(original=copies.originals(pictures), family=family)
    placeholder, gone = _placeholders(pictures), pictures["embryo"].str.startswith(GONE)
    placeholders, real = pictures["frame"][placeholder & ~gone], pictures[~placeholder & ~gone]
    hers = real["embryo"][real["original"].isin(pictures["original"][gone])].drop_duplicates()
    embryos, real = embryos[~embryos["embryo"].isin(hers)].reset_index(drop=True), real[~real["embryo"].isin(hers)]

    shared = real.groupby("original")["embryo"].transform("nunique") > 1
    keys = real["original"][shared].set_axis(pd.Index(embryos["embryo"]).get_indexer(real["embryo"][shared]))
    joined = join(embryos["family"], keys)
    refuse_runaway(joined, embryos["patient"], "copies of pictures", "Look for files that several of them share.")
    mostly = shared.groupby(real["embryo"]).transform("mean") > 0.5
    alike = real[shared & mostly].groupby("embryo")["original"].min().reset_index()
    alike = alike[alike["original"].duplicated(keep=False)]
    joins = embryos["family"].nunique() - joined.nunique()
    return Found(embryos.assign(family=joined), alike, placeholders, hers, compared, joins)
