"""Least squares for a `DecayCurve`, with every boundary case told apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.consumption.each import search
from smdemand.consumption.each.estimates import (
    ALL_ZERO,
    CONVERGED,
    FLAT,
    STEP,
    UNBOUNDED,
    Estimates,
)
from smdemand.consumption.each.panels import Panel, Points
from smdemand.curves.decay import DecayCurve
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array
from smdemand.numerics.newton import covariance_root, solve

LEVEL, STEEPNESS, SHAPE = range(3)
_HIGHEST_LOG_Q0 = 40.0


def height(curve: DecayCurve, log_q0: Any, log_steepness: Any, shape: Any, price: Array) -> Any:
    """The curve on the error scale. The steepness is c alpha, which stays finite as k grows."""
    steepness = jets.exp(log_steepness + log_q0 if curve.normalised else log_steepness)
    profile = curve.profile(price, curve.rate(log_q0, steepness), shape)
    return profile + log_q0 if curve.scale.is_log else profile * curve.scale.of_log(log_q0)


class DecayEstimates(Estimates):
    """With `shared`, one estimate of the curve's shape serves every series."""

    curve: DecayCurve

    def __init__(
        self,
        curve: DecayCurve,
        points: Points,
        n_series: int,
        shared: bool = False,
        q0: float | None = None,
    ) -> None:
        self.asked: Any = ("shared" if shared else "fit") if curve.shapes else curve.held_shape
        """The shape's working value, or else how it is estimated."""
        self._curves = _Curves(*np.full((5, n_series), np.nan))
        super().__init__(curve, points, n_series, shared, q0)

    def heights(self, series: Array, price: Array) -> Array:
        """These series' curves at these prices, on the error scale."""
        level, lowest, origin, rate, shape = (part[series] for part in vars(self._curves).values())
        if self.curve.has_k:
            shape = np.maximum(shape, 1e-30)
        decay = self.curve.decay(rate, shape, price - origin)
        decay = decay - self.curve.decay(rate, shape, lowest - origin)
        heights = level + decay if self.curve.scale.is_log else level * np.exp(decay)
        return np.where(self.outcome[series] == ALL_ZERO, 0 * price, heights)

    def covariance(self) -> Array:
        """Of `LEVEL`, `STEEPNESS` and `SHAPE` for each series, as nonlinear regression gives it."""
        information = np.zeros((3, 3, len(self.n)))
        for panel in self.panels:
            information[..., panel.series] = self._information(panel)
        inside = self.outcome == CONVERGED
        information[STEEPNESS, :, ~inside] = information[:, STEEPNESS, ~inside] = 0.0
        root = covariance_root(information[:2, :2], 1e-300)
        follow = np.vstack([-solve(root, information[:2, SHAPE]), np.ones(len(self.n))])
        about_shape = (information[SHAPE] * follow).sum(axis=0)
        variance: Any = self.ssr / np.where(self.n > self.n_own, self.n - self.n_own, np.nan)
        if self.asked == "shared":
            about_shape = np.nansum(about_shape)
            variance = np.nansum(self.ssr) / (self.df_resid if self.df_resid > 0 else np.nan)
        cov = np.where(self._shape_moves, follow * follow[:, None] / about_shape, 0.0)
        cov[:2, :2] += np.einsum("ikn,jkn->ijn", root, root)
        return cov * variance

    @property
    def _shape_moves(self) -> Array:
        return isinstance(self.asked, str) & ((self.shape > 0) | (not self.curve.has_k))

    def _information(self, panel: Panel) -> Array:
        log_q0: Any = self.log_q0[panel.series]
        log_q0 = jets.variable(log_q0, LEVEL) if self.q0 is None else log_q0
        log_steepness = jets.variable(self.log_steepness[panel.series], STEEPNESS)
        shape = self.asked
        if isinstance(shape, str):
            shape = np.where(self._shape_moves, self.shape, 1e-30)[panel.series]
            shape = jets.variable(shape, SHAPE)
        grad = height(self.curve, log_q0, log_steepness, shape, panel.price).grad
        slopes = np.array([np.broadcast_to(grad.get(i, 0.0), panel.y.shape) for i in range(3)])
        return np.einsum("ips,jps->ijs", slopes * panel.weight, slopes)

    def parameters(self) -> tuple[list[Array], list[Array]]:
        cov = self.covariance()
        log_alpha, variance = (
            self.log_steepness - np.log(self.curve.gain),
            cov[STEEPNESS, STEEPNESS],
        )
        shapes, shape_errors = [], []
        for declared in self.curve.shapes:
            working = self.shape if self.asked == "fit" else np.full(len(self.n), self.common_shape)
            value, slope = declared.natural(working), np.ones(len(self.n))
            if declared.absorbed_by:
                # ln alpha is the log steepness plus the log inverse span, where k is finite.
                lean = np.where(working > 0, 1 / working, 0.0)
                log_alpha, slope = log_alpha - np.log(declared.gain(value)), value * lean
                variance = variance + lean * (2 * cov[STEEPNESS, SHAPE] + lean * cov[SHAPE, SHAPE])
                # A flat curve is the same for every k.
                value = np.where((self.asked == "fit") & (self.outcome == FLAT), np.nan, value)
            shapes, shape_errors = [value], [slope * np.sqrt(cov[SHAPE, SHAPE])]
        return [self.log_q0, log_alpha, *shapes], [
            np.sqrt(cov[LEVEL, LEVEL]),
            np.sqrt(variance),
            *shape_errors,
        ]

    def _search(self) -> None:
        # A curve with its own k is the same curve from any origin, and better behaved from there.
        shift = self.asked == "fit" and self.curve.has_k
        profiles = [
            search.Profile(self.curve, panel.from_lowest_price() if shift else panel, self.q0)
            for panel in self.panels
        ]
        shape, curves = self.asked, self._curves
        if shape == "shared":
            shape = search.shared_shape(profiles) if profiles else np.nan
        self.common_shape = np.nan if shape == "fit" else shape
        for panel, profile in zip(self.panels, profiles, strict=True):
            if shape == "fit":
                found = search.with_free_shape(profile)
                own = np.where(found.shape == 0, 1e-30, found.shape)
            else:
                found, own = search.at_shape(profile, shape), shape
            series = panel.series
            curves.level[series] = profile.level(found.rate, own)
            curves.lowest[series], curves.origin[series] = panel.price[0], shift * panel.price[0]
            curves.rate[series], curves.shape[series] = found.rate, found.shape
            self.outcome[series] = found.outcome
        self._to_parameters()

    def _to_parameters(self) -> None:
        curve, curves = self.curve, self._curves
        growth = np.exp(curves.rate * curves.shape * curves.origin)
        self.shape = curves.shape / growth
        at_zero = self.heights(np.arange(len(self.n)), 0 * curves.origin)
        self.log_q0 = at_zero if curve.scale.is_log else np.log(curve.scale.inverse(at_zero))
        steepness = curve.steepness(self.log_q0, curves.rate * growth)
        self.log_steepness = np.log(steepness) - curve.normalised * self.log_q0
        beyond = ~(self.log_q0 < _HIGHEST_LOG_Q0) & (self.outcome == CONVERGED)
        self.outcome[beyond] = UNBOUNDED
        beyond |= (self.outcome == STEP) & (curves.lowest > 0)
        self.log_q0[self.outcome == ALL_ZERO] = -np.inf
        self.log_steepness[self.outcome == STEP] = np.inf
        self.log_q0[beyond], self.log_steepness[beyond] = np.inf, np.nan


@dataclass(frozen=True)
class _Curves:
    """Each curve by its height at the lowest price, a form that holds on every boundary."""

    level: Array
    lowest: Array
    origin: Array
    """The price from which the decay is counted."""
    rate: Array
    shape: Array
