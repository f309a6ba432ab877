"""Tables as an Excel workbook, in which numbers are numbers and text is never a formula."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

lazy import openpyxl
lazy from openpyxl.styles import Alignment, Border, Font, Side
lazy from openpyxl.utils import get_column_letter

from smdemand.report.cells import Cells, xml_text
from smdemand.report.numbers import numbers_in

_MOST_COLUMNS, _MOST_LETTERS = 16_384, 32_767  # Excel's own limits, for a sheet and for a cell.
_WIDEST, _TEXT_WIDTH = 50, 110  # In letters.
_LINE_HEIGHT, _TALLEST = 15, 409  # In points.


def workbook(sheets: Mapping[str, Cells | Sequence[str]]) -> bytes:
    """A sheet for each table, or list of paragraphs."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    book.properties.creator = ""
    for name, content in sheets.items():
        # A name has at most 31 letters, and openpyxl adds a number to one that is taken.
        sheet = book.create_sheet(re.sub(r"[\\/*?:\[\]']", " ", xml_text(name))[:29])
        if isinstance(content, Cells):
            _write_table(sheet, content)
        else:
            _write_paragraphs(sheet, content)
    book.save(output := io.BytesIO())
    return output.getvalue()


def _write_table(sheet: Any, table: Cells) -> None:
    """The header is the first row, so that programs read the sheet as it is."""
    headers = [
        _headers(name, [row[i] for row in table._rows]) for i, name in enumerate(table.header)
    ]
    if (count := sum(map(len, headers))) > _MOST_COLUMNS:
        raise ValueError(f"The table has {count:,} columns; Excel takes {_MOST_COLUMNS:,}.")
    starts, right = [1], Alignment(horizontal="right")
    for i, names in enumerate(headers):
        longest = max(len(row[i]) for row in table._rows) // len(names)
        for column, name in enumerate(names, starts[-1]):
            cell = _text(sheet, 1, column, name)
            cell.font, cell.border = Font("Calibri", 11, bold=True), Border(bottom=Side("thin"))
            cell.alignment = right if table.numeric[i] else Alignment()
            width = min(max(longest, len(name), 7) + 3, _WIDEST)
            sheet.column_dimensions[get_column_letter(column)].width = width
        starts.append(starts[-1] + len(names))
    line = 2
    for section in table.sections:
        if section.heading:
            _text(sheet, line, 1, section.heading).font = Font("Calibri", 11, italic=True)
            line += 1
        for row in section.rows:
            for text, start, numeric in zip(row, starts, table.numeric, strict=False):
                for column, number in enumerate(numbers_in(text), start):
                    if math.isinf(number.value):
                        _text(sheet, line, column, "-" * (number.value < 0) + "∞").alignment = right
                    elif not math.isnan(number.value):
                        sheet.cell(line, column, number.value).number_format = number.pattern
                if text and not numbers_in(text):
                    cell = _text(sheet, line, start, text)
                    if numeric:
                        cell.alignment = right
            line += 1
    for place, note in enumerate(filter(None, [table.title, *table.notes]), line + 1):
        _text(sheet, place, 1, note)
    sheet.freeze_panes = "B2"


def _headers(name: str, cells: Sequence[str]) -> list[str]:
    """A column for each of the numbers that a cell holds, such as the two ends of an interval."""
    found = [numbers_in(cell) for cell in cells]
    if (count := max(map(len, found))) < 2:
        return [name]
    kinds = (
        dict.fromkeys(each[i].name or "estimate" for each in found if each[i:])
        for i in range(count)
    )
    return [f"{name}: {' or '.join(kind)}" for kind in kinds]


def _write_paragraphs(sheet: Any, paragraphs: Sequence[str]) -> None:
    sheet.column_dimensions["A"].width = _TEXT_WIDTH
    for line, text in enumerate(paragraphs, 1):
        _text(sheet, line, 1, text).alignment = Alignment(wrap_text=True, vertical="top")
        # Not every program fits a row to its wrapped text.
        height = _LINE_HEIGHT * (len(text) // _TEXT_WIDTH + 2)
        sheet.row_dimensions[line].height = min(height, _TALLEST)


def _text(sheet: Any, row: int, column: int, text: str) -> Any:
    cell = sheet.cell(row, column, xml_text(text)[:_MOST_LETTERS])
    # openpyxl takes "=1+1" for a formula and "#N/A" for an error. The prefix keeps such a cell as
    # text when someone edits it.
    cell.data_type = "s"
    if text.lstrip()[:1] in tuple("=+-@"):
        cell.quotePrefix = True
    return cell
