"""The answers of a table, and the prices of a long one, as checked numbers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.survey import cells, prices, rows
from smdemand.survey.cells import Notation
from smdemand.survey.options import Options
from smdemand.survey.table import Table
from smdemand.survey.tasks import price_list


def read_answers(
    table: Table,
    ids: list[str],
    names: list[str],
    options: Options,
    notation: Notation,
    price_digits: list[str],
) -> tuple[Array, Notation]:
    """The answers as a matrix of numbers, and the notation that they turn out to have."""
    columns = [
        table.cells(name, options.answers_named(name), partly_labelled=True) for name in names
    ]
    numeric = all(column.dtype.kind in "fiu" for column in columns)
    if numeric and options.na_values is None and not options.recode:
        block = np.column_stack(columns) + 0.0
        if not (np.isinf(block) | (block < 0)).any():
            return block, notation
    distinct: list[Any] = []
    codes = np.empty((len(table.frame), len(names)), dtype=np.intp)
    for j, (own, some) in enumerate(map(cells.distinct, columns)):
        codes[:, j] = own % len(some) + len(distinct)
        distinct += some
    if not notation.sure:
        notation = notation.given(price_digits)
        # Where commas separate the cells, "7,8" is more likely two guesses than a decimal.
        commas = table.separator in ";\t" or notation.mark == ","
        notation = notation.given(distinct, ".," if commas else ".")
    values = notation.numbers(distinct)
    if options.recode:
        find, new = cells.matcher(options.recode, notation), list(options.recode.values())
        for place, cell in enumerate(distinct):
            if (which := find(cell)) is not None:
                values[place] = new[which]
    y = values[codes]
    general = options.missing("y")
    declared: dict[str, Array] = {}
    for j, name in enumerate(names):
        if missing := general + options.missing(name):
            if repr(missing) not in declared:
                find = cells.matcher(missing, notation)
                declared[repr(missing)] = np.array([find(cell) is not None for cell in distinct])
            y[declared[repr(missing)][codes[:, j]], j] = np.nan
    bad = np.isinf(y) | (y < 0)
    if bad.any():
        row, j = np.argwhere(bad)[0].tolist()
        wrong = list(dict.fromkeys(distinct[code] for code in pd.unique(codes[bad])))
        whose = "".join(
            f" ({name} {cells.as_text(table.frame[name].iloc[row])})" for name in ids[:1]
        )
        raise _bad_answer(
            rows.place(table, row, names[j]) + whose, wrong, y[row, j], int(bad.sum())
        )
    return y, notation


def _bad_answer(place: str, wrong: list[Any], value: float, count: int) -> ValueError:
    text = cells.as_text(wrong[0])
    if -math.inf < value < 0:
        why = f"is negative. If it marks a missing answer, pass na_values=[{value:g}]."
    elif marks := [
        mark for mark in ".," if Notation(mark, True).number(text) not in (None, math.inf)
    ]:
        ways = " or ".join(f"decimal={mark!r}" for mark in marks)
        why = f"has a doubtful decimal mark. Correct it, or say which the file uses with {ways}."
    else:
        why = (
            f"is not a number. Correct it, make it missing with na_values=[{text!r}], or give "
            f"its value with recode={{{text!r}: ...}}."
        )
    others = f" In all, {count:,} cells hold {checks.listing(map(cells.as_text, wrong), 8)}."
    return ValueError(f"{place} has {text!r:.80}, which {why}{others * (count > 1)}")


def read_long_prices(table: Table, name: str, options: Options, notation: Notation) -> Array:
    """A column of prices, or of items whose prices the caller gives."""
    items = options.prices if isinstance(options.prices, Mapping) else ()
    column = table.cells(name, items, partly_labelled=True)
    if name in table.money and not items:
        column = table.money[name].loc[table.frame.index].map(cells.as_text).to_numpy(object)
    codes, distinct = cells.distinct(column)
    values: list[float | None]
    if options.prices is not None:
        if not isinstance(options.prices, Mapping):
            raise TypeError("With long data, prices must be a dict from each item to its price.")
        find, given = cells.matcher(options.prices, notation), price_list(options.prices.values())
        values = [None if (at := find(cell)) is None else given[at] for cell in distinct]
    else:
        fixed = options.decimal is not None
        own = notation if fixed else notation.given(distinct)
        values = [own.number(cell) for cell in distinct]
        if not fixed and not own.sure:
            bare = [prices.Amount(cell) for cell in distinct if isinstance(cell, str)]
            doubtful = {amount.digits for amount in prices.either_way(bare)}
            values = [
                math.nan if cell in doubtful else value
                for cell, value in zip(distinct, values, strict=True)
            ]
        worded = [i for i, value in enumerate(values) if value is None]
        labels = [cells.as_text(distinct[i]) for i in worded]
        for i, value in zip(worded, prices.read(labels, own, fixed=fixed), strict=True):
            values[i] = None if str(distinct[i]).startswith("-") else value
    result = np.array(values, dtype=float)[codes]
    bad = ~(np.isfinite(result) & (result >= 0))
    if bad.any():
        row = int(bad.argmax())
        text = cells.as_text(distinct[codes[row]])
        raise ValueError(
            f"{rows.place(table, row, name)} has {repr(text) if text else 'a blank'}, which is not "
            "plainly a price. Correct it, give decimal= or prices={item: price}, or leave the row "
            "out with skip_rows=."
        )
    return result
