"""The rows that enter a fit, and the account of those that do not."""

from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.design import two_sides
from smdemand.core.variables import Variables, group_codes
from smdemand.mixed.series import after_first
from smdemand.mixed.specification import Counts, digest_of
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, constant_within
from smdemand.survey.stop_rule import Unanswered

MOST_PRICES = 40
_BINS = 12


def price_levels(price: Array) -> Array:
    """The prices to summarise at: if there are very many, the median of each twelfth of the rows.

    A price that hardly any row has joins a usual one within a tenth of it.
    """
    prices, which, sizes = np.unique(price, return_inverse=True, return_counts=True)
    if len(prices) <= MOST_PRICES:
        usual = prices[sizes >= sizes.max() / 10]
        nearest = usual[np.abs(prices[:, None] - usual).argmin(axis=1)]
        return np.where(np.abs(nearest - prices) <= prices / 10, nearest, prices)[which]
    edges = np.quantile(price, np.linspace(0, 1, _BINS + 1)[1:-1])
    bins = np.where(price == 0, -1, np.searchsorted(edges, price))
    return pd.Series(price).groupby(bins).transform("median").to_numpy()


def unanswered(options: Any, variables: Variables) -> Unanswered:
    """The prices that each series lacks. The stop rule is not looked for in cross-price data."""
    (y, price), frame = options.sides(variables), variables.frame
    columns = options.series_columns(variables)
    series = group_codes(frame, columns) if columns else np.arange(len(y))
    if not columns:
        return Unanswered(series[:0], series[:0], series[:0] > 0, False)
    subject = {name for terms in options.random_terms[:1] for name in terms.groups} or set(
        columns[:1]
    )
    fixed = [
        name
        for name in frame
        if name not in subject and constant_within(group_codes(frame, [name]), series)
    ]
    zero = options.family.is_zero(y) & options.curve.falls
    return Unanswered.of(
        series, price, y, zero, conditions=group_codes(frame, fixed), stated=options.stop_at_zero
    )


def stop_rule_notes(options: Any, variables: Variables) -> list[str]:
    """A sentence for the summary, if the data show a stop rule that the user did not state."""
    if options.stop_at_zero or not (gaps := unanswered(options, variables)).stopped.any():
        return []
    return [
        f"{len(np.unique(gaps.series[gaps.stopped])):,} series end early after a zero, as under a "
        "stop rule. The prices that they were not asked count as zeros in means and forecasts, but "
        "not in the likelihood."
    ]


def select_rows(options: Any, offered: Variables) -> tuple[Variables, Counts]:
    """Drop incomplete rows once, apply the stop rule, and refuse what cannot be fitted."""
    variables = offered.complete()
    y, price = options.sides(variables)
    zero, n_missing = options.family.is_zero(y), len(offered.frame) - len(y)
    late = np.zeros(len(y), dtype=bool)
    if options.stop_at_zero:
        late = _after_first_zero(options.series_columns(variables), variables, price, zero)
        variables = variables.take(~late)
    counts = Counts(
        len(variables.frame),
        n_missing,
        int(late.sum()),
        int((late & ~zero).sum()),
        int((zero & ~late).sum()),
        int(options.family.is_capped(y[~late]).sum()),
        digest_of(y[~late]),
    )
    _check_answers(options, variables, price[~late], y[~late])
    return variables, counts


def _after_first_zero(columns: list[str], variables: Variables, price: Array, zero: Array) -> Array:
    if not columns:
        raise ValueError(
            "stop_at_zero=True needs to know which rows form one run of prices. "
            "Pass series='id', or re='id'."
        )
    series = group_codes(variables.frame, columns)
    order = np.lexsort((price, series))
    repeated = (np.diff(series[order]) == 0) & (np.diff(price[order]) == 0)
    if repeated.any():
        row = order[repeated.argmax()]
        raise ValueError(
            f"stop_at_zero=True needs each price once in a series, but price {price[row]:g} "
            f"repeats where {checks.listing(columns)} is "
            f"{checks.listing(variables.frame[columns].iloc[row])}. "
            "Pass series=[...] with every column that marks one run of prices."
        )
    return after_first(zero, series, price)


def _check_answers(options: Any, variables: Variables, price: Array, y: Array) -> None:
    curve, family, (y_name, price_name) = options.curve, options.family, two_sides(options.formula)
    if not y.any():
        raise ValueError(
            f"Every value of {y_name!r} is zero, so there is no curve to fit. Check the column."
        )
    curve.check_domain(price, price_name, variables.frame.index)
    family.check(y, y_name, curve.name, variables.frame.index)
    needed = len(curve.parts) + len(curve.shapes)
    if (distinct := len(np.unique(price[~np.isnan(family.stand_ins(y))]))) < needed:
        fixable = distinct == needed - 1 and any(shape.absorbed_by for shape in curve.shapes)
        advice = "Fix k, as in k=2, or add prices." if fixable else "Add prices."
        raise ValueError(
            f"There are too few prices: this curve needs answers at {needed} different values of "
            f"{price_name!r}, and has them at {distinct}. {advice}"
        )
    series = group_codes(variables.frame, options.series_columns(variables) if options.re else [])
    if (
        constant_within(y, series)
        and len(y) >= 2 * (series.max() + 1)
        and not constant_within(price, series)
    ):
        raise ValueError(
            f"{y_name!r} never changes with {price_name!r}"
            f"{' within a series' if options.re else ''}, so there is no curve to fit. "
            "Check that the formula names the column of answers."
        )
