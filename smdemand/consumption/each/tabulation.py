"""The table of `fit_each`."""

import numpy as np
import pandas as pd

from smdemand.consumption.each.estimates import ALL_ZERO, CONVERGED, TOO_FEW, Estimates
from smdemand.numerics.arrays import Array

# In the order of the outcomes' numbers.
_STATUSES = {
    "converged": "",
    "flat": "no alpha above 0 fits better than alpha = 0",
    "step": "the best curve falls all at once after the lowest price, so alpha has no estimate",
    "not converged": "the search did not settle",
    "unbounded": "the best curve rises toward price 0, or has a parameter, without useful bound",
    "all zero": "nothing is bought at any price",
    "too few prices": "the curve needs answers at {}",
}
_CROSS_PRICE = {
    "flat": "no effect of price fits better than none, so beta has no estimate",
    "unbounded": "the best curve jumps or never levels off, so its parameters have no estimates",
}
_AT_LIMIT = "k is infinite: the fit is the limit curve, and alpha is that curve's"


def tabulate(estimates: Estimates, dropped: Array | None) -> pd.DataFrame:
    """A row for each series."""
    curve, outcome = estimates.curve, estimates.outcome.copy()
    if dropped is not None:
        outcome[(estimates.n == 0) & (dropped > 0)] = ALL_ZERO
    outcome[~estimates.bought & (outcome != TOO_FEW)] = ALL_ZERO
    converged, n_parts, held = outcome == CONVERGED, len(curve.parts), estimates.q0 is not None
    texts = (_STATUSES | ({} if curve.falls else _CROSS_PRICE)).values()
    needed = f"{estimates.n_own} different prices" + " above 0" * held
    note = np.array([text.format(needed) for text in texts], object)[outcome]
    with np.errstate(all="ignore"):
        values, errors = estimates.parameters()
        found = curve.measures([np.where(converged, value, np.nan) for value in values])
        columns = dict(zip((each.name for each in curve.declared), values, strict=True))
        for i, part in enumerate(curve.parts):
            if part.is_log:
                columns[part.name] = np.exp(values[i])
                errors[i] = errors[i] * columns[part.name]
        if held:
            columns["q0"], errors[0] = np.full(len(outcome), estimates.q0), errors[0] * np.nan
            columns["alpha"] = np.where(outcome == ALL_ZERO, np.nan, columns["alpha"])
        r_squared = 1 - estimates.ssr / _about_the_mean(estimates)
    note[converged & np.isinf(np.array(values[n_parts:])).any(axis=0)] = _AT_LIMIT
    named_errors = {
        f"{name}_se": np.where(converged, se, np.nan)
        for name, se in zip(columns, errors, strict=True)
    }
    columns |= curve.absorbed(columns) if curve.has_k else {}
    columns |= named_errors
    for name in curve.metrics[n_parts:]:
        columns[name] = np.where(converged, found[name].value, np.nan)
    if "pmax" in found:
        note = np.where(note == "", found["pmax"].reason, note)
    columns |= {"ssr": estimates.ssr / curve.squared_unit, "r_squared": r_squared}
    columns["n"] = estimates.n.astype(int)
    if dropped is not None:
        columns["n_dropped"] = dropped
    status = np.array(list(_STATUSES), dtype=object)[outcome]
    return pd.DataFrame({**columns, "status": status, "note": note})


def _about_the_mean(estimates: Estimates) -> Array:
    """Each series' total sum of squares; NaN if its answers do not vary."""
    points, size = estimates.points, len(estimates.n)
    mean = np.bincount(points.series, points.count * points.mean, size) / estimates.n
    gaps = points.count * (points.mean - mean[points.series]) ** 2 + points.squares
    total = np.bincount(points.series, gaps, size)
    return np.where(total > 1e-24 * estimates.n * mean**2, total, np.nan)
