"""Spreadsheets as people save them: CSV or Excel, with the header found by a column that it must have."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from embryoflow.shared.data.text import ambiguous_points, number, plain
from embryoflow.shared.errors import EmbryoflowError, some, suggest
from embryoflow.shared.storage.store import Store

MAX_BYTES = 200_000_000
HEADER_WITHIN = 30  # rows
MERGING = (".xlsx", ".xlsm", ".xlsb", ".xls")  # formats whose merged cells the reader reports
WORKBOOKS = (*MERGING, ".ods")
QUOTES = "\"'`\u2018-\u201e\u2033\u3003\u00bb"
DITTO = re.compile(rf"(?i)[-\s]*(?:[{QUOTES}]+|,,|//|\^+|ditto|dito|idem|(?:same )?as above|same|同上)[-.\s]*")

Rows = list[Sequence[object]]


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    cells: pd.DataFrame  # text, indexed by the row numbers that the user sees

    def has(self, column: str) -> bool:
        return plain(column) in map(plain, self.header)

    def table(self) -> pd.DataFrame:
        """Returns the columns that have a title of their own, with ditto marks filled in."""
        return pd.DataFrame(
            {title: self.filled(title) for title in self.header if title and len(self._places(title)) == 1}
        )

    def _places(self, column: str) -> list[int]:
        """Finds the columns of a title. Equal ones, as a join of two tables leaves them, are one."""
        places = [place for place, title in enumerate(self.header) if plain(title) == plain(column)]
        return places[:1] + [place for place in places[1:] if not self.cells[place].equals(self.cells[places[0]])]

    def title(self, column: str) -> str:
        """Returns a column's title as the sheet spells it."""
        return self.header[self.column(column).name]

    def column(self, column: str) -> pd.Series:
        if not (places := self._places(column)):
            raise EmbryoflowError(f'{self.name} has no column "{column}". {suggest(column, filter(None, self.header))}')
        if len(places) > 1:
            raise EmbryoflowError(f'{self.name} has {len(places)} columns called "{column}". Rename all but one.')
        return self.cells[places[0]]

    def filled(self, column: str) -> pd.Series:
        """Returns a column with each ditto mark replaced by the value above it."""
        values = self.column(column)
        return values.mask(values.str.fullmatch(DITTO)).ffill().fillna("")

    def origins(self) -> pd.Series:
        return f"{self.name}, row " + self.cells.index.to_series().astype("str")


def read_sheet(
    store: Store, location: str, key: str, encoding: str = "utf-8-sig", worksheet: str | None = None
) -> Sheet:
    """Reads the rows below the first one that names the column `key`."""
    name, read = PurePath(location).name, readings(store, location, encoding, worksheet)
    headers = {label: row for label, rows in read.items() if (row := _header_row(rows, key)) is not None}
    if not headers:
        tops = [row for rows in read.values() for row in rows[:HEADER_WITHIN]]
        widest = max(tops, key=lambda row: sum(cell != "" for cell in row), default=[])
        raise EmbryoflowError(f'{name} has no column "{key}". {suggest(key, filter(None, map(text_of, widest)))}')
    if name.lower().endswith(WORKBOOKS) and len(headers) > 1:
        raise EmbryoflowError(f'{name} has a column "{key}" on {some(headers)}. Name one with `worksheet`.')
    label = max(headers, key=lambda label: len(read[label][headers[label]]))
    sheet = _sheet(name, read[label], headers[label], key)
    return replace(sheet, cells=sheet.cells[sheet.column(key).map(plain) != plain(key)])  # a header, repeated


def readings(store: Store, location: str, encoding: str, worksheet: str | None = None) -> dict[str, Rows]:
    """Returns a workbook's rows by worksheet, or a text file's by each separator that it might use."""
    name, data = PurePath(location).name, read_file(store, location)
    is_workbook = name.lower().endswith(WORKBOOKS)
    return dict(_worksheets(name, data, worksheet) if is_workbook else _separations(name, data, encoding))


def read_file(store: Store, location: str) -> bytes:
    folder, _, name = location.rpartition("/")
    try:
        with store.open(location, MAX_BYTES + 1) as file:
            data = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, IsADirectoryError) as error:
        raise EmbryoflowError(f"There is no file {name} in {folder}.") from error
    if len(data) > MAX_BYTES:
        raise EmbryoflowError(f"{name} is larger than the limit for a sheet, {MAX_BYTES // 10**6} MB.")
    return data


