"""Long data as prices and answers, and as series sorted by price."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core import variables
from smdemand.core.columns import by_identity
from smdemand.core.sides import amounts, check_not_swapped, two_sides
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows, run_starts

# Decimal prices and answers that are equal on paper may differ by this share in binary.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Answers:
    """The two sides of "y ~ price" and the grouping, for every row of the data."""

    y: Array
    price: Array
    codes: Array
    """The number of each row's group."""
    index: pd.Index
    """The label of each group."""
    sides: tuple[str, str]
    source: pd.DataFrame

    @classmethod
    def gather(
        cls,
        formula: str,
        data: Any,
        groups: Mapping[str, str | Sequence[str] | None],
        scope: Mapping[str, Any] | None,
    ) -> Answers:
        """`groups` gives the grouping columns by argument name. An answer must have a price."""
        columns = {argument: checks.names(argument, some) for argument, some in groups.items()}
        by = list(dict.fromkeys(name for some in columns.values() for name in some))
        sides = two_sides(formula)
        found = variables.gather(data, {"formula": formula}, columns, scope)
        frame = found.frame
        y, price = (amounts(side, frame, found.context) for side in sides)
        unpriced = np.isnan(price) & ~np.isnan(y)
        if unpriced.any():
            raise ValueError(
                f"{sides[1]!r} is missing at row {checks.listing(frame.index[unpriced][:1])}, "
                "which has an answer. Give the price, or leave the row out."
            )
        if np.isnan(y).all():
            raise ValueError(f"{sides[0]!r} is missing in every row.")
        check_not_swapped(formula, found, by)
        codes = _codes_by_run(frame, by)
        index = variables.group_index(frame, by, first_rows(codes)) if by else pd.RangeIndex(1)
        return cls(y, price, codes, index, sides, found.source)


@dataclass(frozen=True)
class Series:
    """The answers given, in one run per series, each in order of price."""

    y: Array
    price: Array
    codes: Array
    counts: Array
    """The number of answers in each series, which may be 0."""
    index: pd.Index

    @classmethod
    def of(cls, answers: Answers, argument: str = "by", duplicates: str | None = None) -> Series:
        """Sort the answers. A price that a series has twice is refused, or as `duplicates` says."""
        if duplicates is not None:
            checks.one_of("duplicates", duplicates, ["error", "mean", "first", "last"])
        rows = np.flatnonzero(~np.isnan(answers.y))
        rank, prices = pd.factorize(answers.price[rows], sort=True)
        key = answers.codes[rows] * len(prices) + rank
        y = answers.y[rows]
        if not (key[1:] > key[:-1]).all():
            order = np.argsort(key)
            rows, key, y = rows[order], key[order], y[order]
            repeats = np.flatnonzero(key[1:] == key[:-1])
            if len(repeats) and duplicates in (None, "error"):
                raise _repeated_price(answers, rows[key == key[repeats[0]]], argument, duplicates)
            if len(repeats):
                starts = np.flatnonzero(np.diff(key, prepend=-1))
                means = np.add.reduceat(y, starts) / np.diff(starts, append=len(y))
                rows = (np.maximum if duplicates == "last" else np.minimum).reduceat(rows, starts)
                y = means if duplicates == "mean" else answers.y[rows]
        codes = answers.codes[rows]
        counts = np.bincount(codes, minlength=len(answers.index))
        return cls(y, answers.price[rows], codes, counts, answers.index)

    def at(self, values: Array, place: int | Array) -> Array:
        """The value at a place in each series, from 0. NaN where the series has no such place."""
        exists = (place >= 0) & (place < self.counts)
        rows = np.where(exists, run_starts(self.counts) + place, 0)
        return np.where(exists, values[rows], np.nan)

    def ends(self, values: Array) -> tuple[Array, Array]:
        """The values at each series' lowest and highest price."""
        return self.at(values, 0), self.at(values, self.counts - 1)

    def count(self, rows: Array) -> Array:
        """How many of these rows, given as positions or a mask, each series has."""
        return np.bincount(self.codes[rows], minlength=len(self.counts))

    def marked_places(self, mask: Array) -> tuple[Array, Array]:
        """The first and last marked place in each series, or -1 where none is marked."""
        marked = self.count(mask)
        rows = np.append(np.flatnonzero(mask), 0)
        first, starts = run_starts(marked), run_starts(self.counts)
        return (
            np.where(marked > 0, rows[first] - starts, -1),
            np.where(marked > 0, rows[first + marked - 1] - starts, -1),
        )

    def steps(self) -> Array:
        """Each answer less the one before it; 0 at the start of a series."""
        same = self.codes[1:] == self.codes[:-1]
        return np.append(0.0, np.where(same, np.diff(self.y), 0.0))


def telling_apart(rows: pd.DataFrame, used: Sequence[Any]) -> str:
    """A sentence naming the unused columns that differ among rows that clash, if any do."""
    names = [
        name
        for name, column in rows.items()
        if name not in used and column.astype(str).nunique(dropna=False) > 1
    ]
    return f" Those rows differ in {checks.listing(names, 5)}." if names else ""


def _codes_by_run(frame: pd.DataFrame, by: list[str]) -> Array:
    """`group_codes`, hashing each run of equal labels once: text ids are slow to hash."""
    starts = np.zeros(len(frame), dtype=bool)
    for name in by:
        column = frame[name]
        labels = np.asarray(column.cat.codes if column.dtype == "category" else column)
        starts[1:] |= labels[1:] != labels[:-1]
    starts[0] = True
    if starts.mean() <= 0.5:
        return variables.group_codes(frame[by].iloc[starts], by)[np.cumsum(starts) - 1]
    ranks = {name: _ranks(frame[name]) for name in by if frame[name].dtype == object}
    return variables.group_codes(frame[by].assign(**ranks), by)


def _ranks(labels: pd.Series) -> Array:
    """Numbers that group and sort as these objects do."""
    places, objects = by_identity(labels.to_numpy())
    return pd.factorize(objects, sort=True, use_na_sentinel=False)[0][places]


def _repeated_price(
    answers: Answers, rows: Array, argument: str, duplicates: str | None
) -> ValueError:
    rows = np.sort(rows)
    whose = "The data have"
    if answers.index.names != [None]:
        whose = f"The series {checks.listing(answers.index[answers.codes[rows[:1]]])} has"
    return ValueError(
        f"{whose} {len(rows):,} answers at the price {answers.price[rows[0]]:g}, in rows "
        f"{checks.listing(answers.source.index[rows], 3)}. {argument}= must name every column "
        "that marks one run of prices, such as the person and the condition."
        + telling_apart(answers.source.iloc[rows], answers.sides)
        + " If they are repeated sessions, pass duplicates='mean'." * (duplicates is not None)
    )
