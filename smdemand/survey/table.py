"""A table with named columns, found in a grid of cells below any titles."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.survey import prices
from smdemand.survey.cells import BLANKS, UNCALCULATED, Money, Notation, as_text, matcher

MOST_CELLS = 100_000_000
TOP_ROWS = 100
"""The header is looked for in this many rows."""
ID_NAMES = (
    "id",
    "recordid",
    "participantid",
    "participant",
    "subjectid",
    "subject",
    "pid",
    "responseid",
)
"""What an id column is called, in order of preference, once `plain_name` has been applied."""
NO_VALUE = (
    "a formula that was never calculated, and formulas with no stored values cannot be read. Open "
    "the file in a spreadsheet program, have it recalculate, and save it again."
)


class Merged(NamedTuple):
    """A range of merged cells, with both its ends. Rows count from 1, and columns from 0."""

    top: int
    bottom: int
    left: int
    right: int


@dataclass(frozen=True)
class Table:
    """Cells under distinct text names. The index holds the row numbers that messages give."""

    frame: pd.DataFrame
    labels: dict[str, str] = field(default_factory=dict)
    """The wording of a column's question, where there is more to it than the name."""
    value_labels: dict[str, dict[Any, Any]] = field(default_factory=dict)
    """What the codes of an SPSS, Stata or R column stand for."""
    separator: str = ","
    typed: bool = False
    """Whether the columns already have the types that the caller wants."""
    nameless: tuple[str, ...] = ()
    """Columns that hold something but have no header."""
    money: dict[str, pd.Series] = field(default_factory=dict)
    """The columns that a spreadsheet shows with a unit, as they are shown."""
    uncalculated: tuple[str, ...] = ()
    """Columns with a formula that has no value."""

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def column(self, argument: str, name: Any) -> str:
        """The column that an argument names."""
        text = as_text(name)
        if text not in self.frame.columns:
            raise ValueError(
                f"{argument} names {name!r}, which is not a column. "
                f"{checks.suggestion(text, self.names)}"
            )
        return text

    def usual(self, names: Sequence[str]) -> str | None:
        """The first column found under one of these names, which are in `plain_name` form."""
        found = {plain_name(name): name for name in reversed(self.names)}
        return next((found[name] for name in names if name in found), None)

    def cells(self, name: str, given: Iterable[Any] = (), *, partly_labelled: bool = False) -> Any:
        """A column, with labels for its codes if all have one or `partly_labelled` is set.

        `given` are the values that the caller's options name. A code among them keeps its number,
        and a label among them is applied, so that the options find either.
        """
        column = self.frame[name]
        if labels := self.value_labels.get(name):
            given, plain = list(given), Notation()
            is_label, is_given = matcher(labels.values(), plain), matcher(given, plain)
            is_code = matcher((value for value in given if is_label(value) is None), plain)
            codes = [code for code in column.dropna().unique().tolist() if is_code(code) is None]
            every = partly_labelled or all(code in labels for code in codes)
            applied = {
                code: labels[code]
                for code in codes
                if code in labels and (every or is_given(labels[code]) is not None)
            }
            if applied:
                column = column.astype(object).map(lambda code: applied.get(code, code))
        if column.dtype == np.float32:  # so that 0.1 does not become 0.10000000149
            return column.to_numpy().astype(str).astype(float)
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.array
        numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu"
        return column.to_numpy(dtype=None if numeric else object)


