"""The scales on which an equation's errors are added."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from smdemand.numerics import jets
from smdemand.numerics.arrays import Array

LN10 = float(np.log(10))


@dataclass(frozen=True)
class Scale(ABC):
    """A rising transform g of consumption."""

    label: ClassVar[str]
    symbol: ClassVar[str]
    """The transformed amount, in an equation."""
    is_log = False
    growth = 0.0
    """The slope of ln Q on g(Q), for large Q."""
    lowest = -np.inf
    """Values of g(Q) below this stand for no consumption."""
    has_density = True
    """Whether the likelihood can be given as a density of consumption itself."""

    @abstractmethod
    def of(self, consumption: Any) -> Any:
        """g(Q)."""

    @abstractmethod
    def of_log(self, log_consumption: Any) -> Any:
        """g(Q) from ln Q, which may be a jet."""

    @abstractmethod
    def inverse(self, value: Any) -> Any:
        """Q from g(Q)."""

    def log_inverse(self, value: Any) -> Any:
        """ln Q from g(Q), which may be a jet."""
        return np.log(self.inverse(value))

    def normal_mean_above(self, mu: Array, sigma: Array, bound: float) -> Array | None:
        """The mean of Q, as 0 where a normal g(Q) is below `bound`; None with no closed form."""
        return None

    def log_jacobian(self, consumption: Array) -> Array:
        """What turns the log density of g(Q) into that of Q."""
        return np.zeros(len(consumption))


class Raw(Scale):
    """Errors on consumption itself."""

    label = symbol = "Q"

    def of(self, consumption: Any) -> Any:
        return consumption * 1.0

    def of_log(self, log_consumption: Any) -> Any:
        return jets.exp(log_consumption)

    def inverse(self, value: Any) -> Any:
        return value

    def normal_mean_above(self, mu: Array, sigma: Array, bound: float) -> Array:
        if bound == -np.inf:
            return mu
        z = (mu - bound) / sigma
        return mu * jets.ndtr(z) + sigma * jets.exp(-z * z / 2) / np.sqrt(2 * np.pi)


class Log(Scale):
    """Errors on the natural log of consumption."""

    label = symbol = "ln Q"
    is_log = True
    growth = 1.0

    def of(self, consumption: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(consumption)

    def of_log(self, log_consumption: Any) -> Any:
        return log_consumption

    def inverse(self, value: Any) -> Any:
        return np.exp(value)

    def log_inverse(self, value: Any) -> Any:
        return value

    def normal_mean_above(self, mu: Array, sigma: Array, bound: float) -> Array:
        whole = np.exp(mu + sigma**2 / 2)
        return whole if bound == -np.inf else whole * jets.ndtr((mu - bound) / sigma + sigma)

    def log_jacobian(self, consumption: Array) -> Array:
        return -np.log(consumption)


class FourthPower(Scale):
    """T(Q) = lg(Q^4 + 1) / 4, which is lg Q for large Q and 0 at 0."""

    label = "lg(Q^4 + 1) / 4"
    symbol = "T(Q)"
    growth = LN10
    lowest = 0.0
    has_density = False

    def of(self, consumption: Any) -> Any:
        return np.log1p(consumption**4.0) / (4 * LN10)

    def of_log(self, log_consumption: Any) -> Any:
        return jets.softplus(4 * log_consumption) * (0.25 / LN10)

    def inverse(self, value: Any) -> Any:
        value = LN10 * np.maximum(value, 0)
        return np.exp(value) * np.sqrt(np.sqrt(-np.expm1(-4 * value)))


class InverseSinh(Scale):
    """T(Q) = asinh(Q / 2) / ln 10, which is lg Q for large Q and 0 at 0."""

    label = "asinh(Q / 2) / ln 10"
    symbol = "T(Q)"
    growth = LN10
    lowest = 0.0
    has_density = False

    def of(self, consumption: Any) -> Any:
        return np.arcsinh(consumption * 0.5) / LN10

    def of_log(self, log_consumption: Any) -> Any:
        return self.of(jets.exp(log_consumption))

    def inverse(self, value: Any) -> Any:
        return 2 * np.sinh(LN10 * np.maximum(value, 0))

    def normal_mean_above(self, mu: Array, sigma: Array, bound: float) -> Array:
        mu, sigma, z = LN10 * mu, LN10 * sigma, (mu - max(bound, 0.0)) / sigma
        halves = (
            np.exp(sign * mu + sigma**2 / 2) * jets.ndtr(z + sign * sigma) for sign in (1, -1)
        )
        return np.subtract(*halves)
