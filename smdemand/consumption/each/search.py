"""The least-squares curve of every series of a panel.

Given the decay's rate and shape, the best level has a closed form. So the search is over the rate
alone, from every valley of a grid that runs from a flat curve to a step; then over the shape, if
that is free.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from smdemand.consumption.each.descent import TIE, Descent, best_of, descend, valleys
from smdemand.consumption.each.estimates import CONVERGED, FLAT, STEP, UNSETTLED
from smdemand.consumption.each.panels import Panel
from smdemand.curves.decay import DecayCurve
from smdemand.curves.equations import LEAST_INVERSE_SPAN
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array

GRID_STEP = 0.2
_CELLS_AT_ONCE = 200_000
# Inverse spans are searched evenly in log(1 + x / _SHAPE_UNIT), from k = infinity to about 0.004.
_SHAPE_UNIT = 0.02
_SHAPE_GRID = np.linspace(0, 8.5, 21)


@dataclass(frozen=True)
class Found:
    """A decay for each series of a panel."""

    rate: Array
    shape: Array
    value: Array
    """The sum of squares, over the series' `Profile.total`."""
    outcome: Array


class Profile:
    """Each series' sum of squares at its best level, over a total that makes it of order one.

    With `q0` the level is held there, and the panel's prices must start from 0.
    """

    def __init__(self, curve: DecayCurve, panel: Panel, q0: float | None = None) -> None:
        self.curve, self.panel, self.q0 = curve, panel, q0
        self.n, self.centre = panel.weight.sum(axis=0), 0.0
        self.held = None if q0 is None else curve.scale.of(q0) + 0 * self.n
        if curve.scale.is_log:
            mean = (panel.weight * panel.y).sum(axis=0) / self.n
            self.centre = mean if self.held is None else self.held
        self.weighted = panel.weight * (panel.y - self.centre)
        self.squares = (self.weighted * (panel.y - self.centre)).sum(axis=0)
        self.total = self.squares + 1e-12 * curve.scale.is_log
        if self.held is not None:
            self.total = self.total + self.held**2 * (not curve.scale.is_log)

    def take(self, which: Array) -> Profile:
        """These series, which may repeat."""
        return Profile(self.curve, self.panel.take(which), self.q0)

    def __call__(self, rate: Any, shape: Any) -> Any:
        """At a rate for each series."""
        return self._solve(rate, shape, _column_sums)[1]

    def level(self, rate: Array, shape: Any) -> Array:
        """The best curve's height at the lowest price, on the error scale."""
        return self._solve(rate, shape, _column_sums)[0]

    def on_grid(self, rates: Array, shape: float) -> Array:
        """At each row of `rates`."""

        def sums(terms: Array, weight: Array) -> Array:
            if terms.shape[2] == 1:
                return terms[..., 0] @ weight
            return np.einsum("gps,ps->gs", terms, weight)

        pieces = -(-len(rates) * self.panel.price.size // _CELLS_AT_ONCE)
        blocks = np.array_split(rates[:, None], min(pieces, len(rates)))
        return np.vstack([self._solve(block, shape, sums)[1] for block in blocks])

    def _solve(self, rate: Any, shape: Any, sums: Callable[[Any, Array], Any]) -> tuple[Any, Any]:
        price, weight = self.panel.price, self.panel.weight
        decay = self.curve.decay(rate, shape, price)
        if price[0].any():
            decay = decay - self.curve.decay(rate, shape, price[:1])
        if self.held is not None:
            level, is_log = self.held, self.curve.scale.is_log
            form, unit = (decay, 1.0) if is_log else (jets.exp(decay), level)
            change = (sums(jets.square(form), weight) * unit - 2 * sums(form, self.weighted)) * unit
        elif self.curve.scale.is_log:
            fall = sums(decay, weight)
            variation = sums(jets.square(decay), weight) - jets.square(fall) * (1 / self.n)
            level = self.centre - jets.value_of(fall) / self.n
            change = variation - 2 * sums(decay, self.weighted)
        else:
            share = jets.exp(decay)
            overlap = sums(share, self.weighted)
            level = overlap * jets.reciprocal(sums(jets.square(share), weight))
            change = -(level * overlap)
        return level, (change + self.squares) * (1 / self.total)


def _column_sums(terms: Any, weight: Array) -> Any:
    return jets.sum_rows(terms * weight)


def highest_rate(curve: DecayCurve, price: Array, shape: Any) -> Array:
    """A rate at which the curve has fallen as far as it ever will."""
    levels_off = (curve.has_k) & (np.asarray(shape) > 0)
    first_paid = np.where(price[0] > 0, price[0], price[1])
    plateau = 40 / (first_paid * np.where(levels_off, shape, 1.0))
    return np.where(levels_off, plateau, 750 / (price[1] - price[0]))


def at_shape(profile: Profile, shape: float) -> Found:
    """The best rate of each series."""
    series, found = _rate_valleys(profile, shape)
    best = best_of(series, found.value)
    return _classified(profile, found.place[best], shape, found.value[best], found.settled[best])


def _rate_valleys(profile: Profile, shape: float) -> tuple[Array, Descent]:
    """The series of each local minimum, and its rate."""
    price = profile.panel.price
    unit = 0.05 / price[-1] / max(shape, 1.0)
    top = np.log1p(highest_rate(profile.curve, price, shape) / unit)
    grid = np.linspace(0, 1, int(top.max() / GRID_STEP) + 2)[:, None] * top
    values = profile.on_grid(unit * np.expm1(grid), shape)
    series, row = valleys(values)
    unit, top = (np.broadcast_to(part, profile.n.shape)[series] for part in (unit, top))
    start = top * (row / (len(grid) - 1))
    # A valley that is level with the step has nothing further to find.
    lower = np.where((abs(values[row, series] - values[-1, series]) < 10 * TIE) & (row > 0), top, 0)

    def objective(which: Array, place: Array) -> Any:
        rate = jets.expm1(jets.variable(place[0], 0)) * unit[which]
        return profile.take(series[which])(rate, shape)

    found = descend(objective, start[None], lower[None], top[None], GRID_STEP)
    return series, replace(found, place=unit * np.expm1(found.place[0]))


def with_free_shape(profile: Profile) -> Found:
    """The best rate and shape of each series. For a k, prices must start from 0."""
    curve, price = profile.curve, profile.panel.price
    has_k = curve.has_k
    grid = _SHAPE_GRID if has_k else np.array(curve.shapes[0].starts[:1])
    series, row, rate = _starts(profile, _SHAPE_UNIT * np.expm1(grid) if has_k else grid)

    def shape_at(place: Any) -> Any:
        return jets.expm1(place) * _SHAPE_UNIT + LEAST_INVERSE_SPAN if has_k else place

    unit, top = (
        np.broadcast_to(part, profile.n.shape)[series]
        for part in (1e-3 / price[-1], 10 * highest_rate(curve, price, 0.0))
    )
    # On a step the rate has no slope to follow, so the search starts just short of one.
    own_price = np.broadcast_to(price, profile.panel.y.shape)[:2, series]
    rate = np.minimum(rate, highest_rate(curve, own_price, shape_at(grid[row])) / 10)

    def objective(which: Array, place: Array) -> Any:
        rate = jets.expm1(jets.variable(place[0], 0)) * unit[which]
        return profile.take(series[which])(rate, shape_at(jets.variable(place[1], 1)))

    found = descend(
        objective,
        np.array([np.log1p(rate / unit), grid[row]]),
        np.array([[0.0], [0.0 if has_k else -np.inf]]),
        np.array([np.log1p(top / unit), np.full(len(top), 25.0 if has_k else np.inf)]),
        2 * GRID_STEP,
    )
    best = best_of(series, found.value)
    t, v = found.place[:, best]
    rate = unit[best] * np.expm1(t)
    free = _classified(profile, rate, shape_at(v), found.value[best], found.settled[best])
    if not has_k:
        return free
    straight = at_shape(profile, 0.0)
    at_limit = straight.value <= free.value + 10 * TIE
    pairs = zip(vars(straight).values(), vars(free).values(), strict=True)
    return Found(*(np.where(at_limit, limit, inside) for limit, inside in pairs))


def _starts(profile: Profile, shapes: Array) -> tuple[Array, ...]:
    """Series, places in `shapes` and rates: every valley in rate, at or beside a good shape."""
    tried = [_rate_valleys(profile, float(shape)) for shape in shapes]
    least = np.array([found.value[best_of(series, found.value)] for series, found in tried])
    good = least < 1.15 * least.min(axis=0)
    series, row = valleys(least)
    for shift in range(-2, 3):
        good[np.clip(row + shift, 0, len(shapes) - 1), series] = True
    series = np.concatenate([some for some, _ in tried])
    row = np.repeat(np.arange(len(shapes)), [len(some) for some, _ in tried])
    chosen = np.flatnonzero(good[row, series])
    chosen = chosen[np.argsort(series[chosen], kind="stable")]
    return series[chosen], row[chosen], np.concatenate([found.place for _, found in tried])[chosen]


def shared_shape(profiles: Sequence[Profile]) -> float:
    """The one shape that is best for all the series together."""
    total = sum(profile.total.sum() for profile in profiles)

    def objective(place: float) -> float:
        shape = float(_SHAPE_UNIT * np.expm1(place))
        return sum(at_shape(profile, shape).value @ profile.total for profile in profiles) / total

    values = np.array([objective(place) for place in _SHAPE_GRID])
    best, least = 0.0, values[0] - TIE
    for row in valleys(values[:, None])[1]:
        if row == 0 and objective(1e-3) >= values[0] - TIE:
            continue
        bounds = _SHAPE_GRID[np.clip([row - 1, row + 1], 0, len(values) - 1)]
        found = optimize.minimize_scalar(objective, bounds=bounds, options={"xatol": 1e-6})
        if found.fun < least:
            best, least = found.x, found.fun
    return float(_SHAPE_UNIT * np.expm1(best))


def _classified(profile: Profile, rate: Array, shape: Any, value: Array, settled: Array) -> Found:
    """The curves, with any that are no better than a flat line or a step moved there."""
    found = Found(rate, shape + 0 * rate, value, np.where(settled, CONVERGED, UNSETTLED))
    top = highest_rate(profile.curve, profile.panel.price, shape) + 0 * rate
    for outcome, limit in ((STEP, top), (FLAT, 0 * rate)):
        there = profile(limit, shape) <= value + 10 * TIE
        rate = np.where(there, limit, found.rate)
        found = replace(found, rate=rate, outcome=np.where(there, outcome, found.outcome))
    return found
