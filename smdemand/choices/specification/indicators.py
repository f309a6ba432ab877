"""Measurement equations: how each kind of indicator depends on its latent variable.

An indicator's own part of `theta` starts with its loading. `answers` has one value per person,
NaN if missing, and `latent` is people by nodes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from smdemand.choices.specification.utility import Utility
from smdemand.core.design import as_numbers
from smdemand.core.parameters import Parameter
from smdemand.core.schema import Schema
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

MOST_LEVELS = 50
# A logistic error is about this many times as wide as a standard normal one.
_LOGIT_PER_PROBIT = 1.7


@dataclass(frozen=True)
class Indicator(ABC):
    """One question that measures a latent variable."""

    kind: ClassVar[str]
    name: str
    latent: int
    levels: list[Any] = field(default_factory=list)
    centre: float = 0.0
    sd: float = 1.0

    @classmethod
    @abstractmethod
    def learn(cls, name: str, latent: int, answers: pd.Series) -> Indicator:
        """The indicator for these answers, none of them missing."""

    @abstractmethod
    def encode(self, answers: pd.Series) -> Array:
        """Answers as the numbers that the other methods take."""

    @abstractmethod
    def parameters(self) -> list[Parameter]:
        """The loading, then the rest."""

    @abstractmethod
    def to_params(self, theta: Array) -> Array:
        """Reported values from optimised ones."""

    @abstractmethod
    def to_theta(self, params: Array) -> Array:
        """Optimised values from reported ones."""

    @abstractmethod
    def from_origin(self, theta: Array, origin: float) -> Array:
        """The same equation, for the latent variable less `origin`."""

    @abstractmethod
    def signal_to_noise(self, theta: Array) -> float:
        """The size of the loading, over the indicator's residual SD."""

    @abstractmethod
    def start(self, answers: Array, weights: Array, correlation: float, latent: Array) -> Array:
        """Values that match the answers' distribution, given the latent's mean and SD."""

    @abstractmethod
    def at(self, theta: Array, answers: Array, latent: Array) -> Measured:
        """The likelihood of the answers at these nodes."""

    @abstractmethod
    def simulate(self, theta: Array, latent: Array, rng: np.random.Generator) -> Array:
        """An answer for each value of the latent variable."""

    def _coefficients(self, *columns: str) -> list[Parameter]:
        return [Parameter(f"{c}_{self.name}", parts=(self.name,), column=c) for c in columns]


class Measured(ABC):
    """An indicator's log-likelihood by person and node, and its derivatives."""

    loglike: Array

    @abstractmethod
    def in_latent(self) -> tuple[Array, Array]:
        """The slope in the latent variable, and minus the second derivative."""

    @abstractmethod
    def differentiate(self, root: Array, scores: Array) -> Array:
        """Return the Hessian under the weights `root ** 2`, and put score * `root` in `scores`."""


class Continuous(Indicator):
    """A linear regression on the latent variable. Answers are standardised inside."""

    kind = "continuous"

    @classmethod
    def learn(cls, name: str, latent: int, answers: pd.Series) -> Indicator:
        values = as_numbers(f"The indicator {name!r}", answers)
        if not np.isfinite(values).all():
            raise ValueError(f"The indicator {name!r} has an infinite value. Make it NaN.")
        return cls(name, latent, [], float(values.mean()), float(values.std()))

    def encode(self, answers: pd.Series) -> Array:
        return (as_numbers(repr(self.name), answers) - self.centre) / self.sd

    def parameters(self) -> list[Parameter]:
        sigma = Parameter(f"sigma_{self.name}", "positive", role="sd", parts=(self.name,))
        return [*self._coefficients("loading", "constant"), sigma]

    def to_params(self, theta: Array) -> Array:
        return self.sd * np.array([*theta[:2], np.exp(theta[2])]) + [0, self.centre, 0]

    def to_theta(self, params: Array) -> Array:
        if params[2] <= 0:
            raise ValueError(f"params has sigma_{self.name} = {params[2]}; it must be above 0.")
        scaled = (params - [0, self.centre, 0]) / self.sd
        return np.array([*scaled[:2], np.log(scaled[2])])

    def signal_to_noise(self, theta: Array) -> float:
        return float(abs(theta[0]) / np.exp(theta[2]))

    def from_origin(self, theta: Array, origin: float) -> Array:
        return theta + np.array([0, theta[0] * origin, 0])

    def start(self, answers: Array, weights: Array, correlation: float, latent: Array) -> Array:
        mean = np.average(answers, weights=weights)
        sd = np.sqrt(np.average((answers - mean) ** 2, weights=weights))
        loading = sd * correlation / latent[1]
        sigma = sd * np.sqrt(1 - correlation**2)
        return np.array([loading, mean - loading * latent[0], np.log(sigma)])

    def at(self, theta: Array, answers: Array, latent: Array) -> Measured:
        return _Normal(theta, answers, latent, self.sd)

    def simulate(self, theta: Array, latent: Array, rng: np.random.Generator) -> Array:
        loading, constant, sigma = self.to_params(theta)
        return rng.normal(constant + loading * latent, sigma)


