"""Every price that each series was offered, with those that it left blank or never reached."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.fitting.rows import unanswered
from smdemand.core.sides import side_names
from smdemand.core.variables import Variables, group_codes
from smdemand.mixed.series import after_first
from smdemand.numerics.arrays import Array, constant_within, first_rows


@dataclass(frozen=True)
class Asked:
    """A row for each series and each price on its list."""

    table: pd.DataFrame
    """Every column of the data, or those that the model uses."""
    price: Array
    y: Array
    """The answer; 0 once a stop rule has applied; NaN if it is missing for another reason."""
    series: Array
    stopped: Array
    """True where a stop rule made it 0."""
    fitted: Array
    """The position among the fitted rows of this row, or of another in its series."""

    @classmethod
    def of(cls, options: Any, offered: Variables, *, every_column: bool = True) -> Asked:
        """From the rows that a model was given, less those that lack a price or a covariate."""
        frame = offered.frame
        answer = side_names(options.formula)[0]
        known = frame.drop(columns=answer, errors="ignore").notna().all(axis=1).to_numpy()
        offered = offered if known.all() else offered.take(known)
        (y, price), frame = options.sides(offered), offered.frame
        table = frame
        if every_column:
            table = offered.source.assign(
                **{name: frame[name].array for name in frame if name not in offered.source}
            )
        columns = options.series_columns(offered)
        series = group_codes(frame, columns) if columns else np.arange(len(y))
        gaps, answered = unanswered(options, offered), np.flatnonzero(~np.isnan(y))
        stopped = np.append(np.zeros(len(answered), dtype=bool), gaps.stopped)
        if options.stop_at_zero:
            stopped[: len(answered)] = after_first(options.family.is_zero(y), series, price)[
                answered
            ]
        used = answered[~stopped[: len(answered)]]
        fitted = np.zeros(series.max() + 1, dtype=np.intp)
        fitted[series[used]] = np.arange(len(used))
        fitted = fitted[series]
        fitted[used] = np.arange(len(used))
        rows, own = (
            np.append(answered, gaps.row),
            np.append(answered, first_rows(series)[gaps.series]),
        )
        if len(gaps.row) or stopped.any():
            # A row that was absent takes its price from another series, and the rest from its own.
            order = np.lexsort((price[rows], series[own]))
            rows, own, stopped = rows[order], own[order], stopped[order]
            varying = [
                name for name in table if not constant_within(pd.factorize(table[name])[0], series)
            ]
            table = table.iloc[own].assign(**{name: table[name].array[rows] for name in varying})
            table = table.reset_index(drop=True)
        elif len(rows) < len(table):
            table = table.iloc[rows]
        y = np.where(stopped, 0.0, np.where(series[rows] == series[own], y[rows], np.nan))
        return cls(table, price[rows], y, series[own], stopped, fitted[own])

    def known(self) -> Asked:
        """The rows with an answer, or stopped."""
        rows = ~np.isnan(self.y)
        return self if rows.all() else Asked(*(part[rows] for part in vars(self).values()))
