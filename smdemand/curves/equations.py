"""The published demand equations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from smdemand.core.components import Limit, Shape
from smdemand.curves.curve import Curve, Values
from smdemand.curves.decay import DecayCurve
from smdemand.curves.measures import Measure
from smdemand.curves.own_price import NO_EV, NOT_FALLING, DemandCurve
from smdemand.families.scales import LN10
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array

# Below this inverse span the closed form loses its derivatives to rounding, and a series is used.
LEAST_INVERSE_SPAN = 1e-6
_K_INFINITE = Limit(
    "k_infinite",
    np.inf,
    note="k is infinite at the maximum, a boundary: the fit is the limit curve, in which ln Q "
    "falls in a straight line with price, and alpha is that curve's.",
    finding="k is infinite at the maximum: consumption shows no floor, and the fit is the limit "
    "curve. Its alpha is not on the scale of an alpha at a finite k.",
    advice="Compare with other fits by alpha_star, Pmax and Omax; or fix k, to match a study.",
)


@dataclass(frozen=True)
class Exponential(DecayCurve):
    """ln Q = ln Q0 + c (exp(-alpha Q0 P) - 1), where the span c is k ln 10.

    It is fitted in the inverse span, 1 / c, so that k = infinity is the ordinary point 0.
    """

    k: float | None = None
    """The value that k is held at; None if it is estimated."""
    k_by_range: bool = False

    name = "exponential"
    citation = "the exponential equation (Hursh and Silberberg, 2008)"
    form = "log10 Q = log10 Q0 + k (exp(-alpha Q0 P) - 1)"
    limit_form = "Q = Q0 exp(-alpha Q0 P)"
    why_no_peak = "k is too small for demand to become elastic (it needs k > 1.181)"
    alpha_units = "normalised"
    has_k = True
    k_unit = LN10

    @property
    def k_shape(self) -> Shape:
        """The declaration of k, whether or not it is estimated."""
        return Shape(
            "k",
            "inverse",
            starts=(0.0, 0.12, 0.25, 0.4, 0.7, 1.3),
            step=0.2,
            multiplier=self.k_unit,
            absorbed_by="alpha",
            limit=_K_INFINITE,
            units="ln units" if self.k_unit == 1 else "log10 units",
        )

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (self.k_shape,) if self.k is None else ()

    @property
    def gain(self) -> float:
        return 1.0 if self.k is None or self.k == np.inf else self.k * self.k_unit

    @property
    def held_shape(self) -> float:
        return 0.0 if self.k is None else 1 / (self.k * self.k_unit)

    @property
    def absorbable(self) -> dict[str, Shape]:
        return {"k": self.k_shape}

    def absorbed(self, shapes: Mapping[str, Any]) -> dict[str, Any]:
        return {"k": self.span(shapes)}

    def span(self, shapes: Mapping[str, Any]) -> Any:
        return shapes.get("k", self.k)

    def _k(self, shapes: Sequence[Any]) -> Any:
        return shapes[0] if self.k is None else self.k

    def decay(self, rate: Any, shape: Any, price: Any) -> Any:
        value = jets.value_of(shape)
        if np.ndim(value):
            shape = shape + 1e-30
        if np.ndim(value) or value >= LEAST_INVERSE_SPAN:
            return jets.expm1((-shape * rate) * price) * jets.reciprocal(shape)
        fall = -rate * price
        if not isinstance(shape, jets.Jet):
            return fall
        squared = jets.square(fall)
        cubic = (jets.square(shape) * (1 / 6)) * (jets.value_of(squared) * jets.value_of(fall))
        return fall + squared * (0.5 * shape) + cubic

    def peak(self, values: Values) -> tuple[Array, Array]:
        rate, inverse_span = self.rate_and_shape(values)
        u = np.where(inverse_span < 1 / np.e, -special.lambertw(-inverse_span).real, np.nan)
        # u exp(-u) is the inverse span, so these forms hold at 0 too.
        return np.exp(u) / rate, np.exp(values[0] - special.exprel(u))

    def price_at(self, values: Values, amount: Any) -> Array:
        rate, inverse_span = self.rate_and_shape(values)
        start, end = self.scale.of_log(values[0]), self.scale.of(amount)
        fall = start - end if self.scale.is_log else np.log(start / end)
        share = inverse_span * fall + 1e-300
        stretched = fall * -np.log1p(np.where(share < 1, -share, np.nan)) / share
        return np.where((fall > 0) & (rate > 0), stretched / rate, np.nan)

    def starred_ratio(self, shapes: Sequence[Any]) -> Any:
        span = np.asarray(self._k(shapes)) * self.k_unit
        with np.errstate(all="ignore"):
            return np.where(
                np.isinf(span), 1.0, np.where(span > 1, -1 / np.log1p(-1 / span), np.nan)
            )

    def essential_value(self, values: Values) -> Measure:
        # The same curve has the same value, so alpha and k are put in Hursh's own units.
        (rate, inverse_span), k = self.rate_and_shape(values), self._k(values[2:])
        alpha, k = rate * inverse_span / np.exp(values[0]), k * self.k_unit / LN10
        return Measure.unless(
            1 / (100 * alpha * k**1.5), (np.isinf(k), NO_EV), (alpha <= 0, NOT_FALLING)
        )

    def why_no_mean(self, values: Values, varying: set[str]) -> str | None:
        straight = not self.normalised and np.isinf(self._k(values[2:]))
        return None if straight else DemandCurve.why_no_mean(self, values, varying)

    @property
    def squared_unit(self) -> float:
        return self.k_unit**2 if self.scale.is_log and self.has_k else 1.0

    def restrictions(self, smaller: Curve) -> int | str:
        if not isinstance(smaller, Exponential) or (self.scale, self.parts) != (
            smaller.scale,
            smaller.parts,
        ):
            return "they use different equations"
        if self.k not in (None, smaller.k):
            return "they differ in k"
        return int(self.k is None and smaller.k == np.inf)

    def facts(self, shapes: Mapping[str, float], digits: int = 6) -> list[tuple[str, str]]:
        origin = "estimated" if self.k is None else "by range" if self.k_by_range else "fixed"
        facts = super().facts(shapes)
        own = [("k", f"{self.span(shapes):.{digits}g} ({origin})")] * self.has_k
        return facts[:2] + own + facts[2:]

    def sentences(self, shapes: Mapping[str, float]) -> list[str]:
        k = self.span(shapes)
        if self.k_by_range:
            how = (
                f"was set to {k:.6g}: log10 of the ratio of the largest mean consumption at a "
                "price to the smallest positive one, plus 0.5"
            )
        elif np.isinf(k):
            how = "was estimated, and the likelihood was highest as k went to infinity"
            how = how if self.k is None else "was taken as infinite"
            how += f", so the fit is the limit {self.limit_form}, with that curve's alpha"
        elif self.k is None:
            how = f"was estimated, as one value for all the data ({k:.4g})"
        else:
            how = f"was fixed at {k:.10g}"
        return [f"The span k {how}."] * self.has_k

    def with_k(self, k: float | None, by_range: bool = False) -> DemandCurve:
        return replace(self, k=k, k_by_range=by_range) if self.has_k else self


class Exponentiated(Exponential):
    """The same curve, with errors on consumption itself."""

    name = "exponentiated"
    citation = "the exponentiated equation (Koffarnus et al., 2015)"
    form = "Q = Q0 10^(k (exp(-alpha Q0 P) - 1))"


@dataclass(frozen=True)
class Simplified(Exponential):
    """The limit as k grows."""

    k: float | None = np.inf

    name = "simplified"
    citation = "the simplified exponential equation"
    form = Exponential.limit_form
    has_k = False


class Zhao(Exponential):
    """The exponential curve in natural logs, with a price that is not normalised."""

    name = alpha_units = "zhao"
    citation = "the equation of Liao et al. (2013) and Zhao et al. (2016)"
    form = "ln Q = ln Q0 + k (exp(-alpha P) - 1)"
    limit_form = "ln Q = ln Q0 - alpha P"
    why_no_peak = "k is too small for demand to become elastic (it needs k > 2.718)"
    k_unit = 1.0
    normalised = False


class ZeroBounded(DecayCurve):
    """An exponential decay of a transform T that is like log10 Q, but is 0 at 0."""

    name = "zben"
    citation = "the zero-bounded equation in the variant of the R package beezdemand"
    form = "T(Q) = T(Q0) exp(-alpha Q0 P / T(Q0)), with T(Q) = log10(Q^4 + 1) / 4"
    least_amount = 1.0
    why_no_peak = (
        "its only peak is made by the transform, where less than one unit is bought. "
        "Use equation='ihs'"
    )

    def decay(self, rate: Any, shape: Any, price: Any) -> Any:
        return -rate * price

    def rate(self, log_q0: Any, steepness: Any) -> Any:
        return steepness * jets.reciprocal(self.scale.of_log(log_q0) + 1e-30)

    def span(self, shapes: Mapping[str, Any]) -> Any:
        return np.inf

    def price_at(self, values: Values, amount: Any) -> Array:
        rate = self.rate_and_shape(values)[0]
        fall = np.log(self.scale.of_log(values[0]) / self.scale.of(amount))
        return np.where((fall > 0) & (rate > 0), fall / rate, np.nan)


class InverseSinh(ZeroBounded):
    """The zero-bounded equation as it was published."""

    name = "ihs"
    citation = "the zero-bounded equation (Gilroy et al., 2021)"
    form = "T(Q) = T(Q0) exp(-alpha Q0 P / T(Q0)), with T(Q) = asinh(Q / 2) / ln 10"
    least_amount = DemandCurve.least_amount
    why_no_peak = DemandCurve.why_no_peak


class Weibull(DecayCurve):
    """A curve that holds a plateau and then drops, where gamma is above 1."""

    name = "weibull"
    citation = "a Weibull demand equation"
    form = "ln Q = ln Q0 - (alpha Q0 P)^gamma"
    shapes = (Shape("gamma", starts=(-0.7, 0.0, 0.5), step=0.5, label="exponent"),)
    alpha_units = Exponential.alpha_units

    def decay(self, rate: Any, shape: Any, price: Any) -> Any:
        # The sign lets a negative alpha, under the identity link, give a rising curve.
        gamma, size = jets.exp(shape), rate * np.sign(jets.value_of(rate))
        power = jets.exp(gamma * (jets.log(size + 1e-300) + jets.log(price + (price == 0))))
        return power * (-np.sign(jets.value_of(rate)) * (price > 0))

    def peak(self, values: Values) -> tuple[Array, Array]:
        rate, gamma = self.rate_and_shape(values)[0], values[2]
        return gamma ** (-1 / gamma) / rate, np.exp(values[0] - 1 / gamma)

    def price_at(self, values: Values, amount: Any) -> Array:
        rate, fall = self.rate_and_shape(values)[0], values[0] - np.log(amount)
        return np.where((fall > 0) & (rate > 0), np.abs(fall) ** (1 / values[2]) / rate, np.nan)

    def starred_ratio(self, shapes: Sequence[Any]) -> Any:
        return 1.0

    def restrictions(self, smaller: Curve) -> int | str:
        is_limit = isinstance(smaller, Exponential) and smaller.k == np.inf
        same = (self.scale, self.parts) == (smaller.scale, smaller.parts)
        return 0 if is_limit and same else super().restrictions(smaller)


class Linear(DecayCurve):
    """A curve whose elasticity is linear in price."""

    name = "linear"
    citation = "the linear-elasticity equation (Hursh et al., 1988)"
    form = "ln Q = ln L + b ln P - a P"
    labels = ("L", "a")
    shapes = (
        Shape(
            "b",
            "identity",
            starts=(-0.8, -0.5, -0.3, -0.15, 0.0, 0.15),
            step=0.2,
            label="initial slope",
        ),
    )
    why_no_peak = "demand is elastic at every price (it needs b > -1)"
    normalised = False
    needs_positive_price = True

    def decay(self, rate: Any, shape: Any, price: Any) -> Any:
        return shape * np.log(np.where(price == 0, 1.0, price)) - rate * price

    def peak(self, values: Values) -> tuple[Array, Array]:
        rate, b = self.rate_and_shape(values)
        price = np.where(b > -1, (1 + b) / rate, np.nan)
        return price, self.amount(price, values)


def k_from_range(price: Array, consumption: Array) -> float:
    """lg(largest mean over a price / smallest positive one) + 0.5."""
    _, which = np.unique(price, return_inverse=True)
    means = np.bincount(which, consumption) / np.bincount(which)
    return float(np.log10(means.max() / means[means > 0].min()) + 0.5)
