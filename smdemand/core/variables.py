"""The columns that a set of formulas needs: found, copied and cleaned once."""

import builtins
import copy
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from smdemand.core.columns import clean_column, without_blanks
from smdemand.core.formulas import factors_in
from smdemand.core.formulas import names_in as names_in
from smdemand.core.formulas import parse as parse
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, combine_codes

MOST_ROWS = 50_000_000


@dataclass(frozen=True)
class Variables:
    """A private copy of the data, with the values that formulas take from the caller's scope."""

    frame: pd.DataFrame
    """The columns in use, under the caller's row labels."""
    context: dict[str, Any]
    """Functions and constants that the formulas name."""
    source: pd.DataFrame
    """The same rows with every column, to cluster or group by. Only a fit's clusters are saved."""
    learnt: Mapping[tuple[str, str], tuple[Any, Array]] = field(default_factory=dict)
    """Designs to use as they are, with their matrices on these rows, by argument and formula."""

    @classmethod
    def restored(
        cls, frame: pd.DataFrame, context: dict[str, Any], others: pd.DataFrame | None
    ) -> Variables:
        """From saved columns: those in use, and any others on the same rows."""
        more = {} if others is None else {name: column.array for name, column in others.items()}
        return cls(frame, context, frame.assign(**more))

    @property
    def table(self) -> pd.DataFrame:
        """Every column, with those that came from the caller's scope."""
        return self.source.assign(**{name: self.declared(name).array for name in self.frame})

    def declared(self, name: str) -> pd.Series:
        """A column in use, with the categories that none of these rows has."""
        column = self.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype) and name in self.source.columns:
            dtype = self.source[name].dtype
            if isinstance(dtype, pd.CategoricalDtype):
                return column.cat.set_categories(dtype.categories)
        return column

    def take(self, rows: Array) -> Variables:
        """These rows only, given as positions or a mask."""
        frame = self.frame.iloc[rows]
        unused = {
            name: frame[name].cat.remove_unused_categories()
            for name, dtype in frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype)
        }
        learnt = {key: (design, matrix[rows]) for key, (design, matrix) in self.learnt.items()}
        return Variables(frame.assign(**unused), self.context, self.source.iloc[rows], learnt)

    def complete(self) -> Variables:
        """The rows with no missing value in any column in use."""
        missing = self.frame.isna().to_numpy()
        if missing.any(axis=1).all():
            worst = self.frame.columns[missing.sum(axis=0).argmax()]
            raise ValueError(
                f"Every row of the data has a missing value, most often in {worst!r}. "
                "Fill that column or leave it out of the model."
            )
        return self.take(~missing.any(axis=1))


def gather(
    data: Any,
    formulas: Mapping[str, str],
    columns: Mapping[str, Sequence[str]] | None = None,
    scope: Mapping[str, Any] | None = None,
) -> Variables:
    """Find what `formulas` and `columns`, both keyed by argument name, use. No row is dropped.

    A name is looked for in `data`, then in `scope`, the caller's variables, and then among
    formulaic's transforms. Empty text in one of `columns` is a missing value.
    """
    source = None if data is None else as_frame("data", data)
    scope = scope or {}
    factors = [(arg, each) for arg, text in formulas.items() for each in factors_in(arg, text)]
    context = {
        name: scope[name]
        for argument, factor in factors
        for name in factor.functions
        if _is_callers_function(argument, name, scope)
    }
    wanted = [
        (argument, name, name not in factor.quoted)
        for argument, factor in factors
        for name in (*factor.quoted, *factor.values)
    ]
    labels = {name for some in (columns or {}).values() for name in some}
    labels -= {name for _, name, _ in wanted}
    wanted += [(arg, name, False) for arg, some in (columns or {}).items() for name in some]
    found: dict[str, Any] = {}
    for argument, name, in_code in wanted:
        outside = scope.get(name)
        if source is not None and name in source.columns:
            found[name] = source[name]
        elif _is_column(outside, in_code, source, found):
            found[name] = outside
        elif in_code and isinstance(outside, pd.DataFrame):
            raise ValueError(
                f"{argument} reads from the data frame {name!r}. "
                f"Pass it as data={name} and name its columns alone."
            )
        elif in_code and name in scope:
            if not _is_transform(name, outside):
                # A later edit to the caller's knots or lookup table must not move the model.
                context[name] = copy.copy(outside) if isinstance(outside, Collection) else outside
        elif not (in_code and (name in TRANSFORMS or hasattr(builtins, name))):
            raise ValueError(
                f"{argument} uses {name!r}, which is not a column. "
                f"{_where_else(argument, name, source)}"
            )
    frame = _assemble(found, source, labels)
    return Variables(frame, context, frame if source is None else source.copy())


