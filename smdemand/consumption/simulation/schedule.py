"""The rows of a simulated study: who is asked, under which conditions, at which prices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.fitting.options import ConsumptionOptions
from smdemand.core.formulas import quote
from smdemand.core.sides import amounts, side_factors, side_names, two_sides
from smdemand.core.variables import MOST_ROWS, group_codes
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows, rows_of

type Factors = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Schedule:
    """What the user said of the design. See `simulate` for each field."""

    n: int | None = None
    prices: Any = None
    between: Factors | None = None
    within: Factors | None = None
    person: str = "id"
    """The column that tells people apart, unless the model names one."""

    @property
    def cells(self) -> int:
        """The number of people in one complete round of the between-subject conditions."""
        return math.prod(map(len, _factors("between", self.between).values()))

    def subject(self, options: ConsumptionOptions) -> str:
        """The column that tells people apart."""
        named = [name for terms in options.random_terms for name in terms.groups]
        named += checks.names("series", options.series)
        factors = _factors("between", self.between) | _factors("within", self.within)
        return next((name for name in named if name not in factors), self.person)

    def rows(
        self, options: ConsumptionOptions, base: pd.DataFrame | None, used: list[str]
    ) -> pd.DataFrame:
        """A row for each answer. `base` is a table to start from, whose `used` columns matter."""
        between, within = _factors("between", self.between), _factors("within", self.within)
        subject, price = self.subject(options), two_sides(options.formula)[1]
        if clash := [name for name in between if name in within]:
            raise ValueError(f"{clash[0]!r} is in both between and within. Keep it in one.")
        if subject in between or subject in within:
            raise ValueError(f"{subject!r} numbers the people. Give their number as n= instead.")
        if self.prices is not None:
            if side_names(options.formula)[1] != [price]:
                raise ValueError(
                    f"prices= needs a plain price column, and the formula has {price!r}. "
                    "Give its variables in within= or in data= instead."
                )
            within[price] = pd.Series(_prices(self.prices))
        if base is None:
            if self.n is None:
                raise ValueError("Say how many people to simulate, as in n=100, or pass data=.")
            base = pd.DataFrame({subject: [1]})
        elif self.n is None and not between and not within:
            return base
        used = [name for name in dict.fromkeys([subject, *used]) if name in base.columns]
        if subject not in base.columns and price in base.columns and price not in within:
            within[price] = pd.Series(np.unique(amounts(price, base, {})))
        if replaced := [name for name in within if name in base.columns]:
            used = [name for name in used if name not in replaced]
            base = base.drop(columns=replaced).drop_duplicates(used) if used else base[[]][:1]
        if subject not in base.columns:
            base = base.assign(**{subject: np.arange(1, len(base) + 1)})
        repeats = math.prod(map(len, within.values()))
        frame = base if self.n is None else resized(base, subject, used, self.n, repeats)
        _check_size(len(frame) * repeats)
        frame = dealt(frame, subject, self.between)
        for name, levels in within.items():
            frame = frame.merge(levels.rename(name), how="cross")
        return frame.reset_index(drop=True)


def plain_formula(options: ConsumptionOptions) -> str:
    """The formula with its left side as one column, which simulated answers can fill."""
    y, price = side_factors(options.formula)
    if y.tree is None:
        return options.formula
    return f"{quote(two_sides(options.formula)[0])} ~ {price.source}"


def dealt(frame: pd.DataFrame, subject: str, between: Factors | None) -> pd.DataFrame:
    """The rows, with their people dealt in turn to the conditions of these factors."""
    people, cells = group_codes(frame, [subject]), Schedule(between=between).cells
    if people.max() + 1 < cells:
        raise ValueError(f"between has {cells} conditions for {people.max() + 1} people. Raise n.")
    for name, levels in _factors("between", between).items():
        people, level = np.divmod(people, len(levels))
        frame = frame.assign(**{name: levels.array[level]})
    return frame


def resized(
    base: pd.DataFrame, subject: str, used: list[str], n: int, repeats: int
) -> pd.DataFrame:
    """`n` people, taken at even steps through those of `base` so that its make-up is kept."""
    n = checks.count("n", n)
    people = group_codes(base, [subject])
    sizes = np.bincount(people)
    _check_size(int(n * sizes.mean()) * repeats)
    traits = [group_codes(base, [name])[first_rows(people)] for name in used if name != subject]
    ranked = np.lexsort([np.arange(len(sizes)), *sorted(traits, key=np.max, reverse=True)])
    chosen = ranked[(2 * np.arange(n) + 1) * len(sizes) // (2 * n)]
    rows, person = rows_of(people, chosen)
    return base.iloc[rows].assign(**{subject: person + 1})


def _check_size(rows: int) -> None:
    if rows > MOST_ROWS:
        raise ValueError(f"The design has {rows:,} rows; the limit is {MOST_ROWS:,}. Lower n.")


def _factors(argument: str, factors: Factors | None) -> dict[str, pd.Series]:
    """Each factor's levels. Text becomes categories in the order given, the first the reference."""
    if not isinstance(factors, Mapping | None):
        raise TypeError(
            f"{argument} must map names to levels, as in {{'group': ['control', 'treated']}}, "
            f"not {factors!r:.60}."
        )
    found = {}
    for name, levels in (factors or {}).items():
        if not isinstance(name, str) or np.ndim(levels) != 1 or not len(levels):
            raise TypeError(f"{argument}[{name!r}] must be a list of levels, not {levels!r:.60}.")
        column = pd.Series(list(levels))
        if column.hasnans or (argument == "within" and not column.is_unique):
            raise ValueError(
                f"{argument}[{name!r}] has a missing or repeated level: {checks.listing(levels)}. "
                "Give each level once."
            )
        numeric = pd.api.types.is_numeric_dtype(column)
        found[name] = column if numeric else column.astype(pd.CategoricalDtype(column.unique()))
    return found


def _prices(prices: Any) -> Array:
    if np.ndim(prices) != 1 or not len(prices):
        raise TypeError(f"prices must be a list of numbers, not {prices!r:.60}.")
    values = amounts("prices", pd.DataFrame({"prices": list(prices)}), {})
    if np.isnan(values).any():
        raise ValueError(f"prices has a missing value: {checks.listing(prices)}. Leave it out.")
    return values
