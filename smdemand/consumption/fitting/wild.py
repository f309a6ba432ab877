"""Answers so far above everyone's that they are probably slips, or protests."""

import numpy as np
import pandas as pd

from smdemand.core.variables import group_codes
from smdemand.mixed.model import MixedModel
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

# An answer is wild at this many times the highest of nearly everyone's answers; or at the second,
# if it is also the third times the same series' next highest.
_ALONE, _AMONG_OTHERS, _WITHIN_SERIES = 10.0, 3.0, 5.0
_SET_ASIDE = 0.05  # "Nearly everyone" is all but this share of the series.
_NAMED = 3


def wild_rows(model: MixedModel) -> Array:
    """Their positions among the fitted rows, highest first. A curve can bend to one and hide it."""
    y = model.spec.family.recorded(model.problem.y)
    columns = model.spec.options.series_columns(model.variables)
    series = group_codes(model.variables.frame, columns) if columns else np.arange(len(y))
    highest = pd.Series(y).groupby(series).max().to_numpy()
    ranked = np.sort(highest[highest > 0])[::-1]
    if len(ranked) < 5:
        return series[:0]
    usual = ranked[int(np.ceil(_SET_ASIDE * len(ranked)))]
    is_top = y == highest[series]
    others = pd.Series(y * ~is_top).groupby(series).max().to_numpy()[series]
    lone = (
        is_top
        & (np.bincount(series, is_top) == 1)[series]
        & (y > _WITHIN_SERIES * others)
        & bool(columns)
    )
    rows = np.flatnonzero(y > np.where(lone, _AMONG_OTHERS, _ALONE) * usual)
    return rows[np.argsort(-y[rows], kind="stable")]


def wild_sentence(model: MixedModel) -> str:
    """A sentence that names them; empty if there are none."""
    rows, problem = wild_rows(model), model.problem
    if not len(rows):
        return ""
    labels = model.variables.frame.index
    named = [
        f"{problem.y[i]:,g} at price {problem.x[i]:g} (row {checks.listing(labels[[i]])})"
        for i in rows[:_NAMED]
    ]
    more = f", and {len(rows) - _NAMED:,} more" * (len(rows) > _NAMED)
    start = "One answer is" if len(rows) == 1 else "Some answers are"
    return f"{start} far above all the others: {', '.join(named)}{more}."
