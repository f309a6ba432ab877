"""The cross-price equations: consumption of one good against the price of another."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from smdemand.core.components import Part
from smdemand.curves.curve import Curve, Split, Values
from smdemand.curves.scan import Binned, Scan
from smdemand.families.scales import LN10
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array

_BETA_STEP = 0.4
# A curve is all but a step or a line when its effect, or its fall between two prices, is this vast.
_VAST = 10.0


class CrossCurve(Curve):
    """A level, and a coefficient on a `regressor` of price. This one is exponential."""

    name = "exponential"
    citation = "the exponential cross-price equation (Hursh and Roma, 2013)"
    form = "log10 Q = log10 Qalone + I exp(-beta P)"
    rate_restarts: ClassVar[Sequence[float]] = (-1.0, 1.0, -2.5, 2.5)
    is_ratio = True
    """Whether price multiplies consumption, rather than adding to it."""

    @property
    def parts(self) -> tuple[Part, ...]:
        return (
            Part("qalone", "Qalone", units=self.name),
            Part("interaction", "I", "identity", self.name),
            Part("beta", "beta", units=self.name),
        )

    @property
    def _is_line(self) -> bool:
        """Whether, on the error scale, the coefficient only multiplies the regressor."""
        return self.scale.is_log or not self.is_ratio

    def regressor(self, log_beta: Any, price: Any) -> Any:
        """What the coefficient multiplies."""
        return jets.exp(jets.exp(log_beta) * -price) * (LN10 if self.is_ratio else 1.0)

    def split(self, *working: Any) -> Split:
        log_beta, coefficient, level = (0.0, *working)[-3:]
        base = self.scale.of_log(level) if self.parts[0].is_log else level
        if self._is_line:
            return Split(base, coefficient, (log_beta,))
        return Split(None, base, (log_beta, coefficient))

    def profile(self, price: Any, *arguments: Any) -> Any:
        regressor = self.regressor(arguments[0], price)
        return regressor if self._is_line else jets.exp(regressor * arguments[1])

    def is_linear(self, coordinate: int) -> bool:
        from_level = len(self.parts) - 1 - coordinate
        plain_level = self.scale.is_log or not self.parts[0].is_log
        return (from_level == 0 and plain_level) or (from_level == 1 and self._is_line)

    def sensitivities(self, values: Values, sd: Sequence[Array]) -> list[Any]:
        return [2.5, LN10 / 2 * self.is_ratio, 0.5 * self.parts[0].is_log][-len(sd) :]

    def scan(self, data: Binned, shapes: Sequence[float]) -> Scan:
        paid, grid = data.prices[data.prices > 0], np.zeros(1)
        if len(self.parts) == 3:
            grid = np.arange(np.log(0.5 / paid.max()), np.log(2 / paid.min()), _BETA_STEP)
        least = self.scale.inverse(data.y).mean() / 10
        z = np.nan_to_num(data.means if self._is_line else np.log(np.fmax(data.means, least)))
        x = self.regressor(grid, data.prices[:, None]) + 0 * grid
        shares = data.counts / np.maximum(data.counts.sum(axis=1, keepdims=True), 1)
        mean_x, mean_z = shares @ x, (shares * z).sum(axis=1, keepdims=True)
        xx, xz = shares @ x**2 - mean_x**2, (shares * z) @ x - mean_x * mean_z
        # A short series leans on the slope of the others.
        ridge = 0.02 * x.var(axis=0) + 1e-300
        slope = (xz + ridge * xz.mean(axis=0) / (xx.mean(axis=0) + 1e-9 * ridge)) / (xx + ridge)
        level = mean_z - slope * mean_x
        if self.parts[0].is_log and not self.is_ratio:
            level = np.log(np.maximum(level, least))
        found = [level, slope, grid + 0 * level][: len(self.parts)]

        def curves(some: slice) -> Array:
            return self.mu(data.prices, [each[some, :, None] for each in found])

        squares = data.squares(curves, len(grid))
        return Scan(grid, squares, lambda weights: [(weights * each).sum(axis=1) for each in found])

    def sizes(self, data: Binned, predictors: Sequence[Array]) -> list[float]:
        size = float(np.sqrt(np.mean(data.y**2)))
        if len(self.parts) == 2:
            return [size, size / self.regressor(0.0, data.prices).std()]
        return [1.0, 0.5 if self.is_ratio else size, 1.0]

    def is_degenerate(
        self, predictors: Sequence[Array], sizes: Sequence[float], prices: Array
    ) -> bool:
        if len(self.parts) == 2:
            return False
        beta = jets.exp(predictors[2])
        effect = np.abs(predictors[1]) * np.exp(-beta * prices[0]) / sizes[1]
        sudden = beta * (prices[1] - prices[0]) > _VAST
        return bool(((effect > _VAST) | sudden | (beta * prices[-1] < 0.01)).any())

    def notes(self, converged: bool) -> list[str]:
        sign = "An interaction (I) below 0 marks a substitute, and above 0 a complement."
        advice = (
            "Beta has no estimate where consumption is flat, jumps or never levels off. "
            "Give beta fewer terms and no random effect, or use equation='linear'."
        )
        return [*super().notes(converged), sign] + [advice] * (not converged)


class Exponentiated(CrossCurve):
    """The same curve, with errors on consumption itself."""

    name = "exponentiated"
    citation = "the exponentiated form of the cross-price equation of Hursh and Roma (2013)"
    form = "Q = Qalone 10^(I exp(-beta P))"


class Additive(CrossCurve):
    """An effect of price that adds to consumption."""

    name = "additive"
    citation = "an additive cross-price equation"
    form = "Q = Qalone + I exp(-beta P)"
    is_ratio = False
    can_be_negative = True


class Line(Additive):
    """A straight line in price."""

    name = "linear"
    citation = "a linear cross-price equation"
    form = "Q = intercept + slope P"
    rate_restarts = ()

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(
            Part(name, f"the {name}", "identity", self.name) for name in ("intercept", "slope")
        )

    def regressor(self, log_beta: Any, price: Any) -> Any:
        return price

    def notes(self, converged: bool) -> list[str]:
        return ["A slope above 0 marks a substitute, and below 0 a complement."]


class LogPriceLine(Line):
    """A straight line in log price."""

    name = "linear in lg P"
    form = "Q = intercept + slope log10 P"
    needs_positive_price = True

    def regressor(self, log_beta: Any, price: Any) -> Any:
        return np.log10(np.where(price == 0, 1.0, price))