def plain_name(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise ValueError(
            f"The table has {rows:,} rows by {columns:,} columns; the limit is {MOST_CELLS:,} "
            "cells. Delete the rows and columns that are not needed, or split the file."
        )


def header_row(grid: pd.DataFrame, ids: Sequence[str]) -> tuple[Any, bool]:
    """The label of the row that holds the names, and whether an id's name is among them."""
    top = grid.iloc[:TOP_ROWS]
    rows = {
        label: [plain_name(text) for text in map(as_text, cells) if text]
        for label, cells in zip(top.index, top.to_numpy(), strict=True)
    }
    most = max(map(len, rows.values()), default=0)
    if not most:
        raise ValueError("The file holds no data.")
    wanted = {plain_name(name) for name in ids or ID_NAMES}
    for label, names in rows.items():
        if len(names) > max(2, most / 2) and wanted.intersection(names):
            return label, True
    return next(label for label, names in rows.items() if len(names) > 0.7 * most), False


def from_grid(
    grid: pd.DataFrame, ids: Sequence[str], header: int | None, separator: str = ","
) -> Table:
    """The table in a grid whose index holds the row numbers and whose blanks are ""."""
    row = header_row(grid, ids)[0] if header is None else header
    if row not in grid.index:
        raise ValueError(f"header={header} is an empty row. Rows count from 1, as in Excel.")
    place = grid.index.get_loc(row)
    shown = [as_text(cell) for cell in grid.iloc[place]]
    texts = [as_text(_amount(cell)) for cell in grid.iloc[place]]
    body = grid.iloc[place + 1 :]
    used = [j for j, text in enumerate(texts) if text or _filled(body.iloc[:, j]).any()]
    names = [texts[j] or f"column {j + 1}" for j in used]
    if len(set(names)) < len(names) and place:
        # A row of merged cells above tells apart tasks that have the same prices.
        spans = [as_text(cell) for cell in grid.iloc[place - 1, used]]
        above: Iterable[str] = accumulate(spans, lambda left, own: own or left)
        spanned = [
            f"{span} {name}".strip() if prices.is_price(name) else name
            for span, name in zip(above, names, strict=True)
        ]
        names = spanned if len(set(spanned)) > len(set(names)) else names
    names = distinct_names(names)
    return Table(
        body.iloc[:, used].set_axis(names, axis=1),
        {name: shown[j] for name, j in zip(names, used, strict=True) if texts[j]},
        separator=separator,
        # A first column with no header holds the row names of R or pandas.
        nameless=tuple(name for name, j in zip(names[1:], used[1:], strict=True) if not texts[j]),
    )


def from_sheet(
    grid: pd.DataFrame, ids: Sequence[str], header: int | None, merged: Sequence[Merged]
) -> Table:
    """The table in a spreadsheet's grid, with each merged value in all of its cells."""
    if header is None:
        header = header_row(grid, ids)[0]
        # Where "id" spans two rows of headings, the lower one holds the prices.
        last = max((each.bottom for each in merged if each.top == header), default=header)
        header = grid.index[grid.index <= last][-1]
    cells = grid.to_numpy(copy=True)
    for top, bottom, left, right in merged:
        first, end = grid.index.searchsorted([top, bottom + 1])
        if first < end and left < cells.shape[1] and grid.index[first] == top:
            # A heading that spans several columns is not the name of each.
            cells[first:end, left : (right if top > header else left) + 1] = cells[first, left]
    table = from_grid(pd.DataFrame(cells, grid.index, dtype=object), ids, header)
    if UNCALCULATED in table.labels.values():
        raise ValueError(f"The header, in row {header}, has {NO_VALUE}")
    columns = dict(table.frame.items())
    money = {name: own for name, own in columns.items() if Money in set(map(type, own))}
    plain = {name: pd.Series(map(_amount, own), own.index, object) for name, own in money.items()}
    unknown = tuple(name for name, own in columns.items() if (own == UNCALCULATED).any())
    return replace(table, frame=table.frame.assign(**plain), money=money, uncalculated=unknown)


def _amount(cell: Any) -> Any:
    return cell.amount if isinstance(cell, Money) else cell


def from_frame(frame: pd.DataFrame) -> Table:
    """A caller's frame, which is not changed."""
    if isinstance(frame.columns, pd.MultiIndex):
        texts = [as_text(name[-1]) for name in frame.columns]
        names = [" ".join(map(as_text, name)).strip() for name in frame.columns]
    elif all(name == place for place, name in enumerate(frame.columns)):
        names = texts = [f"column {name}" for name in frame.columns]  # positions, not prices
    else:
        names = texts = [as_text(name) for name in frame.columns]
    names = distinct_names(names)
    frame = frame.set_axis(names, axis=1)
    levels = [name for name in frame.index.names if name is not None and str(name) not in names]
    frame = frame.assign(**{str(name): frame.index.get_level_values(name) for name in levels})
    labels = {name: text for name, text in zip(names, texts, strict=True) if text}
    return Table(frame, labels, typed=True)


def filled_rows(frame: pd.DataFrame, *, na_is_blank: bool = False) -> Array:
    """Which rows hold anything."""
    filled = np.zeros(len(frame), dtype=bool)
    for _, column in frame.items():
        if filled.all():
            break
        filled[~filled] = _filled(column.iloc[~filled], na_is_blank)
    return filled


def _filled(values: pd.Series, na_is_blank: bool = False) -> Array:
    codes, cells = pd.factorize(values)
    blanks = {"", *BLANKS} if na_is_blank else {""}
    return np.array([*(as_text(cell) not in blanks for cell in cells.tolist()), False])[codes]


def distinct_names(names: list[str]) -> list[str]:
    """Distinct names: the second "5" becomes "5 #2"."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return result if len(set(result)) == len(result) else distinct_names(result)
