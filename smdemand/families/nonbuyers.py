"""People who never buy: with some chance a whole series is zeros, whatever the price."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scipy import special

from smdemand.core.components import Part
from smdemand.families.family import Family, Given
from smdemand.families.wrapper import Wrapper
from smdemand.numerics.arrays import Array

_NONBUYERS = Part("nonbuyers", "the log-odds of never buying", "identity")


@dataclass(frozen=True)
class NonBuyers(Wrapper):
    """A series is all zeros with log-odds `nonbuyers`, and otherwise follows `base`.

    What concerns one answer given its series, such as its likelihood, is left to `base`.
    """

    @property
    def mixture(self) -> Part:
        return _NONBUYERS

    @property
    def on_curve(self) -> Family:
        return self.base

    def _buying(self, given: Given) -> Array:
        return special.expit(-given.values[_NONBUYERS.name])

    def mean(self, given: Given) -> Array:
        return self._buying(given) * self.base.mean(given)

    def prob_zero(self, given: Given) -> Array:
        never = special.expit(given.values[_NONBUYERS.name])
        return never + self._buying(given) * self.base.prob_zero(given)

    def prob_positive(self, given: Given) -> Array:
        return self._buying(given) * self.base.prob_positive(given)

    def breakpoint(self, given: Given, price_at: Callable[[float], Array]) -> Any:
        buyers = (self._buying(given) == 1).all()
        return self.base.breakpoint(given, price_at) if buyers else None

    def sentences(self, zeros: int, capped: int, rows: int) -> list[str]:
        return [
            *self.base.sentences(zeros, capped, rows),
            "A whole series could also be zeros because the person never buys, with a probability "
            "given by a logistic regression. The curve and its parameters describe buyers.",
        ]

    def notes(self) -> list[str]:
        return [
            *self.base.notes(),
            "The curve is that of buyers. The coefficients of nonbuyers are the log-odds that a "
            "whole series is zeros because the person never buys.",
        ]
