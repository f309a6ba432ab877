"""GraphPad Prism's .pzfx files, whose tables have their prices down the rows or across the top."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
lazy from defusedxml import ElementTree

from smdemand.numerics import checks
from smdemand.survey import files, prices
from smdemand.survey.cells import as_text
from smdemand.survey.table import Table, check_size, distinct_names

LAYOUTS = ("rows", "columns")
"""The values of `price=` that say where a table's prices are."""


def read_prism(file: Path, sheet: str | int | None, id: str, layout: str | None) -> Table:
    """A long table with the columns `id`, group, replicate, price and y."""
    with files.parsing(file, "a Prism file"):
        root = ElementTree.parse(file).getroot()
    nodes = [node for node in root if node.find("{*}YColumn") is not None]
    titles = distinct_names([_text(node.find("{*}Title")) for node in nodes])
    tables = dict(zip(titles, nodes, strict=True))
    if sheet is None or not tables:
        filled = {title: node for title, node in tables.items() if _has_answers(node)}
        node = files.only_sheet(file, filled)
    else:
        node = files.choose_sheet(tables, sheet)

    x, row_titles = (
        _cells(node.find(f"{{*}}{tag}/{{*}}Subcolumn")) for tag in ("XColumn", "RowTitlesColumn")
    )
    has_x = any(map(_text, x))
    stubs = x if has_x else row_titles
    # Prism writes the decimal mark of the computer that saved the file, and never groups digits.
    down = [_text(cell).replace(",", ".") if has_x else _text(cell) for cell in stubs]
    across = [_text(one.find("{*}Title")) for one in node.iterfind("{*}YColumn")]
    columns = [_cells(column) for column in node.iterfind("{*}YColumn/{*}Subcolumn")]
    length = max(map(len, [down, *columns]))
    check_size(length * len(columns), 5)
    by_rows = (layout or _layout(file, node, down, across, has_x)) == "rows"

    down += [""] * (length - len(down))
    labels, kind = (across, "Data set ") if by_rows else (down, "")
    groups = distinct_names([label or f"{kind}{n}" for n, label in enumerate(labels, 1)])
    struck = {row for row, cell in enumerate(stubs) if _excluded(cell)}
    rows, numbers = [], []
    for place, replicate, several, cells in _subcolumns(node):
        for row, (stub, cell) in enumerate(zip_longest(down, cells)):
            if stub or _text(cell):
                group, price = (groups[place], stub) if by_rows else (groups[row], across[place])
                series = f"{group}, {replicate}" if several else group
                answer = "" if row in struck or _excluded(cell) else _text(cell).replace(",", ".")
                rows.append((series, group, replicate, price, answer))
                numbers.append(f"{row + 1} of {series if by_rows else price}")
    frame = pd.DataFrame(rows, numbers, [id, "group", "replicate", "price", "y"], dtype=object)
    return Table(frame.iloc[pd.factorize(frame[id])[0].argsort(kind="stable")])


def _layout(file: Path, node: Any, down: list[str], across: list[str], has_x: bool) -> str:
    """Where the prices are. Bare numbers in a table's titles may as well be subjects'."""
    money_down, money_across = _are_money(down), _are_money(across)
    if money_across and not money_down and not has_x:
        return "columns"
    is_grouped = node.get("TableType") != "OneWay" and not all(map(prices.is_price, across))
    if any(down) and (money_down or (not money_across and (has_x or is_grouped))):
        return "rows"
    raise ValueError(
        f"The table in {file.name!r} does not show where its prices are. Its rows are "
        f"{checks.listing(filter(None, down), 4) or 'untitled'}, and its columns are "
        f"{checks.listing(across, 4)}. Say which are the prices, with price='rows' or "
        "price='columns'."
    )


def _are_money(titles: list[str]) -> bool:
    found = [prices.amounts(title) for title in titles if title]
    return all(found) and any(amount.unit for some in found for amount in some)


def _subcolumns(node: Any) -> Iterator[tuple[int, str, bool, list[Any]]]:
    """Each filled subcolumn's data set, its title, whether it has fellows, and its cells."""
    headings = [_cells(column) for column in node.findall("{*}SubColumnTitles/{*}Subcolumn")]
    own_headings = node.find("{*}SubColumnTitles[@OwnSet='1']") is not None
    for place, data_set in enumerate(node.iterfind("{*}YColumn")):
        columns = data_set.findall("{*}Subcolumn")
        if node.get("YFormat", "replicates") != "replicates":
            columns = columns[:1]  # the mean; the others hold its SD, SEM, limits or N
        for number, cells in enumerate(map(_cells, columns), 1):
            if any(map(_text, cells)):
                titles = headings[number - 1] if number <= len(headings) else []
                own = titles[place * own_headings :]
                yield place, (_text(own[0]) if own else "") or str(number), len(columns) > 1, cells


def _cells(column: Any) -> list[Any]:
    return [] if column is None else list(column.findall("{*}d"))


def _text(node: Any) -> str:
    return "" if node is None else as_text("".join(node.itertext()))


def _excluded(cell: Any) -> bool:
    """Whether the cell is struck out, so that Prism's own analyses take it as blank."""
    return cell is not None and cell.get("Excluded") == "1"


def _has_answers(node: Any) -> bool:
    return any(map(_text, node.iterfind("{*}YColumn/{*}Subcolumn/{*}d")))
