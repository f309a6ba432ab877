"""Many series as rectangles of prices by series, in blocks that fit the processor's cache."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from smdemand.numerics.arrays import Array, run_starts, unravel_runs

_CELLS_IN_A_PANEL = 30_000


@dataclass(frozen=True)
class Points:
    """Each series' answers at each of its prices, in order of series and then of price."""

    series: Array
    price: Array
    count: Array
    mean: Array
    squares: Array
    """The sum of squares about `mean`."""

    @classmethod
    def of(cls, series: Array, price: Array, y: Array) -> Points:
        """Merge the answers that a series has at one price."""
        rank, prices = pd.factorize(price, sort=True)
        key = series * len(prices) + rank
        if (key[1:] > key[:-1]).all():
            return cls(series, price, np.ones(len(y)), y, np.zeros(len(y)))
        keys, point = np.unique(key, return_inverse=True)
        count = np.bincount(point).astype(float)
        mean = np.bincount(point, y) / count
        squares = np.bincount(point, (y - mean[point]) ** 2)
        return cls(keys // len(prices), prices[keys % len(prices)], count, mean, squares)

    def from_price_zero(self) -> Points:
        """With a point of no weight at price 0 in each series that has none there."""
        first = np.flatnonzero(np.diff(self.series, prepend=-1))
        first = first[self.price[first] > 0]
        series, *others = vars(self).values()
        return Points(
            np.insert(series, first, series[first]), *(np.insert(v, first, 0.0) for v in others)
        )

    def pooled(self) -> Points:
        """All the series as one."""
        prices, point = np.unique(self.price, return_inverse=True)
        count = np.bincount(point, self.count)
        mean = np.bincount(point, self.count * self.mean) / np.maximum(count, 1)
        squares = np.bincount(point, self.squares + self.count * (self.mean - mean[point]) ** 2)
        return Points(np.zeros(len(prices), dtype=np.intp), prices, count, mean, squares)


@dataclass(frozen=True)
class Panel:
    """Some series, along the last axis. A price that one of them lacks has a weight of 0."""

    series: Array
    price: Array
    """A single column if the series share it. The first row is each series' lowest price."""
    weight: Array
    y: Array

    def take(self, which: Array) -> Panel:
        """These series, which may repeat."""
        price = self.price if self.price.shape[1] == 1 else self.price.take(which, axis=1)
        weight, y = (part.take(which, axis=1) for part in (self.weight, self.y))
        return Panel(self.series[which], price, weight, y)

    def from_lowest_price(self) -> Panel:
        """With prices counted from each series' lowest."""
        return replace(self, price=self.price - self.price[0])


def panels_of(points: Points, wanted: Array) -> list[Panel]:
    """The wanted series, each beside others of about its length."""
    sizes = np.bincount(points.series, minlength=len(wanted))
    starts, chosen = run_starts(sizes), np.flatnonzero(wanted)
    if not len(chosen):
        return []
    lowest = points.price[starts[chosen]]
    kinds = 2 * np.ceil(np.log2(np.maximum(sizes[chosen], 32))) + (lowest != np.median(lowest))
    panels = []
    for kind in np.unique(kinds):
        alike = chosen[kinds == kind]
        n_panels = -(-len(alike) * int(sizes[alike].max()) // _CELLS_IN_A_PANEL)
        for series in np.array_split(alike, min(n_panels, len(alike))):
            panels.append(_panel(points, series, starts[series], sizes[series]))
    return panels


def _panel(points: Points, series: Array, starts: Array, sizes: Array) -> Panel:
    column, place = unravel_runs(sizes)
    rows = starts[column] + place
    rank, prices = pd.factorize(points.price[rows], sort=True)
    if len(prices) <= 2 * sizes.max() and not rank[place == 0].any():
        place, price = rank, prices[:, None]
    else:
        price = points.price[starts + np.minimum(np.arange(sizes.max())[:, None], sizes - 1)]
    weight, y = np.zeros((2, len(price), len(series)))
    weight[place, column], y[place, column] = points.count[rows], points.mean[rows]
    return Panel(series, price, weight, y)
