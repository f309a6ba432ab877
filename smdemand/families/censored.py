"""Censoring: an answer beyond a threshold says only that the amount was beyond it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.families.family import Chances, Family, Given, Term
from smdemand.families.wrapper import Wrapper
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Censored(Wrapper):
    """Answers below `censor` are left-censored, and those from `cap` up are right-censored."""

    censor: float | None = None
    cap: float | None = None

    has_edges = True

    @property
    def has_zeros(self) -> bool:  # type: ignore[override]
        return self.censor is not None

    @property
    def zero_name(self) -> str:  # type: ignore[override]
        return f"answer below {self.censor:g}" if self.has_zeros else self.base.zero_name

    @property
    def settings(self) -> dict[str, Any]:
        return self.base.settings | {"censor": self.censor, "cap": self.cap}

    @property
    def of_buyers(self) -> Family:
        return self

    @property
    def low(self) -> float:
        """The error scale's value below which an amount is a zero."""
        return -np.inf if self.censor is None else float(self.scale.of(self.censor))

    @property
    def high(self) -> float:
        """Its value above which an amount is capped."""
        return np.inf if self.cap is None else float(self.scale.of(self.cap))

    def is_zero(self, y: Array) -> Array:
        return y == 0 if self.censor is None else y < self.censor

    def is_capped(self, y: Array) -> Array:
        return y >= (self.cap or np.inf)

    def recorded(self, y: Array) -> Array:
        return np.where(self.is_zero(y), 0.0, np.minimum(y, self.cap or np.inf))

    def whole(self, y: Array) -> Array:
        rounded = np.maximum(self.base.whole(y), np.ceil(self.censor or 0.0) * (y > 0))
        return np.where(self.is_capped(y), np.ceil(y), rounded)

    def stand_ins(self, y: Array) -> Array:
        return np.where(self.is_zero(y), (self.censor or 0.0) / 2, self.recorded(y))

    def check(self, y: Array, name: str, equation: str, rows: Any) -> None:
        if not self.is_exact(y)[y > 0].any():
            limits = [f"below censor={self.censor}" if self.censor else "zero"]
            limits += [f"at or above cap={self.cap}"] * bool(self.is_capped(y).any())
            raise ValueError(
                f"Every value of {name!r} is {' or '.join(limits)}, so there is no curve to fit. "
                "Check the column and the thresholds."
            )
        self.base.check(y[self.is_exact(y)], name, equation, rows[self.is_exact(y)])

    def terms(self, y: Array, price: Array, rows: Array, origin: Any = 0.0) -> list[Term]:
        return [
            *self.base.terms(y, price, rows & self.is_exact(y)),
            Term(rows & self.is_zero(y) & self.has_zeros, (), self.log_prob_zero),
            Term(rows & self.is_capped(y), (), self._log_prob_capped),
        ]

    def log_prob_zero(self, given: Given) -> Any:
        return self.logcdf(given.standardised(self.low))

    def _log_prob_capped(self, given: Given) -> Any:
        return self.logsf(given.standardised(self.high))

    def chances(self, y: Array, given: Given) -> Chances:
        zero, capped = self.is_zero(y) & self.has_zeros, self.is_capped(y)
        z = given.standardised(np.clip(self.scale.of(y), self.low, self.high))
        below, above = self.logcdf(z), self.logsf(z)
        at = np.select([zero, capped], [below, above], -np.inf)
        return Chances(np.where(zero, -np.inf, below), at, np.where(capped, -np.inf, above))

    def chances_if_exact(self, y: Array, given: Given) -> Chances:
        low, z, high = map(given.standardised, (self.low, self.scale.of(y), self.high))
        # An answer right at the threshold has no room below it, so its place is not known.
        z = np.where(z > low, z, np.nan)
        inside = self.log_between(low, high)
        return Chances(
            self.log_between(low, z) - inside, -np.inf, self.log_between(z, high) - inside
        )

    def mean(self, given: Given) -> Array:
        mean = self.mean_above(given, self.low)
        if self.cap is None:
            return mean
        capped = self.cap * jets.exp(self._log_prob_capped(given))
        return mean - self.mean_above(given, self.high) + capped

    def prob_zero(self, given: Given) -> Array:
        return jets.exp(self.log_prob_zero(given)) if self.has_zeros else self.base.prob_zero(given)

    def prob_positive(self, given: Given) -> Array:
        if not self.has_zeros:
            return self.base.prob_positive(given)
        return jets.exp(self.logsf(given.standardised(self.low)))

    def breakpoint(self, given: Given, price_at: Callable[[float], Array]) -> Array | None:
        centred = abs(self.logcdf(np.zeros(1))[0] - np.log(0.5)) < 1e-9
        return price_at(self.censor) if self.censor is not None and centred else None

    def sample(self, given: Given, rng: np.random.Generator) -> Array:
        return self.recorded(self.base.sample(given, rng))

    def facts(self, zeros: int, capped: int) -> list[tuple[str, str]]:
        facts = self.base.facts(zeros, capped)
        if self.censor is not None:
            facts = [(f"Censored (< {self.censor:g})", f"{zeros}")]
        return facts + ([(f"Capped (>= {self.cap:g})", f"{capped}")] if self.cap else [])

    def sentences(self, zeros: int, capped: int, rows: int) -> list[str]:
        sentences = self.base.sentences(zeros, capped, rows)
        if self.censor is not None:
            sentences = [
                f"Answers below {self.censor:g} ({zeros:,} of {rows:,}) were treated as "
                f"left-censored at {self.censor:g}."
            ]
        if self.cap is not None:
            sentences.append(
                f"Answers of {self.cap:g} or more ({capped:,}) were treated as right-censored at "
                f"{self.cap:g}."
            )
        return sentences

    @property
    def advice_on_zeros(self) -> str:
        own = "Give the zeros their own process with zeros='~ 1', or change censor or the curve."
        return own if self.has_zeros else self.base.advice_on_zeros
