"""Finding the table in a sheet: the columns that name the embryos, and the header above them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations, zip_longest
from operator import add

import pandas as pd

from embryoflow.pipelines.commands.init.naming import Naming, either
from embryoflow.shared.data import names, sheets
from embryoflow.shared.data.text import plain
from embryoflow.shared.errors import EmbryoflowError, some
from embryoflow.shared.patients.identity import identity

RIVAL = 0.3  # of the best column's matches
NAMES_A_FILE = r"(?i)image|file|photo|foto|picture|bild|datei|img|video"
MAX_PARTS, MAX_JOINED = 7, 3  # columns that are tried as parts of a name, and that one name may have


@dataclass(frozen=True)
class Match:
    """Some columns of one reading of the sheet, as the names of one reading of the files."""

    naming: Naming
    label: str  # the worksheet, or the separator
    titles: tuple[str, ...]
    keys: pd.Series  # by row, the embryo that it names
    share: float  # of the files, that get a row of their own
    suffixed: bool
    running: bool  # it only counts the rows


def _key(text: str) -> str:
    return identity(re.sub(names.FILE_SUFFIX, "", text))


def _keys(cells: pd.Series) -> pd.Series:
    distinct = cells.unique()
    return cells.map(dict(zip(distinct, map(_key, distinct), strict=True))).astype("str")


def _shape(text: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text))


def _header(grid: pd.DataFrame, body: pd.Index, places: Sequence[int]) -> int | None:
    """Returns the row above the body in which most cells are unlike those below them, as titles are."""
    top, below = grid[: min(body.min(), sheets.HEADER_WITHIN)], grid.loc[body[:2000]]

    def unlike(cells: pd.Series) -> pd.Series:
        values = set(below[cells.name].map(plain))
        shapes = {shape for shape in map(_shape, values) if "9" in shape}
        worded = cells.str.contains(r"[^\d\s.,:/+-]")
        return worded & ~cells.map(plain).isin(values) & ~cells.map(_shape).isin(shapes)

    if top.empty:
        return None
    titled = top.apply(unlike)
    counts = titled.sum(axis=1)[titled[list(places)].all(axis=1) & (2 * titled.sum(axis=1) >= (top != "").sum(axis=1))]
    return None if counts.empty else int(counts.idxmax())


def _candidates(
    grid: pd.DataFrame, keyed: pd.DataFrame, known: pd.Series
) -> Iterator[tuple[tuple[int, ...], pd.Series]]:
    """Yields single columns, and if none of them serves, several joined. Each comes with its rows' keys."""
    best = 0
    for place in grid:
        keys = keyed[place]
        for shorter in (names.in_folder, names.stems) if grid[place].str.contains(r"[/\\]").any() else ():
            keys = keys.where(keys.isin(known.index), _keys(shorter(grid[place])))
        best = max(best, keys[keys.isin(known.index)].nunique())
        yield (place,), keys
    if best > 0.8 * min(len(known), len(grid) - 1):
        return
    text = " ".join(known.index[:: max(1, len(known) // 500)])
    inside = {place: sum(key in text for key in keyed[place].unique() if key) for place in grid}
    parts = sorted(
        (place for place in grid if inside[place]), key=lambda it: -inside[it] / min(500, keyed[it].nunique())
    )
    squeezed = {place: keyed[place].str.replace("-", "") for place in parts[:MAX_PARTS]}
    wanted = known.index.str.replace("-", "")
    for count in range(2, MAX_JOINED + 1):
        for places in permutations(squeezed, count):
            if reduce(add, (squeezed[place] for place in places)).isin(wanted).any():
                yield places, _keys(names.joined([grid[place] for place in places]))


def _matches(readings: dict[str, sheets.Rows], found: list[Naming], files: int) -> Iterator[Match]:
    for label, rows in readings.items():
        grid = pd.DataFrame(zip_longest(*rows, fillvalue=""), dtype=object).T.map(sheets.text_of).astype("str")
        keyed = grid.apply(_keys)
        for naming in found if len(grid) else ():
            known = _keys(naming.files["embryo"]).value_counts().drop("", errors="ignore")
            for places, keys in _candidates(grid, keyed, known):
                if (keys := keys[keys.isin(known.index)]).empty:
                    continue
                header = _header(grid, keys.index, places)
                rows_each = keys[~grid.loc[keys.index].duplicated()].value_counts()
                if len(rows_each) > 2 and (rows_each == 1).mean() < 0.25:  # it names patients, say
                    continue
                share = (known[rows_each.index] / rows_each).sum() / files
                titles = () if header is None else tuple(grid.loc[header, list(places)])
                suffixed = grid.loc[keys.index, places[-1]].str.contains(names.FILE_SUFFIX).mean() > 0.5
                running = bool((pd.to_numeric(keys, errors="coerce").diff()[1:] > 0).all())
                yield Match(naming, label, titles, keys, share, suffixed, running)


def _agree(first: Match, second: Match) -> bool:
    """Tells whether two matches give the same rows the same files."""
    if first.naming is second.naming:
        return first.keys.equals(second.keys)
    rows = [
        it.naming.files["embryo"].map(_key).map({key: row for row, key in it.keys.items()}) for it in (first, second)
    ]
    return rows[0].equals(rows[1])


def _option(match: Match) -> str:
    return " ".join(f'--embryo "{title}"' for title in match.titles)


def best_match(name: str, readings: dict[str, sheets.Rows], found: list[Naming], titles: Sequence[str]) -> Match:
    """Finds the columns that name the embryos. `titles` are the user's answer, if she gave one."""
    matches = list(_matches(readings, found, max(len(naming.files) for naming in found)))
    if titles:
        matches = [it for it in matches if list(map(plain, it.titles)) == list(map(plain, titles))]
    if not matches:
        columns = (
            f'The column "{" + ".join(titles)}" of {name} does not name' if titles else f"No column of {name} names"
        )
        raise EmbryoflowError(
            f"{columns} the embryos of the images ({some(found[0].files['embryo'].unique(), 3)}). "
            "Each must have one row. If only a part of each path names the embryo, give a --pattern."
        )
    matches.sort(key=lambda it: -round(it.share, 6))
    best = matches[0]
    if not best.titles:
        raise EmbryoflowError(
            f"{name} has no row of titles above its embryos, within {sheets.HEADER_WITHIN} rows. Add one."
        )
    pages = list(dict.fromkeys(it.label for it in matches if it.share >= RIVAL * best.share and it.titles))
    if name.lower().endswith(sheets.WORKBOOKS) and len(pages) > 1:
        raise EmbryoflowError(f"{name} names the embryos on the worksheets {some(pages)}. Choose one with --worksheet.")
    # Joined columns match by chance where their numbers are small, so they must do nearly as well to count.
    rivals = [it for it in matches if it.label == best.label and it.titles]
    rivals = [
        it
        for it in rivals
        if it.share >= (RIVAL if len(it.titles) == 1 and it.naming is best.naming else 0.95) * best.share
    ]
    if any(not it.running and re.search("(?i)embry", " ".join(it.titles)) for it in rivals):
        rivals = [it for it in rivals if not it.running or re.search(f"{NAMES_A_FILE}|embry", " ".join(it.titles))]
    for evidence in (lambda it: it.suffixed, lambda it: re.search(NAMES_A_FILE, " ".join(it.titles))):
        rivals = list(filter(evidence, rivals)) or rivals
    for rival in rivals[1:]:
        if rival.titles != rivals[0].titles and not _agree(rivals[0], rival):
            options = some(dict.fromkeys(map(_option, rivals)))
            raise EmbryoflowError(
                f"Several columns of {name} fit the images' names, in different ways. Give one of {options}."
            )
        if rival.naming.of_videos != rivals[0].naming.of_videos:
            raise either(rivals[0].naming, rival.naming)
    return rivals[0]
