"""P-values and critical values for a family of comparisons."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import interpolate, optimize, special, stats

from smdemand.core.parameters import critical_value, p_value
from smdemand.numerics.arrays import Array

ADJUSTMENTS = ("holm", "fdr", "tukey", "bonferroni", "none")
_WIDEST = 50.0  # A range of standard normals exceeds this with a probability below 1e-270.


def adjusted(
    statistic: Array, df: Array, adjust: str, n_means: int, alpha: float
) -> tuple[Array, Array]:
    """One family's p-values and critical values. A NaN statistic is not in the family.

    Holm's and the FDR procedure have no intervals of their own, so theirs are unadjusted.
    """
    p, tested = p_value(statistic, df), ~np.isnan(statistic)
    size = int(tested.sum())
    critical = critical_value(alpha / max(size, 1) if adjust == "bonferroni" else alpha, df)
    if size < 2 or adjust == "none":
        return p, critical
    raw = p[tested]
    if adjust == "tukey":
        for value in np.unique(df[tested]):
            these = tested & (df == value)
            p[these] = range_tail(np.sqrt(2) * np.abs(statistic[these]), n_means, value)
            critical[these] = _range_quantile(alpha, n_means, value) / np.sqrt(2)
    elif adjust == "fdr":
        p[tested] = stats.false_discovery_control(raw)
    elif adjust == "holm":
        order = np.argsort(raw)
        raw[order] = np.maximum.accumulate(raw[order] * np.arange(size, 0, -1))
        p[tested] = raw
    else:
        p[tested] = raw * size
    return np.minimum(p, 1), critical


def range_tail(q: Array, n_means: int, df: float) -> Array:
    """The studentised range's upper tail.

    SciPy's takes an adaptive double integral for each value, which is seconds for one table.
    """
    log_tail = _normal_range(n_means)
    if np.isinf(df):
        return np.exp(log_tail(np.minimum(q, _WIDEST)))
    # The trapezoid rule in the log of the estimated SD, centred where the integrand lies.
    step = min(0.2 / np.sqrt(2 * df), 0.04)
    around = np.arange(-6 / np.sqrt(df) - 30 / df, 7 / np.sqrt(df), step)
    log_sd = around - 0.5 * np.log1p(q**2 / (2 * df))[:, None]
    density = stats.chi.logpdf(np.exp(log_sd), df, scale=1 / np.sqrt(df)) + log_sd
    ranges = np.minimum(q[:, None] * np.exp(log_sd), _WIDEST)
    return step * np.exp(density + log_tail(ranges)).sum(axis=1)


@lru_cache(maxsize=64)
def _normal_range(n_means: int) -> Any:
    """The log of the chance that the range of standard normals exceeds a width, as a spline."""
    width, step = np.concatenate([np.arange(0, 10, 0.02), np.linspace(10, _WIDEST, 201)]), 0.15
    top = width[:, None] / 2 + np.arange(-9, 9, step)
    below = special.ndtr(top)
    with np.errstate(divide="ignore"):
        outside = -np.expm1((n_means - 1) * np.log1p(-special.ndtr(top - width[:, None]) / below))
    tail = n_means * step * (stats.norm.pdf(top) * below ** (n_means - 1) * outside).sum(axis=1)
    return interpolate.CubicSpline(width, np.log(tail))


@lru_cache(maxsize=256)
def _range_quantile(alpha: float, n_means: int, df: float) -> float:
    # It lies between the unadjusted value and Bonferroni's.
    low, high = (np.sqrt(2) * critical_value(alpha / m, df) for m in (1, n_means**2))
    return float(
        optimize.brentq(lambda q: range_tail(np.array([q]), n_means, df)[0] - alpha, low, high)
    )