def _worksheets(name: str, data: bytes, wanted: str | None) -> Iterator[tuple[str, Rows]]:
    merges = name.lower().endswith(MERGING)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = [page.name for page in workbook.sheets_metadata if page.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            titles = [title for title in workbook.sheet_names if plain(title) == plain(wanted)]
        if not titles:
            raise EmbryoflowError(f'{name} has no worksheet "{wanted}". {suggest(str(wanted), workbook.sheet_names)}')
        for title in titles:
            page = workbook.get_sheet_by_name(title, load_merged_cells=merges)
            rows = page.to_python(skip_empty_area=False)
            merged = page.merged_cell_ranges if merges else None
            for (top, column), (bottom, _) in merged or ():  # one patient over her embryos' rows
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
            yield title, list(rows)
    except CalamineError as error:
        raise EmbryoflowError(f"{name} cannot be read as a workbook: {error}.") from error


def _separations(name: str, data: bytes, encoding: str) -> Iterator[tuple[str, Rows]]:
    try:
        text = data.decode(encoding)
        for separator in ",;\t|":
            if separator == "," or separator in text[:10_000]:
                yield (
                    separator,
                    list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)),
                )
    except (UnicodeError, LookupError, csv.Error) as error:
        raise EmbryoflowError(
            f'{name} cannot be read as {encoding} text ({error}). Save it as "CSV UTF-8", or name its encoding, '
            'such as "cp1252" or "utf-16", with `encoding` or --encoding.'
        ) from error


def _header_row(rows: Rows, key: str) -> int | None:
    """Finds the first row that holds the key, passing over a short title or a row of headings for several columns."""
    cells = [{plain(text_of(cell)) for cell in row} - {""} for row in rows[:HEADER_WITHIN]]
    widths = {place: len(row) for place, row in enumerate(cells) if plain(key) in row}
    return next((place for place, width in widths.items() if 2 * width > max(widths.values())), None)


def text_of(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def _sheet(name: str, rows: Rows, header_row: int, key: str) -> Sheet:
    header = [text_of(cell) for cell in rows[header_row]]
    below = [text_of(cell) for row in rows[header_row + 1 : header_row + 2] for cell in row]
    if len(below) == len(header) and plain(below[list(map(plain, header)).index(plain(key))]) in ("", plain(key)):
        header = [title or second for title, second in zip(header, below, strict=True)]  # a second row of titles
    body = {}
    for place, row in enumerate(rows[header_row + 1 :], header_row + 2):
        cells = [text_of(cell) for cell in row]
        if any(cells[len(header) :]):
            raise EmbryoflowError(
                f"{name}, row {place} has more cells than its header. A value may hold the separator: quote it."
            )
        if any(cells):
            body[place] = (cells + [""] * len(header))[: len(header)]
    return Sheet(name, header, pd.DataFrame(body.values(), list(body), range(len(header)), dtype="str"))


def numbers(values: pd.Series, origins: pd.Series, column: str) -> pd.Series:
    """Reads a column of text as numbers, or names the rows that are not."""
    read, faults = {}, ambiguous_points(values.unique())
    for text in values.unique():
        try:
            read[text] = number(text)
        except ValueError as error:
            faults[text] = str(error)
    if faults:
        raise EmbryoflowError(*name_faults(values, origins, column, faults, "Correct the sheet."))
    return values.map(read).astype(float)


def name_faults(
    values: pd.Series, origins: pd.Series, column: str, faults: dict[str, str], remedy: str
) -> Iterable[str]:
    """Returns one message for each kind of fault, at the first row that has it."""
    counts = values.value_counts()
    for fault in dict.fromkeys(faults.values()):
        affected = values.isin([text for text in faults if faults[text] == fault])
        text, origin = values[affected].iloc[0], origins[affected].iloc[0]
        more = f" ({affected.sum() - 1:,} more rows are like it)" if affected.sum() > 1 else ""
        found = some((f"{value} ({count})" for value, count in counts.items() if value), 12)
        yield f'{origin}, column "{column}": "{text}" {fault}{more}.\nFound: {found}. {remedy}'
