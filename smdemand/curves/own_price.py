"""`DemandCurve`: a curve of Q0 and alpha, with the measures derived from any such curve."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smdemand.core.components import Part
from smdemand.curves.curve import Curve, Values
from smdemand.curves.measures import Measure
from smdemand.curves.scan import RATE_STEP, Binned, Scan
from smdemand.numerics.arrays import Array
from smdemand.numerics.roots import bisect

NOT_FALLING = "consumption does not fall with price (alpha is not above 0)"
NO_EV = "ev belongs to Hursh's curve with a finite k: use ev_star"
# Prices are searched in any units, on this grid of their logs, and then by this many halvings.
_LOG_PRICES, _HALVINGS = np.arange(-18.0, 24.0, 0.2), 48
# ln alpha is first searched over this range for everyone, then this far to each side for a series.
_LOG_ALPHAS, _OWN_REACH = np.arange(-35.0, 25.0, RATE_STEP), 6.0


@dataclass(frozen=True)
class DemandCurve(Curve):
    """An own-price curve. A subclass gives its `name`, any `shapes`, and `consumption`."""

    alpha_link: str = "log"

    falls = True
    metrics = ("q0", "alpha", "alpha_star", "ev", "ev_star", "pmax", "omax", "qmax")
    labels = ("Q0", "alpha")
    least_amount = 0.0
    """A peak of spending where less than this is bought is not a Pmax."""
    k_unit = 1.0
    """The curve's range in natural logs, over k."""
    why_no_peak = "demand does not turn from inelastic to elastic"

    @property
    def parts(self) -> tuple[Part, ...]:
        units = self.alpha_units + ", identity link" * (self.alpha_link == "identity")
        level, rate = self.labels
        return Part("q0", level, units=level), Part("alpha", rate, self.alpha_link, units)

    @property
    def alpha_units(self) -> str:
        """Curves that agree in this have one alpha_star, and for one k, one alpha."""
        return self.name

    def with_k(self, k: float | None, by_range: bool = False) -> DemandCurve:
        """The curve with k held at a value, or estimated if that is None."""
        return self

    def holding(self, shapes: Mapping[str, Any]) -> Curve:
        return replace(self, alpha_link="log").with_k(self.span(shapes))

    def span(self, shapes: Mapping[str, Any]) -> Any:
        """The value of k; NaN for a curve that has none and is not the limit of one that has."""
        return np.nan

    def peak(self, values: Values) -> tuple[Array, Array]:
        """Pmax and Qmax: the highest local maximum of spending. NaN where there is none."""
        grid = _grid_for(values)
        rising = self.elasticity(np.exp(grid), values) > -1
        amounts = self.amount(np.exp(grid), values)
        turns = np.where(
            rising[:-1] & ~rising[1:] & (amounts[1:] >= self.least_amount),
            (np.exp(grid) * amounts)[:-1],
            0.0,
        )
        price = _refined(lambda price: self.elasticity(price, values) > -1, turns)
        return price, self.amount(price, values)

    def price_at(self, values: Values, amount: Any) -> Array:
        """The price at which each curve first falls through an amount. NaN if it never does."""
        above = self.amount(np.exp(_grid_for(values)), values) > amount
        return _refined(lambda price: self.amount(price, values) > amount, above[:-1] & ~above[1:])

    def measures(self, values: Values) -> dict[str, Measure]:
        with np.errstate(all="ignore"):
            values = np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in values))
            found, (pmax, qmax) = super().measures(values), self.peak(values)
            flat = (found["alpha"].value <= 0, NOT_FALLING)
            no_peak = [
                (values[0] == -np.inf, "consumption is 0 at every price"),
                flat,
                (
                    np.isnan(pmax) & ~np.isnan(sum(values)),
                    f"spending has no peak: {self.why_no_peak}",
                ),
            ]
            return (
                found
                | self.persistence(values)
                | {
                    "pmax": Measure.unless(pmax, *no_peak),
                    "omax": Measure.unless(pmax * qmax, *no_peak),
                    "qmax": Measure.unless(qmax, *no_peak),
                }
            )

    def persistence(self, values: Values) -> dict[str, Measure]:
        """The measures of how slowly the curve falls: `alpha_star`, `ev` and `ev_star`."""
        q0 = (
            np.exp(values[0]) * np.nan
            if self.needs_positive_price
            else self.amount(0.0 * values[0], values)
        )
        ev_star = q0 * self.price_at(values, q0 / np.e)
        cases = [
            (
                self.needs_positive_price,
                f"equation={self.name!r} has no Q0, so no alpha_star or ev_star",
            ),
            (self.parts[1].natural(values[1]) <= 0, NOT_FALLING),
            (
                np.isnan(ev_star) & ~np.isnan(sum(values)),
                "the curve never falls to Q0 / e" + ", as k is too small" * self.has_k,
            ),
        ]
        return {
            "alpha_star": Measure.unless(1 / ev_star, *cases),
            "ev": self.essential_value(values),
            "ev_star": Measure.unless(ev_star, *cases),
        }

    def essential_value(self, values: Values) -> Measure:
        """Hursh's 1 / (100 alpha k^1.5)."""
        return Measure.unless(values[0] + values[1], (True, NO_EV))

    def is_signed(self, metric: str) -> bool:
        return self.alpha_link == "identity" and metric == "alpha"

    def why_no_mean(self, values: Values, varying: set[str]) -> str | None:
        if self.alpha_link == "log" or "alpha" not in varying:
            return None
        return (
            "The population mean does not exist, because a normal alpha can be negative. "
            "Use level='typical', or alpha_link='log'."
        )

    def scan(self, data: Binned, shapes: Sequence[float]) -> Scan:
        means = self.scale.inverse(data.means)
        highest = np.fmax.reduce(means, axis=1)
        q0 = np.fmax(highest, np.median(highest[highest > 0]) / 10)[:, None, None]
        natural = [shape.natural(value) for shape, value in zip(self.shapes, shapes, strict=True)]

        def curves(q0: Any, log_alpha: Array) -> Array:
            return self.profile(data.prices, q0, np.exp(log_alpha)[:, None], *natural)

        typical = np.fmax(curves(np.median(q0), _LOG_ALPHAS), self.scale.of(1e-30))
        squares = typical**2 @ data.counts.sum(axis=0) - 2 * typical @ data.sums.sum(axis=0)
        centre = _LOG_ALPHAS[np.nan_to_num(squares, nan=np.inf, posinf=np.inf).argmin()]
        grid = centre + np.arange(-_OWN_REACH, _OWN_REACH, RATE_STEP)
        self._check_amounts(data.prices, np.median(q0), np.exp(grid), natural)
        squares = data.squares(lambda some: curves(q0[some], grid), len(grid))
        return Scan(grid, squares, lambda w: [np.log(q0.ravel()), self._alpha_predictor(w @ grid)])

    def _check_amounts(self, prices: Array, q0: float, alphas: Array, shapes: list[Any]) -> None:
        """Refuse a function that has no value on the error scale for some plausible person."""
        amounts = self.consumption(prices, q0, alphas[:, None], *shapes)
        bad = ~np.isfinite(amounts) | (self.scale.is_log & (amounts <= 0))
        if bad.any():
            row, column = np.argwhere(bad)[0]
            need = "finite"
            if self.scale.is_log:
                need += " and above 0, since censor= and zeros= put the errors on the log scale"
            raise ValueError(
                f"equation={self.name} gives {amounts[row, column]:.3g} at price "
                f"{prices[column]:g}, with q0={q0:.3g} and alpha={alphas[row]:.3g}. It must be "
                f"{need}. Change the function, or leave out what it cannot describe."
            )

    def _alpha_predictor(self, log_alpha: Array) -> Array:
        if self.alpha_link == "log":
            return log_alpha
        return np.exp(np.minimum(log_alpha, np.median(log_alpha) + np.log(3)))

    def facts(self, shapes: Mapping[str, float], digits: int = 6) -> list[tuple[str, str]]:
        link = [("Link for alpha", self.alpha_link)] * (self.alpha_link != "log")
        return super().facts(shapes) + link


def _grid_for(values: Values) -> Array:
    return _LOG_PRICES.reshape(-1, *[1] * max(map(np.ndim, values)))


def _refined(is_before: Callable[[Array], Array], scores: Array) -> Array:
    """Where `is_before` turns false, in the first step of the grid with the highest score."""
    step = scores.argmax(axis=0)
    low, high = _LOG_PRICES[step], _LOG_PRICES[step + 1]
    log_price = bisect(lambda x: is_before(np.exp(x)), low, high, _HALVINGS)
    return np.where(scores.any(axis=0), np.exp(log_price), np.nan)
