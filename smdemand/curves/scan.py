"""Rough curves for many series at once, from a grid of rates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smdemand.numerics.arrays import Array

RATE_STEP = 0.25
"""The spacing of a grid of log rates."""
_PRICE_BINS = 48
_VALUES_AT_ONCE = 500_000


class Binned:
    """Each series' count and sum of answers at each price, or bin of prices if they are many."""

    def __init__(self, series: Array, n_series: int, price: Array, y: Array) -> None:
        distinct = np.unique(price)
        which = np.searchsorted(distinct, price)
        if len(distinct) > _PRICE_BINS:
            which = which * _PRICE_BINS // len(distinct)
        self.prices = np.bincount(which, price) / np.bincount(which)
        cell, shape = series * len(self.prices) + which, (n_series, len(self.prices))
        self.counts, self.sums = (
            np.bincount(cell, weights, np.prod(shape)).reshape(shape).astype(float)
            for weights in (None, y)
        )
        self.y, self.total = y, np.bincount(series, y * y, n_series)[:, None]

    @property
    def means(self) -> Array:
        """Series by prices; NaN where there is no answer."""
        return self.sums / np.where(self.counts > 0, self.counts, np.nan)

    def squares(self, curves: Callable[[slice], Array], size: int) -> Array:
        """Sums of squares, series by `size` curves. `curves` gives series by curves by prices."""
        block, found = max(_VALUES_AT_ONCE // (size * len(self.prices)), 1), []
        for some in (slice(start, start + block) for start in range(0, len(self.total), block)):
            mu = curves(some)
            found.append(
                (mu * (mu * self.counts[some, None] - 2 * self.sums[some, None])).sum(axis=2)
            )
        return np.nan_to_num(self.total + np.vstack(found), nan=np.inf, posinf=np.inf)


@dataclass(frozen=True)
class Scan:
    """Each series' best curve at each point of a grid."""

    grid: Array
    """The log of the parameter that sets how fast the curve moves with price."""
    squares: Array
    """Series by grid points, on the error scale."""
    predictors: Callable[[Array], list[Array]]
    """Each part's working predictor for each series, given weights over the grid."""
