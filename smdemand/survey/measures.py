"""Demand measures read straight off each series, with no curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.numerics.arrays import run_starts
from smdemand.survey.series import ROUNDING, Answers, Series


def observed(
    formula: str,
    data: Any = None,
    *,
    by: str | Sequence[str] | None = None,
    duplicates: str = "error",
) -> pd.DataFrame:
    """The observed demand measures of each series.

    Parameters
    ----------
    formula : str
        Consumption and price, as in ``"y ~ price"``.
    data : DataFrame, optional
        Long data, in any order. Missing answers are left out.
    by : str or list of str, optional
        The columns that mark one run of prices. Without them the data are one series.
    duplicates : {"error", "mean", "first", "last"}
        What to do when a series has several answers at one price, as from repeated sessions:
        refuse them, average them, or take the first or the last in the data.

    Returns
    -------
    DataFrame
        A row per series, indexed by `by`, with the columns below. A measure that does not exist
        is NaN.

    Notes
    -----
    ================  ===========================================================
    ``intensity``     Consumption at the lowest price answered.
    ``first_zero``    The lowest price with no consumption.
    ``bp0``           The price after ``bp1``.
    ``bp1``           The highest price with any consumption.
    ``omax``          The largest spending, price times consumption.
    ``pmax``          Its price: the highest on a tie, and 0 if nothing is spent.
    ``reached_zero``  Whether any answer is zero.
    ``n``             The number of answers.
    ``max_price``     The highest price answered.
    ``last_step``     ``max_price`` less the price before it.
    ================  ===========================================================

    Examples
    --------
    >>> import smdemand as smd
    >>> data = {"price": [1, 1, 3, 10], "y": [20, 24, 15, 0]}
    >>> smd.observed("y ~ price", data, duplicates="mean")[["intensity", "omax", "pmax"]]
       intensity  omax  pmax
    0       22.0  45.0   3.0
    """
    answers = Answers.gather(formula, data, {"by": by}, capture_context(1))
    series = Series.of(answers, duplicates=duplicates)
    y, price, counts = series.y, series.price, series.counts
    first_zero, _ = series.marked_places(y == 0)
    _, last_positive = series.marked_places(y > 0)
    spending = price * y
    omax = np.full(len(counts), np.nan)
    omax[counts > 0] = np.maximum.reduceat(spending, run_starts(counts)[counts > 0])
    _, at_omax = series.marked_places(spending >= omax[series.codes] * (1 - ROUNDING))
    max_price = series.at(price, counts - 1)
    columns = {
        "intensity": series.at(y, 0),
        "first_zero": series.at(price, first_zero),
        "bp0": series.at(price, np.where(last_positive < 0, -1, last_positive + 1)),
        "bp1": series.at(price, last_positive),
        "omax": omax,
        "pmax": np.where(omax == 0, 0.0, series.at(price, at_omax)),
        "reached_zero": first_zero >= 0,
        "n": counts,
        "max_price": max_price,
        "last_step": max_price - series.at(price, counts - 2),
    }
    return pd.DataFrame(columns, index=series.index)