class _Normal(Measured):
    def __init__(self, theta: Array, answers: Array, latent: Array, unit: float) -> None:
        self.loading, constant, log_sigma = theta
        self.latent, self.present = latent, ~np.isnan(answers)[:, None]
        self.precision = self.present * np.exp(-log_sigma)
        self.residual = (np.nan_to_num(answers)[:, None] - constant) - self.loading * latent
        self.residual *= self.precision
        normaliser = log_sigma + np.log(unit * np.sqrt(2 * np.pi))
        self.loglike = -0.5 * self.residual**2 - self.present * normaliser

    def in_latent(self) -> tuple[Array, Array]:
        return self.loading * self.precision * self.residual, (self.loading * self.precision) ** 2

    def differentiate(self, root: Array, scores: Array) -> Array:
        one, residual = root * self.precision, root * self.residual
        scores[1] = residual * self.precision
        scores[0] = scores[1] * self.latent
        scores[2] = residual * self.residual - root * self.present
        parts = np.stack([one * self.latent, one, residual]).reshape(3, -1)
        return -(parts @ parts.T) * [[1, 1, 2], [1, 1, 2], [2, 2, 2]]


class Ordered(Indicator):
    """An ordered logit: Pr(answer <= level s) = logistic(threshold s - loading * latent)."""

    kind = "ordered"

    @classmethod
    def learn(cls, name: str, latent: int, answers: pd.Series) -> Indicator:
        if not (pd.api.types.is_numeric_dtype(answers) or cls._has_order(answers)):
            raise ValueError(
                f"The indicator {name!r} holds labels in no known order: "
                f"{checks.listing(answers.unique(), 6)}. Use numbers, or "
                "pd.Categorical(..., categories=[lowest, ..., highest], ordered=True)."
            )
        levels = pd.factorize(answers, sort=True)[1].tolist()
        if len(levels) > MOST_LEVELS:
            raise ValueError(
                f"The indicator {name!r} has {len(levels):,} levels; the limit is {MOST_LEVELS}. "
                "Declare it 'continuous'."
            )
        return cls(name, latent, levels)

    @staticmethod
    def _has_order(answers: pd.Series) -> bool:
        if not isinstance(answers.dtype, pd.CategoricalDtype):
            return False
        return bool(answers.cat.ordered or pd.api.types.is_numeric_dtype(answers.cat.categories))

    def encode(self, answers: pd.Series) -> Array:
        codes = pd.Index(self.levels, dtype=object).get_indexer(answers.astype(object))
        return np.where(codes < 0, np.nan, codes)

    def parameters(self) -> list[Parameter]:
        return self._coefficients("loading", *(f"threshold{s}" for s in range(1, len(self.levels))))

    def to_params(self, theta: Array) -> Array:
        return theta

    def to_theta(self, params: Array) -> Array:
        if (np.diff(params[1:]) <= 0).any():
            raise ValueError(f"The thresholds of {self.name!r} must rise: {params[1:].tolist()}.")
        return params

    def signal_to_noise(self, theta: Array) -> float:
        return float(abs(theta[0]) / _LOGIT_PER_PROBIT)

    def from_origin(self, theta: Array, origin: float) -> Array:
        return np.append(theta[0], theta[1:] - theta[0] * origin)

    def start(self, answers: Array, weights: Array, correlation: float, latent: Array) -> Array:
        below = np.cumsum(np.bincount(answers.astype(int), weights))[:-1] / weights.sum()
        widening = 1 / np.sqrt(1 - correlation**2)
        loading = _LOGIT_PER_PROBIT * correlation * widening / latent[1]
        return np.array([loading, *(special.logit(below) * widening + loading * latent[0])])

    def at(self, theta: Array, answers: Array, latent: Array) -> Measured:
        return _Interval(theta, answers, latent)

    def simulate(self, theta: Array, latent: Array, rng: np.random.Generator) -> Array:
        return np.array(self.levels)[np.searchsorted(theta[1:], rng.logistic(theta[0] * latent))]


