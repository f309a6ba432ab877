"""CSV and other delimited text as a table, with no cell yet interpreted."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd
lazy from bs4.dammit import UnicodeDammit

from smdemand.core.columns import by_identity
from smdemand.survey import files
from smdemand.survey import table as tables
from smdemand.survey.cells import Notation, tidy
from smdemand.survey.table import TOP_ROWS, Table

_SEPARATORS = "\t;,|"
_TOP_CHARACTERS = 5_000_000
# Windows-1252 takes nearly any bytes, but no Western word is made of accents and signs alone.
_GARBLED = re.compile(r"(?<![A-Za-z])(?:[¡-ÿ]{2}|[À-ÿ][^\0-ÿ]|[^\0-ÿ][À-ÿ])(?![A-Za-z])")


def read_text(
    file: Path, ids: Sequence[str], header: int | None, sep: str | None, encoding: str | None
) -> Table:
    """The table below any titles."""
    text = _decoded(file, encoding)
    top = text[:_TOP_CHARACTERS]
    counts = {mark: _widths(top, mark, TOP_ROWS + (header or 0)) for mark in sep or _SEPARATORS}
    sep = max(counts, key=lambda mark: statistics.median_high(counts[mark]))
    width = max(counts[sep]) + 1
    tables.check_size(max(text.count("\n"), text.count("\r")), width)
    with files.parsing(file, f"a table with {sep!r} between its cells"):
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=sep,
            names=range(width),
            dtype=object,
            low_memory=False,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
        if not isinstance(cells.index, pd.RangeIndex):  # pandas' way with a first row too long
            raise ValueError("its first row has a quotation mark that is not closed")
    # As categories, each distinct cell is read once. dtype="category" may turn text into numbers.
    coded = {}
    for j in cells:
        places, objects = by_identity(cells[j].to_numpy())
        codes, distinct = pd.factorize(objects)
        coded[j] = pd.Categorical.from_codes(codes[places], distinct)
    grid = pd.DataFrame(coded, pd.RangeIndex(1, len(cells) + 1))
    if '"' in text:
        _refuse_stray_quotes(grid, sep, statistics.median_high(counts[sep]))
    return tables.from_grid(grid, ids, header, sep)


def _decoded(file: Path, encoding: str | None) -> str:
    advice = "Name its encoding=, such as 'cp1251' or 'shift_jis', or save it as 'CSV UTF-8'."
    if encoding:
        with files.parsing(file, f"text with encoding={encoding!r}"):
            text = file.read_bytes().decode(encoding).removeprefix("\ufeff")
    else:
        found = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "windows-1252"])
        text, used = found.unicode_markup or "", found.original_encoding or ""
        known = used.startswith("utf") or (used == "windows-1252" and not _GARBLED.search(text))
        if found.contains_replacement_characters or not known:
            raise ValueError(f"{file.name!r} is not in UTF-8, UTF-16 or Windows-1252. {advice}")
    if "\0" in text:
        row = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"{file.name!r} has a NUL character in line {row:,}, so it is not plain text. {advice}"
        )
    return text


def _widths(text: str, sep: str, most: int) -> list[int]:
    """The number of cells in each of the first rows. A row may take many lines."""
    widths: list[int] = []
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=sep, skipinitialspace=True)
    with suppress(csv.Error):  # a vast cell, as under the wrong separator
        widths.extend(map(len, islice(filter(None, rows), most)))
    return widths or [1]


def _refuse_stray_quotes(grid: pd.DataFrame, sep: str, width: int) -> None:
    """Refuse a cell that is really the cells between two stray quotation or ditto marks."""
    for j, column in grid.items():
        for cell in (cell for cell in column.cat.categories.tolist() if sep in cell):
            pieces = re.split(f"[\r\n{re.escape(sep)}]", cell)
            if len(pieces) > cell.count(sep) + 1:
                numbers = sum(Notation().number(tidy(piece) or "-") is not None for piece in pieces)
                rows = (
                    (column == cell) if numbers > 1 and 2 * cell.count(sep) >= width - 1 else None
                )
            else:
                rows = None if any(pieces) else (column == cell) & (grid[width - 1] == "")
            if rows is not None and rows.any():
                raise ValueError(
                    f"Row {rows.idxmax()}, column {int(j) + 1} opens with a quotation mark, and "
                    "the next such mark is in another cell, so the cells between would be lost. "
                    "Remove those marks, or save the file from a spreadsheet program."
                )