def _is_callers_function(argument: str, name: str, scope: Mapping[str, Any]) -> bool:
    """Whether a call is to the caller's function. A number called `scale` hides no transform."""
    if callable(scope.get(name)):
        return not _is_transform(name, scope[name])
    if name not in TRANSFORMS and not hasattr(builtins, name):
        known = [*TRANSFORMS, *(key for key, value in scope.items() if callable(value))]
        raise ValueError(
            f"{argument} calls {name!r}, which is not a function. Define or import it first. "
            f"{checks.suggestion(name, known)}"
        )
    return False


def _is_transform(name: str, value: Any) -> bool:
    """Whether a variable is formulaic's own, or its namesake from `math` or patsy."""
    home = str(getattr(value, "__module__", "")).partition(".")[0]
    return name in TRANSFORMS and (value is TRANSFORMS[name] or home in ("math", "patsy"))


def _where_else(argument: str, name: str, source: pd.DataFrame | None) -> str:
    if source is None:
        return "Pass data=."
    advice = checks.suggestion(name, source.columns)
    numbered = sum(any(map(str.isdigit, str(column))) for column in source.columns)
    if argument == "formula" and numbered >= 3:
        advice += (
            " If the data are wide, with a column for each price, reshape them first with "
            "smdemand.to_long(data); for choices, use smdemand.choices_to_long."
        )
    return advice


def as_frame(argument: str, data: Any) -> pd.DataFrame:
    """A table as pandas. A mapping of columns, and a polars or Arrow table, are converted."""
    if isinstance(data, Mapping):
        try:
            data = pd.DataFrame(dict(data))
        except ValueError:
            lengths = {name: length_hint(column, 1) for name, column in data.items()}
            raise ValueError(
                f"{argument} must map each name to a flat column, all of one length. Its "
                f"lengths are {lengths!r:.200}."
            ) from None
    elif hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame):
        advice = ""
        if isinstance(data, str | os.PathLike):
            advice = " Read a file with smdemand.read_purchase_task or pandas."
        raise TypeError(f"{argument} must be a DataFrame, not a {type(data).__name__}.{advice}")
    if not 0 < len(data) <= MOST_ROWS:
        raise ValueError(f"{argument} has {len(data):,} rows; it needs from 1 to {MOST_ROWS:,}.")
    return data


def group_codes(frame: pd.DataFrame, columns: Iterable[str]) -> Array:
    """Number the combinations of these columns from 0, in sorted order."""
    codes = np.zeros(len(frame), dtype=np.intp)
    for name in columns:
        inner = pd.factorize(frame[name], sort=True, use_na_sentinel=False)[0]
        codes = combine_codes(codes, inner) if codes.any() else inner
    return codes


def group_index(frame: pd.DataFrame, columns: Sequence[str], rows: Array) -> pd.Index:
    """The labels that these rows have in these columns, as an index."""
    labels = frame[list(columns)].iloc[rows]
    return pd.MultiIndex.from_frame(labels) if len(columns) > 1 else pd.Index(labels.iloc[:, 0])


def _is_column(
    value: Any, in_code: bool, source: pd.DataFrame | None, found: Mapping[str, Any]
) -> bool:
    """Whether a variable from the caller's scope is data, rather than a constant such as knots."""
    vector = pd.Series | pd.Categorical | pd.Index | np.ndarray | list | tuple | range
    if not isinstance(value, vector) or getattr(value, "ndim", 1) != 1:
        return False
    known = source if source is not None else next(iter(found.values()), value)
    return not in_code or len(value) == len(known)


def _assemble(
    found: Mapping[str, Any], source: pd.DataFrame | None, labels: set[str]
) -> pd.DataFrame:
    first: Any = source if source is not None else next(iter(found.values()), [])
    index = (
        first.index if isinstance(first, pd.DataFrame | pd.Series) else pd.RangeIndex(len(first))
    )
    columns = {}
    for name, values in found.items():
        if len(values) != len(index):
            raise ValueError(
                f"{name!r} has {len(values):,} values where the data have {len(index):,} rows. "
                "Put all the variables in one DataFrame."
            )
        if not isinstance(values, pd.Series | pd.DataFrame):
            values = pd.Series(values, index=index)
        elif not values.index.equals(index):
            raise ValueError(
                f"{name!r} has other row labels than the data. "
                "Put all the variables in one DataFrame."
            )
        column = clean_column(name, values).reset_index(drop=True)
        columns[name] = without_blanks(column) if name in labels else column
    return pd.DataFrame(columns, index=pd.RangeIndex(len(index)), copy=True).set_axis(index)
