"""Excel workbooks as tables of what their cells show."""

import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import openpyxl
lazy from defusedxml.ElementTree import iterparse
lazy from openpyxl.utils import coordinate_to_tuple, range_boundaries

from smdemand.numerics.process import filtered_warnings
from smdemand.survey import files, prices
from smdemand.survey import table as tables
from smdemand.survey.cells import UNCALCULATED, Money, as_text
from smdemand.survey.table import MOST_CELLS, TOP_ROWS, Merged, Table

_ZERO_PADDED = re.compile("00+")
# The pieces of a number format: quoted text, an escape, a currency, padding or a colour, a digit.
_PIECE = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|[_*].|\[[^\]]*\]|(General|[0#?.,])|(.)')
_FORMULA_OR_MERGE = re.compile(rb"<(?:\w+:)?(?:f[ >/]|mergeCell )")
_NOT_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")

Rows = Iterable[Sequence[Any]]
type Marks = tuple[list[Merged], list[tuple[int, int]]]
"""A sheet's merged ranges, and the row and column of each formula that has no value."""


@dataclass(frozen=True)
class _Sheet:
    rows: Callable[[], Rows]
    marks: Callable[[], Marks]


def read_workbook(
    file: Path, ids: Sequence[str], header: int | None, sheet: str | int | None
) -> Table:
    """The sheet asked for, or the only one that looks like the data."""
    with (_xls if file.suffix.lower() == ".xls" else _xlsx)(file) as sheets:
        if sheet is None:
            with files.parsing(file, "a workbook"):
                tops = {name: _grid(islice(each.rows(), TOP_ROWS)) for name, each in sheets.items()}
            full = [name for name, top in tops.items() if len(top) > 1 and top.shape[1] > 2]
            full = [name for name in full if _has_numbers(tops[name])] or full
            named = [name for name in full if tables.header_row(tops[name], ids)[1]]
            chosen = files.only_sheet(file, {name: sheets[name] for name in named or full})
        else:
            chosen = files.choose_sheet(sheets, sheet)
        with files.parsing(file, "a workbook"):
            merged, uncalculated = chosen.marks()
            grid = _grid(chosen.rows(), uncalculated)
    return tables.from_sheet(grid, ids, header, merged)


def _has_numbers(top: pd.DataFrame) -> bool:
    """Whether some row has two numbers, as data do and a codebook seldom does."""
    texts = ([as_text(getattr(cell, "amount", cell)) for cell in row] for row in top.to_numpy())
    return any(sum(text[:1].isdigit() for text in row) > 1 for row in texts)


def _grid(rows: Rows, uncalculated: Iterable[tuple[int, int]] = ()) -> pd.DataFrame:
    """The rows that hold anything, under their numbers. Columns count from 0."""
    kept, width = {}, 1
    for number, row in enumerate(rows, 1):
        width = max(width, len(row))
        if number * width > MOST_CELLS or number > 2**20:
            raise files.Refusal(
                f"The sheet reaches row {number:,} and column {width:,}; the limit is "
                f"{MOST_CELLS:,} cells. Delete the rows and columns beyond the data."
            )
        if any(cell is not None and cell != "" for cell in row):
            kept[number] = row
    padded = {number: [*row, *[None] * (width - len(row))] for number, row in kept.items()}
    for number, column in uncalculated:
        padded.setdefault(number, [None] * width)[column] = UNCALCULATED
    return pd.DataFrame(list(padded.values()), index=list(padded), dtype=object).sort_index()


@contextmanager
def _xlsx(file: Path) -> Iterator[dict[str, _Sheet]]:
    """Each sheet, from openpyxl: pandas would make #DIV/0! a blank and the id 007 a 7."""

    def rows(sheet: Any) -> Iterator[list[Any]]:
        sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
        for row in sheet.iter_rows():
            yield [
                _shown(cell.value, cell.number_format)
                if cell.value is not None and (cell.has_style or cell.data_type == "b")
                else cell.value
                for cell in row
            ]

    with filtered_warnings("ignore", module="openpyxl"):  # about styles, which do not matter
        with files.parsing(file, "an Excel workbook"):
            with zipfile.ZipFile(file) as archive:
                files.check_bytes(file, sum(part.file_size for part in archive.infolist()))
                books = (name for name in archive.namelist() if name.endswith("workbook.xml"))
                stale = any(_NOT_CALCULATED.search(archive.read(name)) for name in books)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            yield {
                sheet.title: _Sheet(partial(rows, sheet), partial(_xlsx_marks, sheet, stale))
                for sheet in book.worksheets
            }


def _xlsx_marks(sheet: Any, stale: bool) -> Marks:
    """What openpyxl does not tell of a sheet that it streams.

    A program that cannot calculate stores nothing for a formula; or, like XlsxWriter, it stores 0
    and marks the workbook as `stale`.
    """
    with sheet._get_source() as source:
        content = source.read()
    merged, uncalculated = [], []
    for _, node in iterparse(io.BytesIO(content)) if _FORMULA_OR_MERGE.search(content) else ():
        space, _, tag = node.tag.rpartition("}")
        if tag == "mergeCell":
            left, top, right, bottom = range_boundaries(node.get("ref"))
            merged.append(Merged(top, bottom, left - 1, right - 1))
        elif tag == "c" and node.find(f"{space}}}f") is not None:
            stored = node.findtext(f"{space}}}v") or ""
            if (stale and stored in ("", "0")) or (not stored and node.get("t") != "str"):
                row, column = coordinate_to_tuple(node.get("r"))
                uncalculated.append((row, column - 1))
        elif tag == "row":
            node.clear()
    return merged, uncalculated


@contextmanager
def _xls(file: Path) -> Iterator[dict[str, _Sheet]]:
    xlrd = files.extra("xlrd", "xls", file)
    with files.parsing(file, "an Excel 97 workbook"):
        book = xlrd.open_workbook(str(file), formatting_info=True, logfile=io.StringIO())

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        shown = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return _shown(shown, style.format_str if style else "")

    def rows(sheet: Any) -> Iterator[list[Any]]:
        return ([value(cell) for cell in row] for row in sheet.get_rows())

    def marks(sheet: Any) -> Marks:
        ranges = sheet.merged_cells  # from 0, and without their ends
        return [Merged(top + 1, end, left, right - 1) for top, end, left, right in ranges], []

    yield {each.name: _Sheet(partial(rows, each), partial(marks, each)) for each in book.sheets()}


def _shown(value: Any, number_format: str) -> Any:
    """A cell's value, with what its format adds where the number alone would mislead."""
    if isinstance(value, bool):
        return str(value)
    if not isinstance(value, int | float):
        return value
    if _ZERO_PADDED.fullmatch(number_format) and not value % 1:
        return f"{int(value):0{len(number_format)}d}"
    if value >= 0 and (units := _money_units(number_format)):
        # With exactly three decimals, the point could be taken for a thousands separator.
        digits = re.sub(r"(\.\d{3})$", r"\g<1>0", np.format_float_positional(value, trim="-"))
        return Money(value, " or ".join(f"{before}{digits}{after}" for before, after in units))
    return value


@lru_cache(maxsize=256)
def _money_units(number_format: str) -> list[tuple[str, str]]:
    """The text before and after the number, if it makes money of it: ("", "¢") for 0"¢".

    A format that chooses its unit by a condition gives each of them.
    """
    sections = number_format.split(";")
    units = []
    for section in sections if re.search(r"\[[<>=]", number_format) else sections[:1]:
        sides, digits = ["", ""], ""
        for quoted, escaped, currency, digit, plain in _PIECE.findall(section):
            digits += digit
            sides[bool(digits)] += quoted + escaped + currency + plain
        if digits.endswith(","):  # it shows thousands or millions of the stored number
            sides[1] = "".join(c for c in sides[1] if unicodedata.category(c) == "Sc")
        before, after = (side.strip() for side in sides)
        if any(amount.unit for amount in prices.amounts(f"{before}1{after}")):
            units.append((before, after))
    return list(dict.fromkeys(units))
