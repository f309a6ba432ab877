"""Prices that have no closed form: the peak of expected spending, and where half have quit.

Each is searched for once, at the estimates. At nearby parameters it is one Newton step from there,
which gives its exact derivatives at the cost of a single evaluation.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from smdemand.consumption.measures.groups import Curves
from smdemand.mixed.predictors import Predictors
from smdemand.numerics.arrays import Array, run_starts
from smdemand.numerics.roots import bisect

# The scan runs up in log price, through a factor of 10^20, and stops at the first crossing.
_STEP, _CHUNK, _CHUNKS = 0.25, 16, 12
_NUDGE = 1e-4


class PriceSearch(ABC):
    """For each curve, the first price at which a function of log price falls through zero."""

    def __init__(self, curves: Curves) -> None:
        with np.errstate(all="ignore"):
            low, high, self.starts_below = self._bracket(curves)
            self.found = np.flatnonzero(np.isfinite(low))
            if not len(self.found):
                return
            x = bisect(lambda x: self._at(curves, x) > 0, low[self.found], high[self.found], 12)
            for _ in range(2):
                rise = self._at(curves, x + _NUDGE) - self._at(curves, x - _NUDGE)
                self.slope = rise / (2 * _NUDGE)
                x = x - np.clip(np.nan_to_num(self._at(curves, x) / self.slope), -_NUDGE, _NUDGE)
            self.log_price = x

    def locate(self, curves: Curves) -> tuple[Array, Array]:
        """The price, and the height there, for curves near those that were searched."""
        price, height = np.full((2, len(curves)), np.nan)
        if len(self.found):
            value, height[self.found] = self._evaluate(curves, self.log_price)
            price[self.found] = np.exp(self.log_price - value / self.slope)
        return price, height

    @abstractmethod
    def _evaluate(self, curves: Curves, x: Array) -> tuple[Array, Array]:
        """The function and the height, at one log price for each curve in `found`."""

    @abstractmethod
    def _scan(self, curves: Curves, groups: Array, x: Array) -> Array:
        """The function, or its mean, over each step of a row of log prices."""

    def _at(self, curves: Curves, x: Array) -> Array:
        return self._evaluate(curves, x)[0]

    def _bracket(self, curves: Curves) -> tuple[Array, Array, Array]:
        start, n = _lowest_log_price(curves), len(curves)
        low, high = np.full((2, n), np.nan)
        least, least_at = np.full(n, np.inf), start.copy()

        def scan(groups: Array, left: Array, step: float) -> Array:
            """Note any crossing, and return the groups that have none."""
            x = left[:, None] + step * np.arange(_CHUNK + 1)
            values = np.nan_to_num(self._scan(curves, groups, x), nan=np.inf, posinf=np.inf)
            crossed = (values < 0).any(axis=1)
            first = left + step * (values < 0).argmax(axis=1)
            low[groups[crossed]] = first[crossed] - step
            high[groups[crossed]] = first[crossed] + step
            lower = values.min(axis=1) < least[groups]
            least[groups[lower]] = values.min(axis=1)[lower]
            least_at[groups[lower]] = (left + step * values.argmin(axis=1))[lower]
            return groups[~crossed]

        rest = np.arange(n)
        for chunk in range(_CHUNKS):
            if len(rest):
                rest = scan(rest, start[rest] + chunk * _CHUNK * _STEP, _STEP)
        # A crossing can be narrower than a step, so look closely where the function came nearest.
        for step in (_STEP, _STEP / 5):
            if len(rest := rest[least[rest] < 0.05]):
                rest = scan(rest, least_at[rest] - step, step / 5)
        starts_below = low < start
        return np.where(starts_below, np.nan, low), high, starts_below


class SpendingPeak(PriceSearch):
    """The first local peak of price times mean consumption. The height is that spending."""

    def _evaluate(self, curves: Curves, x: Array) -> tuple[Array, Array]:
        price = np.exp(x[:, None] + np.array([-_NUDGE, _NUDGE]) / 2)
        before, after = np.log(curves.at(self.found, price, "expenditure")).T
        return (after - before) / _NUDGE, np.exp((before + after) / 2)

    def _scan(self, curves: Curves, groups: Array, x: Array) -> Array:
        return np.diff(np.log(curves.at(groups, np.exp(x), "expenditure"))) / np.diff(x)


class HalfQuit(PriceSearch):
    """The first price at which the chance of a zero reaches one half."""

    def _evaluate(self, curves: Curves, x: Array) -> tuple[Array, Array]:
        chance = curves.at(self.found, np.exp(x[:, None]), "prob_zero")[:, 0]
        return 0.5 - chance, chance

    def _scan(self, curves: Curves, groups: Array, x: Array) -> Array:
        return 0.5 - curves.at(groups, np.exp(x[:, 1:]), "prob_zero")


def _lowest_log_price(curves: Curves) -> Array:
    """A log price well below any at which a curve has begun to fall."""
    spec, values = curves.predictors.spec, curves.predictors.values
    falling = spec.curve.price_at(values, 0.9 * np.exp(values[0]))
    scale = np.log(np.fmin(falling, spec.x_range[1]))
    return np.minimum.reduceat(scale, run_starts(np.bincount(curves.group))) - 5


def closed_breakpoint(p: Predictors, *, censored: bool = True) -> Any:
    """See `Family.breakpoint`. Without `censored`, only quitting counts as a zero."""

    def price_at(amount: float) -> Array:
        price = p.spec.curve.price_at(p.values, amount)
        never = np.where(np.exp(p.values[0]) <= amount, 0.0, np.inf)
        return np.where(np.isnan(price), never, price) if censored else np.inf + never

    return p.spec.family.breakpoint(p.given(np.ones(len(p))), price_at)
