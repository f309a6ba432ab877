"""Consumption at each price: its summary, and its outliers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.core import variables
from smdemand.core.columns import as_numbers
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows
from smdemand.survey.series import Answers
from smdemand.survey.stop_rule import with_stopped_as_zeros


class Recoded(NamedTuple):
    """A copy of the data with its outliers recoded, and a row for each change."""

    data: pd.DataFrame
    changes: pd.DataFrame


def describe(
    formula: str, data: Any = None, *, by: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Summaries of consumption at each price.

    If the task stopped after a zero, the prices that it left unasked count as zeros.

    Parameters
    ----------
    formula : str
        Consumption and price, as in ``"y ~ price"``.
    data : DataFrame, optional
        Long data, in any order.
    by : str or list of str, optional
        Columns to summarise within. Rows with a missing label form a group of their own.

    Returns
    -------
    DataFrame
        Indexed by `by` and ``price``: ``n`` answers, ``n_missing``, ``mean``, ``sd``, ``se``,
        ``min``, ``q25``, ``median``, ``q75``, ``max``, the share of zeros ``prop_zero``, and mean
        ``expenditure``.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = {"price": [0, 0, 5, 5], "y": [6, 10, 0, 3]}
    >>> smd.describe("y ~ price", data)["mean"].tolist()
    [8.0, 1.5]
    """
    answers = with_stopped_as_zeros(Answers.gather(formula, data, {"by": by}, capture_context(1)))
    priced = ~np.isnan(answers.price)
    y = answers.y[priced]
    cell, labels = _cells(answers, priced)
    grouped = pd.Series(y).groupby(cell)
    n, mean, sd = grouped.count(), grouped.mean(), grouped.std()
    quartiles = grouped.quantile(np.array([0.25, 0.5, 0.75])).to_numpy().reshape(-1, 3)
    columns = {
        "n": n,
        "n_missing": grouped.size() - n,
        "mean": mean,
        "sd": sd,
        "se": sd / np.sqrt(n),
        "min": grouped.min(),
        **dict(zip(["q25", "median", "q75"], quartiles.T, strict=True)),
        "max": grouped.max(),
        "prop_zero": np.bincount(cell, y == 0) / n,
        "expenditure": mean * labels.iloc[:, -1],
    }
    index = pd.MultiIndex.from_frame(labels) if labels.shape[1] > 1 else pd.Index(labels["price"])
    return pd.DataFrame(columns).set_axis(index)


def recode_outliers(
    formula: str | Sequence[str],
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    z: float = 3.29,
    beyond: float = 0.0,
) -> Recoded:
    """Pull outliers in to the nearest value that is not one, in a copy of the data.

    Parameters
    ----------
    formula : str or list of str
        ``"y ~ price"`` judges each answer among those at its price. Column names alone, such as
        ``["intensity", "omax"]``, judge each of those columns as a whole.
    data : DataFrame
        It is not changed.
    by : str or list of str, optional
        Columns to judge within.
    z : float
        A value this many standard deviations from the mean, or more, is an outlier. The mean and
        standard deviation are taken once, outliers included.
    beyond : float
        How far past the nearest other value to put an outlier, such as 1 unit. No value is ever
        moved outwards.

    Returns
    -------
    data : DataFrame
        The copy.
    changes : DataFrame
        A row per changed value, under its label in `data`: any `by` columns and ``price``, then
        ``column``, ``old``, ``new`` and ``z``.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = {"price": [0] * 31, "y": [4, 5, 6] * 10 + [100]}
    >>> smd.recode_outliers("y ~ price", data, beyond=1).changes[["old", "new"]]
          old  new
    30  100.0  7.0
    """
    checks.number("z", z, above=1)
    if checks.number("beyond", beyond) < 0:
        raise ValueError(f"beyond must be 0 or more, not {beyond}.")
    result = variables.as_frame("data", data).copy()
    groups = checks.names("by", by)
    if isinstance(formula, str) and "~" in formula:
        answers = Answers.gather(formula, result, {"by": groups}, capture_context(1))
        if answers.sides[0] not in result.columns:
            raise ValueError(f"formula={formula!r} must have a column on its left, to recode.")
        columns = {answers.sides[0]: answers.y}
        cell, labels = _cells(answers, np.ones(len(result), dtype=bool))
    else:
        names = checks.names("formula", formula)
        if not names:
            raise ValueError("formula must be like 'y ~ price', or name one or more columns.")
        frame = variables.gather(result, {}, {"formula": names, "by": groups}).frame
        columns = {name: as_numbers(repr(name), frame[name]) for name in names}
        cell = variables.group_codes(frame, groups)
        labels = frame[groups].iloc[first_rows(cell)]

    records = []
    for name, old in columns.items():
        if np.isinf(old).any():
            row = checks.listing(result.index[np.isinf(old)][:1])
            raise ValueError(f"{name!r} is infinite at row {row}. Correct it, or make it NaN.")
        new, scores = _winsorized(old, cell, z, beyond)
        rows = np.flatnonzero((new != old) & ~np.isnan(old))
        if len(rows):
            whole = pd.api.types.is_integer_dtype(result[name]) and not (new[rows] % 1).any()
            result[name] = pd.Series(new).astype(result[name].dtype if whole else float).array
        record = {"column": name, "old": old[rows], "new": new[rows], "z": scores[rows]}
        where = labels.iloc[cell[rows]].set_axis(result.index[rows])
        records.append(pd.concat([where, pd.DataFrame(record, index=where.index)], axis=1))
    return Recoded(result, pd.concat(records))


def _cells(answers: Answers, rows: Array) -> tuple[Array, pd.DataFrame]:
    """Number these rows' combinations of group and price, and label each."""
    keys = pd.DataFrame({"group": answers.codes[rows], "price": answers.price[rows]})
    cell = variables.group_codes(keys, keys.columns)
    first = keys.iloc[first_rows(cell)].reset_index(drop=True)
    if answers.index.names == [None]:
        return cell, first[["price"]]
    groups = answers.index[first["group"].to_numpy()].to_frame(index=False)
    return cell, pd.concat([groups, first["price"]], axis=1)


def _winsorized(values: Array, cell: Array, z: float, beyond: float) -> tuple[Array, Array]:
    column = pd.Series(values)
    grouped = column.groupby(cell)
    sd = grouped.transform("std")
    scores = (column - grouped.transform("mean")) / sd.where(sd > 0)
    inside = column.mask(scores.abs() >= z).groupby(cell)
    new = column.clip(inside.transform("min") - beyond, inside.transform("max") + beyond)
    return new.to_numpy(), scores.to_numpy()
