"""Rounding: an answer stands for every amount that rounds to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.families.censored import Censored
from smdemand.families.family import Chances, Given, Term
from smdemand.numerics import checks, jets
from smdemand.numerics.arrays import Array

# The mean is summed over this many of the smallest answers, and beyond them is an integral.
_SUMMED = 8


@dataclass(frozen=True)
class Rounded(Censored):
    """Answers are multiples of `unit`. Without `censor`, the smallest takes all below it."""

    unit: float = 1.0

    @property
    def zero_name(self) -> str:  # type: ignore[override]
        return self.base.zero_name

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"rounding": self.unit}

    @property
    def resolution(self) -> tuple[float, float | None]:
        return self.unit, self.cap

    @property
    def high(self) -> float:
        return np.inf if self.cap is None else float(self.scale.of(self.cap - self.unit / 2))

    def is_exact(self, y: Array) -> Array:
        return ~(self.is_zero(y) | self.is_capped(y))

    def whole(self, y: Array) -> Array:
        return np.where(y > 0, np.maximum(np.round(y), 1.0), 0.0)

    def check(self, y: Array, name: str, equation: str, rows: Any) -> None:
        odd = np.abs(y / self.unit - np.round(y / self.unit)) > 1e-6
        if odd.any():
            raise ValueError(
                f"rounding={self.unit:g} needs multiples of {self.unit:g}, but {name!r} has "
                f"{odd.sum():,} other answers: {checks.listing(y[odd], 3)} at rows "
                f"{checks.listing(rows[odd], 3)}. Round them, or use a smaller rounding."
            )
        super().check(y, name, equation, rows)

    def _limits(self, y: Array) -> tuple[Array, Array]:
        """The range of each answer on the error scale."""
        least = self.unit * (self.censor is None)
        low = self.scale.of(np.maximum(np.minimum(y, self.cap or np.inf) - self.unit / 2, 0.0))
        high = self.scale.of(y + self.unit / 2)
        return np.where(y < least + self.unit / 2, -np.inf, low), np.where(
            self.is_capped(y), np.inf, high
        )

    def terms(self, y: Array, price: Array, rows: Array, origin: Any = 0.0) -> list[Term]:
        low, high = self._limits(y)

        def between(given: Given, low: Array, high: Array) -> Any:
            function = jets.log_ndtr_between if self.is_normal else self.log_between
            return function(given.standardised(low), given.standardised(high))

        return [
            Term(rows & np.isfinite(low) & np.isfinite(high), (low, high), between),
            Term(
                rows & np.isinf(low),
                (high,),
                lambda given, high: self.logcdf(given.standardised(high)),
            ),
            Term(rows & np.isinf(high), (), self._log_prob_capped),
        ]

    def chances(self, y: Array, given: Given) -> Chances:
        low, high = map(given.standardised, self._limits(y))
        return Chances(self.logcdf(low), self.log_between(low, high), self.logsf(high))

    def chances_if_exact(self, y: Array, given: Given) -> Chances:
        low, high, first, last = map(given.standardised, (*self._limits(y), self.low, self.high))
        ranges = ((first, low), (low, high), (high, last))
        with np.errstate(all="ignore"):
            found = [np.where(a < b, self.log_between(a, b), -np.inf) for a, b in ranges]
        return Chances(*(each - self.log_between(first, last) for each in found))

    def mean(self, given: Given) -> Array:
        return given.interpolated(self._sum_of_chances, float(self.scale.of(self.unit / 2)))

    def _sum_of_chances(self, given: Given) -> Array:
        # The mean is the unit times the sum of the chances of reaching each multiple.
        def reaches(multiple: float) -> Array:
            limit = self._limits(np.array([multiple * self.unit]))[0][0]
            return jets.exp(self.logsf(given.standardised(limit)))

        def beyond(multiple: int) -> Array:
            """The sum over the higher multiples, by the Euler-Maclaurin formula."""
            bound = self.scale.of(multiple * self.unit)
            excess = self.mean_above(given, bound) / self.unit
            excess -= multiple * jets.exp(self.logsf(given.standardised(bound)))
            return excess - (reaches(multiple) - reaches(min(multiple + 1, most))) / 24

        most = round(self.cap / self.unit) if self.cap else np.inf
        total: Any = sum(map(reaches, range(1, int(min(most, _SUMMED)) + 1)))
        if most > _SUMMED:
            total = total + beyond(_SUMMED)
            total = total - (beyond(int(most) - 1) - reaches(most) if self.cap else 0.0)
        return self.unit * total

    def sample(self, given: Given, rng: np.random.Generator) -> Array:
        multiples = np.round(self.base.sample(given, rng) / self.unit)
        return self.recorded(self.unit * np.maximum(multiples, self.censor is None))

    def facts(self, zeros: int, capped: int) -> list[tuple[str, str]]:
        rounded = ("Rounded to", f"{self.unit:g}")
        return [*self.base.facts(zeros, capped), *super().facts(zeros, capped)[1:], rounded]

    def sentences(self, zeros: int, capped: int, rows: int) -> list[str]:
        zero = f"Zeros ({zeros:,} of {rows:,}) were treated as amounts below {self.unit / 2:g}."
        rounded = (
            f"Answers were treated as rounded to multiples of {self.unit:g}, so that each had the "
            "probability of the amounts that round to it."
        )
        return [zero, rounded, *super().sentences(zeros, capped, rows)[1:]]

    def notes(self) -> list[str]:
        return []
