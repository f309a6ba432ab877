"""Tasks that stop after a zero, and the prices that they leave unasked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from smdemand.numerics.arrays import Array, combine_codes, first_rows
from smdemand.survey.series import Answers

# A stop rule holds when at least this many series end early, and this share of them hold a zero.
_LEAST_SERIES, _LEAST_SHARE = 3, 0.9
# With more different prices or price lists than these, the series were not given common lists.
_MOST_PRICES, _MOST_LISTS = 2000, 200


@dataclass(frozen=True)
class Unanswered:
    """The prices on each series' list that it has no answer at."""

    series: Array
    row: Array
    """A row at that price: the series' own blank one, or else one from a series with its list."""
    stopped: Array
    """True where a stop rule left the price unasked, so that it counts as a zero."""
    ends_at_first_zero: bool
    """Whether the rule holds, and a series' first zero is its last answer."""

    @classmethod
    def of(
        cls,
        series: Array,
        price: Array,
        y: Array,
        zero: Array,
        *,
        conditions: Array | None = None,
        stated: bool = False,
    ) -> Unanswered:
        """From every row, with NaN for a blank answer.

        `conditions` numbers the groups of rows that may have their own price lists, and `stated`
        takes the stop rule as given.
        """
        answered, n_series = ~np.isnan(y), series.max() + 1
        last, first_zero = np.full(n_series, -np.inf), np.full(n_series, np.inf)
        np.maximum.at(last, series[answered], price[answered])
        np.minimum.at(first_zero, series[zero], price[zero])
        own, row = _absent(series, price, 0 * series if conditions is None else conditions)
        own, row = np.append(series[~answered], own), np.append(np.flatnonzero(~answered), row)
        own, row = own[last[own] > -np.inf], row[last[own] > -np.inf]
        later, has_zero = price[row] > last[own], np.isfinite(first_zero)
        early = np.bincount(own[later], minlength=n_series) > 0
        holds = stated or (early.sum() >= _LEAST_SERIES and has_zero[early].mean() >= _LEAST_SHARE)
        at_first = (
            holds and has_zero.any() and (first_zero == last)[has_zero].mean() >= _LEAST_SHARE
        )
        return cls(own, row, later & has_zero[own] & holds, bool(at_first))


def _absent(series: Array, price: Array, conditions: Array) -> tuple[Array, Array]:
    """Each series, with a row at each price of its list that it has no row for.

    A series' list is the longest that holds all its prices: first within its condition, and then
    among all, since a whole condition may stop early.
    """
    rank, prices = pd.factorize(price, sort=True)
    n_series, none = series.max() + 1, np.zeros(0, dtype=np.intp)
    if len(prices) > _MOST_PRICES:
        return none, none
    keys, first = np.unique(series * len(prices) + rank, return_index=True)
    if len(keys) == n_series * len(prices):
        return none, none
    offered = sparse.csr_array((np.ones(len(keys)), np.divmod(keys, len(prices))))
    condition = np.zeros(n_series, dtype=np.intp)
    condition[series] = conditions if conditions.max() < _MOST_LISTS else 0
    template = _longest(offered, np.arange(n_series), condition)
    template = _longest(offered, np.unique(template), 0 * condition)[template]
    gaps = (offered[template] > offered).tocoo()
    return gaps.row.astype(np.intp), first[
        np.searchsorted(keys, template[gaps.row] * len(prices) + gaps.col)
    ]


def _longest(offered: Any, chosen: Array, condition: Array) -> Array:
    """For each chosen series, the longest one of its condition that holds all its prices."""
    sizes, template = np.diff(offered.indptr), np.arange(len(condition))
    left = chosen[np.argsort(-sizes[chosen], kind="stable")]
    for _ in range(2 * _MOST_LISTS):
        if len(left):
            within = offered[left] @ offered[[left[0]]].toarray()[0] == sizes[left]
            within &= condition[left] == condition[left[0]]
            template[left[within]], left = left[0], left[~within]
    return template


def with_stopped_as_zeros(answers: Answers) -> Answers:
    """The answers, with a zero for each price that a stop rule left unasked."""
    rows = np.flatnonzero(~np.isnan(answers.price))
    y, price = answers.y[rows], answers.price[rows]
    is_full = not np.isnan(y).any() and np.ptp(np.unique(price, return_counts=True)[1]) == 0
    if is_full or not (y == 0).any() or (series := _series_of(answers, rows)) is None:
        return answers
    gaps = Unanswered.of(series, price, y, y == 0, conditions=answers.codes[rows])
    own, row = gaps.series[gaps.stopped], gaps.row[gaps.stopped]
    blank, y = series[row] == own, answers.y.copy()
    y[rows[row[blank]]] = 0.0
    return replace(
        answers,
        y=np.append(y, np.zeros((~blank).sum())),
        price=np.append(answers.price, price[row[~blank]]),
        codes=np.append(answers.codes, answers.codes[rows[first_rows(series)[own[~blank]]]]),
    )


def _series_of(answers: Answers, rows: Array) -> Array | None:
    """Runs in which no price repeats, from the columns that best tell them apart; or None."""
    prices, series = pd.factorize(answers.price[rows])[0], answers.codes[rows]
    left = [place for place, name in enumerate(answers.source) if name not in answers.sides]

    def size(codes: Array) -> int:
        """The number of different pairs of run and price, if the runs have several prices each."""
        pairs = combine_codes(codes, prices).max() + 1
        return int(pairs * (pairs > 1.5 * (codes.max() + 1)))

    while (best := size(series)) < len(rows):
        finest = series
        for place in left:
            column = answers.source.iloc[rows, place].astype(str)
            finer = combine_codes(series, pd.factorize(column, use_na_sentinel=False)[0])
            if (found := size(finer)) > best:
                finest, best = finer, found
            if best == len(rows):
                break
        if finest is series:
            return None
        series = finest
    return pd.factorize(series)[0]
