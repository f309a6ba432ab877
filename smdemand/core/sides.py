"""The formula "y ~ price": its two sides, their values, and the usual slips in writing it."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec

from smdemand.core.columns import as_numbers, clean_column, column_of
from smdemand.core.evaluation import evaluate
from smdemand.core.formulas import Expression, factors_in, sides_of
from smdemand.core.variables import Variables, group_codes
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

_PRICE_NAMES = ("price", "prices", "cost", "unit_price", "unitprice", "fr")
# Answers are never spread this evenly over so many values: the variance of the counts of the
# values, over their mean, would be about 1 even if every value were equally likely.
_EVEN, _LEAST_VALUES, _LEAST_REPEATS, _NEARLY_ALL = 0.1, 4, 5, 0.9


def side_factors(formula: Any, advice: str = "by={names!r}") -> tuple[Expression, Expression]:
    """The consumption and the price in a formula such as "y ~ price".

    `advice` shows where covariates go instead, given their `terms` or their `names`.
    """
    sides = [[term for term in side if term] for side in sides_of("formula", formula)]
    if [[len(term) for term in side] for side in sides] == [[1], [1]]:
        return sides[0][0][0], sides[1][0][0]
    way = "as in 'y ~ price'. Put arithmetic inside I(...)."
    right = {each.text: each for term in sides[-1] for each in term}
    if len(sides) == 2 and [len(term) for term in sides[0]] == [1] and len(right) > 1:
        price, *others = sorted(right.values(), key=lambda each: not _names_price(each))
        terms = " + ".join(each.source for each in others)
        names = [each.column or each.text for each in others]
        way = (
            f"as in {f'{sides[0][0][0].source} ~ {price.source}'!r}. Give covariates as "
            f"{advice.format(terms=f'~ {terms}', names=names)}, and put arithmetic inside I(...)."
        )
    raise ValueError(f"formula={formula!r} must have one term on each side, {way}")


def two_sides(formula: Any) -> tuple[str, str]:
    """The consumption and the price, each as a column's name or as code."""
    y, price = (
        each.text if each.column is None or each.is_declared else each.column
        for each in side_factors(formula)
    )
    return y, price


def side_names(formula: Any) -> tuple[list[str], list[str]]:
    """The names on each side that may be columns."""
    y, price = ([*each.quoted, *each.values] for each in side_factors(formula))
    return y, price


def amounts(expression: str, frame: pd.DataFrame, context: Mapping[str, Any]) -> Array:
    """One side of "y ~ price": finite numbers, none negative. A missing value stays NaN."""
    if expression in frame.columns:
        rows = None
        values = as_numbers(repr(expression), column_of(frame, expression))
        blank = np.isnan(values)
    else:
        rows = _columns_of(expression, frame, context)
        matrix, _ = evaluate(
            "formula", expression, ModelSpec(f"0 + {{{expression}}}"), rows, context
        )
        if matrix.shape != (len(frame), 1):
            raise ValueError(f"{expression!r} in formula must give one number for each row.")
        values, blank = matrix[:, 0], rows.isna().any(axis=1).to_numpy()
    bad = ~blank & ~(np.isfinite(values) & (values >= 0))
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(
            f"{expression!r} is {values[row]:g} at row {checks.listing(frame.index[[row]])}, but "
            f"must be finite and not negative. {_way_out(expression, rows, row)}"
        )
    return values


def _columns_of(expression: str, frame: pd.DataFrame, context: Mapping[str, Any]) -> pd.DataFrame:
    """The columns that code reads, as plain values: the same whatever their types."""
    try:
        (factor,) = factors_in("formula", f"0 + {{{expression}}}")
    except ValueError:
        factor = None
    if factor is None or factor.column == expression:
        raise ValueError(f"The data need a column {expression!r}.")
    columns = {}
    for name in (*factor.quoted, *factor.values):
        if name in frame.columns and name not in context:
            column = clean_column(name, frame[name])
            if getattr(column.dtype, "ordered", False) and set("<>") & set(expression):
                raise ValueError(
                    f"{expression!r} compares the ordered factor {name!r}. Compute that as a "
                    "column of the data."
                )
            columns[name] = column.to_numpy()
    return pd.DataFrame(columns, index=frame.index)


def _way_out(expression: str, rows: pd.DataFrame | None, row: int) -> str:
    given = {} if rows is None else rows.select_dtypes("number").iloc[row].to_dict()
    if not given or not all(0 <= value < np.inf for value in given.values()):
        return "If that is a missing-value code, make it NaN."
    where = " and ".join(f"{name} is {value:g}" for name, value in given.items())
    if "log" not in expression:
        return f"There {where}. Change the expression so that it covers that row."
    return (
        f"There {where}. Write the formula without logs, as in 'y ~ price': the equations take "
        "their own. To model log consumption and keep its zeros, pass censor=0.5 or zeros='~ 1'."
    )


def check_not_swapped(formula: str, variables: Variables, groups: Iterable[str]) -> None:
    """Refuse "price ~ y": everyone gives the same list of answers, and has prices of their own.

    `groups` are the columns that mark one run of prices, as far as they are known.
    """
    left, right = side_factors(formula)
    if _names_price(right):
        return
    reason = f"{left.text!r} stands where the answers go"
    if (left.column or "").lower() not in _PRICE_NAMES:
        frame = variables.frame
        series = partial(group_codes, frame, groups)
        y, price = ([frame[n] for n in names if n in frame] for names in side_names(formula))
        if not (y and price and all(_is_shared_list(column, series) for column in y)):
            return
        if any(_is_shared_list(column, series) for column in price):
            return
        reason = f"everyone has the same list of {left.text!r}, but their own {right.text!r}"
    raise ValueError(
        f"formula={formula!r} seems to have its sides swapped: {reason}. Consumption goes on the "
        f"left and price on the right: {f'{right.source} ~ {left.source}'!r}. If the formula is "
        "right, call the price column 'price'."
    )


def _names_price(factor: Expression) -> bool:
    return any(name.lower() in _PRICE_NAMES for name in (*factor.quoted, *factor.values))


def _is_shared_list(column: pd.Series, series_codes: Callable[[], Array]) -> bool:
    """Whether the values look set by a design: met equally often, or once each in every series."""
    codes, distinct = pd.factorize(column)
    given = codes >= 0
    counts = np.bincount(codes[given])
    if len(distinct) < _LEAST_VALUES or counts.mean() < _LEAST_REPEATS:
        return False
    usual = counts[2 * counts >= counts.max()]  # a few subjects may have had other prices
    is_even = usual.var() <= _EVEN * usual.mean() and usual.sum() >= _NEARLY_ALL * counts.sum()
    if is_even and len(usual) >= _LEAST_VALUES:
        return True
    # A task that stops early leaves each series only a part of the list.
    series = series_codes()[given]
    if np.bincount(series).max() != len(distinct):
        return False
    return bool(len(pd.unique(series * len(distinct) + codes[given])) == given.sum())