class Binary(Ordered):
    """A logit for the higher of two levels: an ordered logit with threshold -constant."""

    kind = "binary"

    @classmethod
    def learn(cls, name: str, latent: int, answers: pd.Series) -> Indicator:
        levels = pd.factorize(answers, sort=True)[1].tolist()
        if len(levels) != 2:
            raise ValueError(
                f"The indicator {name!r} is declared binary but has the values "
                f"{checks.listing(levels, 6)}. Declare it 'ordered', or make missing answers NaN."
            )
        return cls(name, latent, levels)

    def parameters(self) -> list[Parameter]:
        return self._coefficients("loading", "constant")

    def to_params(self, theta: Array) -> Array:
        return theta * [1, -1]

    def to_theta(self, params: Array) -> Array:
        return params * [1, -1]


class _Interval(Measured):
    """Pr(low < index + error < high) = Pr(below high) Pr(above low) (1 - exp(low - high))."""

    def __init__(self, theta: Array, answers: Array, latent: Array) -> None:
        self.loading, self.latent, self.size = theta[0], latent, len(theta)
        missing = np.isnan(answers)
        # Threshold s is entry s of theta. A missing answer lies between the two infinite ends.
        self.low = np.where(missing, 0, answers).astype(np.intp)
        self.high = np.where(missing, self.size, self.low + 1)
        cuts = np.concatenate([[-np.inf], theta[1:], [np.inf]])
        low, high = cuts[self.low, None], cuts[self.high, None]
        self.gap = (high - low)[:, 0]
        index = self.loading * latent
        self.over_high = np.exp(index - high)
        self.over_high += 1
        self.over_low = np.exp(np.subtract(low, index, out=index), out=index)
        self.over_low += 1
        self.loglike = np.log(-np.expm1(low - high)) - np.log(self.over_high * self.over_low)

    def in_latent(self) -> tuple[Array, Array]:
        below, above = 1 / self.over_high, 1 / self.over_low
        information = below * (1 - below) + above * (1 - above)
        return self.loading * (below - above), self.loading**2 * information

    def differentiate(self, root: Array, scores: Array) -> Array:
        size, weights = self.size, root * root
        narrow = 1 / np.expm1(self.gap)
        hessian = np.zeros((size + 1, size + 1))
        for sign, cut, over in ((1, self.high, self.over_high), (-1, self.low, self.over_low)):
            inside = 1 / over
            beyond = 1 - inside
            finite = np.flatnonzero(cut % size)
            slope = beyond * root
            scores[cut[finite], finite] = (sign * (slope + narrow[:, None] * root))[finite]
            slope *= self.latent
            scores[0] -= sign * slope
            information = beyond * inside * weights
            with_latent = information * self.latent
            hessian[0, 0] -= np.vdot(with_latent, self.latent)
            across = np.bincount(cut, with_latent.sum(axis=1), size + 1)
            hessian[0] += across
            hessian[:, 0] += across
            hessian -= np.diag(np.bincount(cut, information.sum(axis=1), size + 1))
        in_gap = np.bincount(self.low, narrow * (1 + narrow) * weights.sum(axis=1), size)
        gaps = np.diff(np.eye(size + 1), axis=0)
        return (hessian - gaps.T @ (in_gap[:, None] * gaps))[:size, :size]


KINDS: dict[str, type[Indicator]] = {each.kind: each for each in (Binary, Ordered, Continuous)}


class IndicatorSchema(Schema):
    """Saves an indicator of any class, which the further key "kind" names."""

    def dump(self, value: Indicator) -> dict[str, Any]:
        return super().dump(value) | {"kind": value.kind}

    def load(self, record: Mapping[str, Any]) -> Indicator:
        return KINDS[record["kind"]](**{name: record[key] for key, name in self.fields.items()})


def indicator_slots(utility: Utility, indicators: Sequence[Indicator]) -> list[slice]:
    """Where each indicator's parameters stand in `theta`."""
    ends = np.cumsum([utility.size, *(len(each.parameters()) for each in indicators)])
    return list(map(slice, ends[:-1], ends[1:], strict=True))
