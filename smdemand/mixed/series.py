"""Series: the rows that make one run of values of x."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smdemand.core.columns import without_blanks
from smdemand.core.variables import group_codes
from smdemand.numerics.arrays import Array, combine_codes

COPY = "bootstrap copy"
"""The column that tells apart the copies of a resampled subject."""


def series_columns(
    frame: pd.DataFrame, groups: Sequence[str], factors: Sequence[str], x: Array
) -> list[str]:
    """The `groups`, with each of the `factors` under which their values of x repeat."""
    columns = [COPY] * (COPY in frame.columns) + list(groups)
    if not groups:
        return []
    series, values = group_codes(frame, columns), pd.factorize(x, use_na_sentinel=False)[0]
    cells = combine_codes(series, values)
    for name in factors:
        if cells.max() + 1 == len(cells):
            break
        own = pd.factorize(frame[name], use_na_sentinel=False)[0]
        finer, finer_cells = combine_codes(series, own), combine_codes(cells, own)
        # A covariate that changes from row to row would leave no runs at all.
        if finer_cells.max() > cells.max() and finer_cells.max() + 1 >= 2 * (finer.max() + 1):
            columns, series, cells = [*columns, name], finer, finer_cells
    return columns


def run_markers(
    table: pd.DataFrame, candidates: Sequence[str], groups: Sequence[str], x: Sequence[str]
) -> list[str]:
    """The `candidates` that split the `groups` into whole runs of the columns `x`, as a visit does.

    A group needs as many runs as its most repeated value of x has rows. A column that is not a
    marker, such as one computed from the answers, cuts runs apart and so raises that number.
    """
    series, values = group_codes(table, groups), group_codes(table, x)

    def runs(series: Array) -> int:
        cells = combine_codes(series, values)
        return int(pd.Series(np.bincount(cells)[cells]).groupby(series).max().sum())

    found: list[str] = []
    needed = runs(series)
    for name in candidates:
        if series.max() + 1 == needed:
            break
        if _holds_labels(table, name):
            finer = combine_codes(series, pd.factorize(table[name])[0])
            if series.max() < finer.max() < needed and runs(finer) == needed:
                found, series = [*found, name], finer
    return found


def _holds_labels(table: pd.DataFrame, name: str) -> bool:
    column = table[name]
    if not (isinstance(name, str) and isinstance(column, pd.Series)):
        return False
    kinds = ("string", "integer", "floating", "boolean", "categorical")
    return pd.api.types.infer_dtype(column) in kinds and bool(without_blanks(column).notna().all())


def after_first(event: Array, series: Array, x: Array) -> Array:
    """True for the rows of each series at a higher x than its first event."""
    first = np.full(series.max() + 1, np.inf)
    np.minimum.at(first, series[event], x[event])
    return x > first[series]
