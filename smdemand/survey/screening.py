"""The criteria of Stein et al. (2015) for unsystematic demand data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.core import variables
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, run_starts
from smdemand.survey.series import ROUNDING, Answers, Series

_LOG_OFFSET = 0.01
_CRITERIA = ("trend", "bounce", "reversals")


def screen(
    formula: str,
    data: Any = None,
    *,
    by: str | Sequence[str] | None = None,
    trend: float = 0.025,
    bounce: float = 0.10,
    reversals: int = 0,
    jump: float = 0.25,
    zero_run: int = 2,
    cross_price: bool = False,
    duplicates: str = "error",
) -> pd.DataFrame:
    """Flag unsystematic series by the criteria of Stein et al. (2015). Nobody is dropped.

    Parameters
    ----------
    formula : str
        Consumption and price, as in ``"y ~ price"``.
    data : DataFrame, optional
        Long data, in any order. Missing answers are left out.
    by : str or list of str, optional
        The columns that mark one run of prices. Without them the data are one series.
    trend : float
        The least fall in log consumption, per log unit of price, from first price to last.
    bounce : float
        The largest share of price steps at which consumption may jump up.
    reversals : int
        The most times that consumption may resume after `zero_run` zeros.
    jump : float
        A rise is a jump if it exceeds this share of consumption at the lowest price.
    zero_run : int
        How many zeros in a row make a later purchase a reversal; and with `cross_price`, how many
        purchases in a row make a later zero a return.
    cross_price : bool
        Whether the price is that of another good. Any direction is then allowed, and a bounce is
        a jump against the series' own direction. Reversals and returns are counted, but fail no
        series.
    duplicates : {"error", "mean", "first", "last"}
        What to do when a series has several answers at one price, as from repeated sessions:
        refuse them, average them, or take the first or the last in the data.

    Returns
    -------
    DataFrame
        A row per series, indexed by `by`: ``trend``, ``bounce``, ``reversals``, a ``*_pass`` flag
        for each, ``systematic``, and the counts of answers ``n`` and ``n_positive``. With
        `cross_price`, ``direction`` stands for ``trend_pass``, and ``returns`` for
        ``reversals_pass``; ``reversals`` is NaN for a rising series, and ``returns`` for a falling
        one. A series with fewer than two answers has no trend and is not systematic.

    See Also
    --------
    screen_counts : How many series fail each criterion.

    References
    ----------
    Stein, J. S., Koffarnus, M. N., Snider, S. E., Quisenberry, A. J. and Bickel, W. K. (2015).
    Identification and management of nonsystematic purchase task data: Toward best practice.
    *Experimental and Clinical Psychopharmacology*, 23, 377-386.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = {"price": [0, 1, 2, 4, 8], "y": [8, 0, 0, 7, 0]}
    >>> smd.screen("y ~ price", data)[["bounce", "reversals", "systematic"]]
       bounce  reversals  systematic
    0    0.25          1       False
    """
    checks.number("trend", trend)
    if not 0 <= checks.number("bounce", bounce) <= 1:
        raise ValueError(f"bounce must be a share from 0 to 1, not {bounce}.")
    if checks.number("jump", jump) < 0:
        raise ValueError(f"jump must be 0 or more, not {jump}.")
    if checks.flag("cross_price", cross_price) and trend < 0:
        raise ValueError(f"trend must be 0 or more with cross_price=True, not {trend}.")
    checks.count("reversals", reversals, least=0)
    checks.count("zero_run", zero_run)
    answers = Answers.gather(formula, data, {"by": by}, capture_context(1))
    series = Series.of(answers, duplicates=duplicates)

    first, last = series.ends(series.y)
    cheapest, dearest = series.ends(series.price)
    judged = series.counts > 1
    fall = np.log10((first + _LOG_OFFSET) / (last + _LOG_OFFSET))
    span = np.log10((dearest + _LOG_OFFSET) / (cheapest + _LOG_OFFSET))
    slope = fall / np.where(span > 0, span, np.nan)

    moves, base = series.steps(), first
    if cross_price:
        down, up = slope > trend, slope < -trend
        moves = np.select([down[series.codes], up[series.codes]], [moves, -moves], np.abs(moves))
        base = np.select([down, up], [first, last], (first + last) / 2)
    jumps = series.count(moves > jump * base[series.codes] + ROUNDING * series.y)
    share = jumps / np.where(judged, series.counts - 1, np.nan)
    steady = ~(share > bounce)

    if cross_price:
        direction = np.where(judged, np.select([down, up], ["down", "up"], "none"), np.array(None))
        # A substitute rightly starts from zero and a complement rightly ends there, so only a
        # second change counts, and only one against the series' direction.
        resumed = _resumptions(series, series.y > 0, zero_run, after_first=True)
        returned = _resumptions(series, series.y == 0, zero_run, after_first=True)
        columns = {
            "trend": slope,
            "direction": direction,
            "bounce": share,
            "reversals": np.where(judged & ~up, resumed, np.nan),
            "returns": np.where(judged & ~down, returned, np.nan),
            "bounce_pass": steady,
            "systematic": judged & steady,
        }
    else:
        resumed = _resumptions(series, series.y > 0, zero_run, after_first=False)
        columns = {
            "trend": slope,
            "bounce": share,
            "reversals": resumed,
            "trend_pass": slope >= trend,
            "bounce_pass": steady,
            "reversals_pass": resumed <= reversals,
            "systematic": (slope >= trend) & steady & (resumed <= reversals),
        }
    columns |= {"n": series.counts, "n_positive": series.count(series.y > 0)}
    return pd.DataFrame(columns, index=series.index)


def screen_counts(screened: pd.DataFrame, *, by: str | Sequence[str] | None = None) -> pd.DataFrame:
    """The counts that a paper reports, from the table that `screen` gives.

    Parameters
    ----------
    screened : DataFrame
        The result of `screen`, or some of its rows.
    by : str or list of str, optional
        Index levels or columns of `screened` to count within.

    Returns
    -------
    DataFrame
        The ``count`` and ``percent`` of series that are systematic, that fail each criterion and
        that fail one, two or all three. A series can fail several criteria. A series with no
        answers is in none of those counts, nor in the total that their percentages are of.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = {"id": [1, 1, 2, 2], "price": [0, 5, 0, 5], "y": [6, 2, 3, 3]}
    >>> smd.screen_counts(smd.screen("y ~ price", data, by="id")).loc["failed trend"].tolist()
    [1.0, 50.0]
    """
    table = variables.as_frame("screened", screened)
    if not {"systematic", "bounce_pass", "n", "n_positive"} <= set(table.columns):
        raise ValueError("screened must be the table that screen() returns, with all its columns.")
    table = table.reset_index()
    failed = {name: ~table[f"{name}_pass"] for name in _CRITERIA if f"{name}_pass" in table}
    marks = {"systematic": table["systematic"], "unsystematic": ~table["systematic"]}
    marks |= {f"failed {name}": mark for name, mark in failed.items()}
    if "direction" in table:
        marks |= {f"direction {way}": table["direction"].eq(way) for way in ("up", "down", "none")}
        marks |= {f"with {name}": table[name] > 0 for name in ("reversals", "returns")}
    else:
        failures = sum(mark.astype(int) for mark in failed.values())
        marks |= {f"failed {count} of 3": failures == count for count in (1, 2, 3)}
    marks["all zero"] = table["n_positive"] == 0
    answered, judged = table["n"] > 0, list(marks)
    marks = {"series": table["n"] >= 0} | {name: marks[name] & answered for name in judged}
    marks |= {"under two answers": table["n"] < 2, "no answers": ~answered}

    groups = checks.names("by", by)
    keys = variables.gather(table, {}, {"by": groups}).frame
    frame = pd.DataFrame(marks).rename_axis(columns="outcome")
    within = [keys[name] for name in groups] or np.zeros(len(frame))
    totals = frame.groupby(within, dropna=False, observed=True).sum()
    shares = totals.div(totals["series"], axis=0)
    shares[judged] = totals[judged].div((totals["series"] - totals["no answers"]).clip(1), axis=0)
    counts = pd.DataFrame({"count": totals.stack(), "percent": 100 * shares.stack()})
    return counts if groups else counts.droplevel(0)


def _resumptions(series: Series, marked: Array, run: int, *, after_first: bool) -> Array:
    """How often each series has a marked answer straight after `run` that are not.

    With `after_first`, a run at the start of the series does not count.
    """
    rows = np.flatnonzero(marked)
    place = rows - run_starts(series.counts)[series.codes[rows]]
    gap = np.diff(rows, prepend=-1) - 1
    before = np.where(gap < place, gap, 0 if after_first else place)
    return series.count(rows[before >= run])
