"""The columns that are carried along with the answers."""

import re
import unicodedata
import warnings
from collections import defaultdict
from typing import Any

import numpy as np

from smdemand.numerics import checks
from smdemand.survey import cells, qualtrics, rows
from smdemand.survey.cells import Notation
from smdemand.survey.options import Options
from smdemand.survey.table import Table

_MOST_LEVELS = 20
_FREE_TEXT = re.compile(r"comment|note|feedback|remark|text|other|why|name", re.IGNORECASE)
_ONE_WORD = re.compile(r"[^\s@]{1,12}")


def carried_columns(
    table: Table, options: Options, used: list[str], has_wording: bool
) -> list[str]:
    """The columns that `covariates` lists, or else all but those that a program added."""
    rest = [name for name in table.names if name not in set(used)]
    if options.covariates is not None:
        asked = checks.names("covariates", options.covariates)
        carried = [table.column("covariates", name) for name in dict.fromkeys(asked)]
        return [name for name in carried if name in rest]
    nameless = [name for name in table.nameless if name in rest]
    rows.refuse_nameless(table, nameless)
    added = qualtrics.own_columns(table, has_wording).union(nameless)
    return [name for name in rest if name not in added and not _are_row_numbers(table, name)]


def _are_row_numbers(table: Table, name: str) -> bool:
    """R and pandas write theirs in a first column with no header."""
    if name != "column 1" or name in table.labels:
        return False
    column = table.frame[name]
    return all(cells.as_text(cell).isdecimal() for cell in column) and column.is_unique


def read_covariate(table: Table, name: str, notation: Notation, options: Options) -> Any:
    """A column in its own type, or else in the type that its cells show."""
    column, missing = table.frame[name], options.missing(name)
    if (table.typed and name not in table.value_labels) or column.dtype.kind in "mM":
        find = cells.matcher(missing, notation)
        coded = [cell for cell in column.unique() if find(cell) is not None] if missing else []
        return column.mask(column.isin(coded)).array if coded else column.array
    blanks = [*missing, *cells.BLANKS] if options.keep_default_na else missing
    values = cells.covariate(table.cells(name, missing), notation, blanks)
    if values.dtype.kind == "O":
        _warn_of_spellings(table, name, values)
    return values


def _warn_of_spellings(table: Table, name: str, values: Any) -> None:
    """Point out levels such as "male" and "Male.". They stay apart, as "Aa" and "aa" must."""
    levels = [level for level in values.unique().tolist() if isinstance(level, str)]
    if len(levels) > _MOST_LEVELS:
        return
    spellings = defaultdict(list)
    for label in sorted(levels):
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    # Warnings end up in logs and shared notebooks, so what people wrote is shown only by its row.
    is_factor = all(map(_ONE_WORD.fullmatch, levels)) and not _FREE_TEXT.search(name)
    for alike in (alike for key, alike in spellings.items() if key and len(alike) > 1):
        first = table.frame.index[sorted(np.argmax(values == label) for label in alike)]
        where = f"labels {checks.listing(alike)}"
        where = (
            where if is_factor else f"same text, spelt differently, in rows {checks.listing(first)}"
        )
        warnings.warn(
            f"Column {name!r} has the {where}, which are kept apart. If they mean the same, "
            "correct the file or use Series.replace.",
            stacklevel=5,
        )
