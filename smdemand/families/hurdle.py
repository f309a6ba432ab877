"""The hurdle: at each price a person either quits, or buys an amount from the curve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.core.components import Limit, Part, Shape
from smdemand.families.family import Chances, Given, LogisticPart, Term
from smdemand.families.wrapper import Wrapper
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array

_SHARP = Limit(
    "sharp_breakpoint",
    # A logistic this steep in log price is a step, to the precision of the likelihood.
    value=1e7,
    note="The maximum is on a boundary, the sharp-breakpoint limit: each person stops buying at "
    "one price, and log_breakpoint describes the log of that price.",
    finding="The hurdle is at its limit: each person stops buying at one price and stays stopped.",
    advice="Report log_breakpoint and its SD in place of the log-odds of a zero.",
    part=Part("log_breakpoint", "the log breakpoint", "identity"),
    sentence="The likelihood was highest as the hurdle's slope went to infinity, so the fit is "
    "that limit, in which buying stops at one log-normally distributed breakpoint price.",
    refusal="the hurdle heads for sharp breakpoints, but that limit needs each person or series to "
    "have one breakpoint of its own. If breakpoints differ between a person's conditions, use "
    "re='id/condition'. If they do not, drop the terms and slopes of zeros that vary within a "
    "person. Or use censor= instead.",
)
_SEPARATED = (
    "the zeros are confined to the highest price, or to some values of a term, so the chance of "
    "one is 0 or 1 elsewhere. Drop that term, or leave out zeros= and use censor= instead."
)
_ACCUMULATED = (
    "Each series ended at its first zero, so the hurdle gives the hazard of stopping, and the "
    "chance of a zero accumulates it over the prices offered."
)
_ZEROS = Part("zeros", "the log-odds of a zero", "identity")
_SLOPE = Shape("zeros_log_price", "identity", slope_of="zeros", limit=_SHARP)


@dataclass(frozen=True)
class Hurdle(Wrapper):
    """The log-odds of quitting are the part `zeros`, plus a slope on ln(price + `offset`).

    If `base` gives zeros a chance too, a zero may be either quitting or a small amount.
    """

    offset: float = np.nan

    has_zeros = True

    @property
    def parts(self) -> tuple[Part, ...]:
        return (_ZEROS, *self.base.parts)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (_SLOPE, *self.base.shapes)

    @property
    def settings(self) -> dict[str, Any]:
        return self.base.settings | {"the hurdle": self.offset}

    def stand_ins(self, y: Array) -> Array:
        return np.where(self.is_zero(y), np.nan, self.base.stand_ins(y))

    def check(self, y: Array, name: str, equation: str, rows: Any) -> None:
        own = (y > 0) | self.base.has_zeros
        self.base.check(y[own], name, equation, rows[own])
        if not self.is_zero(y).any():
            raise ValueError(
                f"zeros= models the chance of a zero, but {name!r} has no zeros. "
                f"Leave out zeros=, and pass equation={equation!r}."
            )

    def terms(self, y: Array, price: Array, rows: Array, origin: Any = 0.0) -> list[Term]:
        zero, log_price = self.is_zero(y), np.log(price + self.offset) - origin

        def decision(given: Given, log_price: Array, sign: Array) -> Any:
            return -jets.softplus(_log_odds(given, log_price) * sign)

        def or_small_amount(given: Given, log_price: Array) -> Any:
            # `decision` has counted these rows as quitting, so this is the ratio to that chance.
            return jets.softplus(self.base.log_prob_zero(given) - _log_odds(given, log_price))

        return [
            Term(rows, (log_price, np.where(zero, -1.0, 1.0)), decision, uses_curve=False),
            Term(rows & zero & self.base.has_zeros, (log_price,), or_small_amount),
            *self.base.terms(y, price, rows & ~zero),
        ]

    def logistic(self, y: Array, price: Array) -> LogisticPart:
        log_price = np.log(price + self.offset)
        zero = self.is_zero(y)
        return LogisticPart(_ZEROS, _SLOPE, log_price, zero, self.base.has_zeros, _SEPARATED)

    def log_odds(self, given: Given) -> Array:
        return _log_odds(given, np.log(given.x + self.offset))

    def _log_chances(self, given: Given) -> tuple[Array, Array]:
        """Of quitting, and of buying."""
        log_odds = self.log_odds(given)
        return -jets.softplus(-log_odds), -jets.softplus(log_odds)

    def _log_accumulated(self, given: Given) -> tuple[Array, Array]:
        """The same for someone whose answers at other prices are not known."""
        return self._log_chances(given)

    def chances(self, y: Array, given: Given) -> Chances:
        (quits, buys), zero = self._log_chances(given), self.is_zero(y)
        below, at, above = (buys + chance for chance in self.base.chances(y, given))
        return Chances(
            np.where(zero, -np.inf, np.logaddexp(quits, below)),
            np.where(zero, np.logaddexp(quits, at), at),
            above,
        )

    def mean(self, given: Given) -> Array:
        return self.base.mean(given) * np.exp(self._log_accumulated(given)[1])

    def prob_zero(self, given: Given) -> Array:
        quits, buys = np.exp(self._log_accumulated(given))
        return quits + buys * self.base.prob_zero(given)

    def prob_positive(self, given: Given) -> Array:
        return self.base.prob_positive(given) * np.exp(self._log_accumulated(given)[1])

    def breakpoint(self, given: Given, price_at: Callable[[float], Array]) -> Array | None:
        level, slope = given.values[_ZEROS.name], given.values[_SLOPE.name]
        even = (
            np.maximum(np.exp(-level / slope) - self.offset, 0.0) if slope > 0 else level + np.inf
        )
        if not self.base.has_zeros:
            return even
        small = self.base.breakpoint(given, price_at) if slope == _SHARP.value else None
        return None if small is None else np.minimum(even, small)

    def sample(self, given: Given, rng: np.random.Generator) -> Array:
        amounts = self.base.sample(given, rng)
        return np.where(rng.logistic(size=len(amounts)) < self.log_odds(given), 0.0, amounts)

    def facts(self, zeros: int, capped: int) -> list[tuple[str, str]]:
        first, *others = self.base.facts(zeros, capped)
        return [first if self.base.has_zeros else ("Zeros (hurdle)", f"{zeros}"), *others]

    def sentences(self, zeros: int, capped: int, rows: int) -> list[str]:
        first, *others = self.base.sentences(zeros, capped, rows)
        hurdle = (
            f"followed a hurdle, a logistic regression on ln(P + {self.offset:g}), and the curve "
            "described those who bought."
        )
        if self.base.has_zeros:
            return [f"Quitting {hurdle}", f"{first.removesuffix('.')}, or as quitting.", *others]
        return [f"Zeros ({zeros:,} of {rows:,}) {hurdle}", *others]

    def notes(self) -> list[str]:
        return [f"The zero part uses ln(price + {self.offset:g}).", *self.base.notes()]

    @property
    def advice_on_zeros(self) -> str:
        return "Add covariates to zeros=, give it a random effect, or change price_offset."


@dataclass(frozen=True)
class Hazard(Hurdle):
    """A hurdle in a task that ends at the first zero, where it gives the hazard of stopping.

    The likelihood is the hurdle's. Someone still buys at a price only if they passed each of the
    `prices` below it.
    """

    prices: tuple[float, ...] = ()

    def _log_accumulated(self, given: Given) -> tuple[Array, Array]:
        offered, here = np.log(np.add(self.prices, self.offset)), np.log(given.x + self.offset)
        buys = sum(-jets.softplus(_log_odds(given, at)) * (at <= here) for at in offered)
        # Between prices the next one counts in part, and beyond the last they go on at its spacing.
        steps = np.interp(here, offered, np.arange(len(offered)), left=1.0) % 1 + (
            here < offered[0]
        )
        steps = steps + np.maximum(here - offered[-1], 0) / (offered[-1] - offered[-2])
        buys = buys - steps * jets.softplus(self.log_odds(given))
        return np.log(-np.expm1(buys)), buys

    def breakpoint(self, given: Given, price_at: Callable[[float], Array]) -> Array | None:
        is_sharp = given.values[_SLOPE.name] == _SHARP.value
        return super().breakpoint(given, price_at) if is_sharp else None

    def sentences(self, zeros: int, capped: int, rows: int) -> list[str]:
        return [*super().sentences(zeros, capped, rows), _ACCUMULATED]

    def notes(self) -> list[str]:
        return [*super().notes(), _ACCUMULATED]


def _log_odds(given: Given, log_price: Array) -> Any:
    return given.values[_ZEROS.name] + given.values[_SLOPE.name] * log_price
