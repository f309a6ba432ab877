"""Formulas to numbers: design matrices that can be rebuilt on new data, and single columns."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec

from smdemand.core.columns import COLUMN_SCHEMA, ColumnType, column_of
from smdemand.core.columns import as_numbers as as_numbers
from smdemand.core.evaluation import CATEGORICAL, evaluate
from smdemand.core.formulas import Expression, factors_in, names_in, parse, sides_of
from smdemand.core.schema import Schema
from smdemand.core.sides import amounts as amounts
from smdemand.core.sides import two_sides as two_sides
from smdemand.core.variables import Variables
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

MOST_COLUMNS = 500


@dataclass(frozen=True)
class Factor:
    """A categorical factor of a design."""

    name: str
    """As the names of the design's columns spell it, such as "C(dose)"."""
    column: str | None
    """The data column whose values are its levels; None if it computes them."""
    columns: list[str]
    """Every data column that it reads."""
    levels: list[Any]
    reference: Any
    """The level that treatment coding leaves out; None under any other coding."""


@dataclass(frozen=True)
class Design:
    """A one-sided formula with all it learnt from the data, in plain values that can be saved."""

    argument: str
    formula: str
    names: list[str]
    terms: dict[str, list[int]]
    """The columns of each term."""
    levels: dict[str, list[Any]] = field(default_factory=dict)
    """The levels of each categorical factor, by its expression."""
    transforms: dict[str, Any] = field(default_factory=dict)
    """Centres, spline knots and the like."""
    columns: dict[str, ColumnType] = field(default_factory=dict)
    """The data columns that it reads, each with the type that new data are given."""

    @classmethod
    def learn(cls, argument: str, formula: str, variables: Variables) -> tuple[Design, Array]:
        """The design and its matrix on complete rows. `check_rank` is a separate step."""
        if (argument, formula) in variables.learnt:
            return variables.learnt[argument, formula]
        parsed = parse(argument, formula)
        if hasattr(parsed, "lhs"):
            raise ValueError(f"{argument}={formula!r} must have nothing before the '~'.")
        frame = variables.frame
        if [str(term) for term in parsed] == ["1"]:
            design = cls(argument, formula, ["Intercept"], {"Intercept": [0]})
            return design, np.ones((len(frame), 1))
        _check_factors(argument, formula, frame)
        rows, present = _inputs(factors_in(argument, formula), variables)
        matrix, spec = evaluate(argument, formula, _spec(parsed, present), rows, variables.context)
        _check_width(argument, formula, matrix.shape[1])
        terms = {
            "Intercept" if str(term) == "1" else str(term): list(columns)
            for term, columns in spec.term_indices.items()
        }
        levels = {
            factor: pd.Index(state["categories"], tupleize_cols=False).tolist()
            for factor, (kind, state) in spec.encoder_state.items()
            if kind is CATEGORICAL
        }
        types = {name: ColumnType.of(rows[name]) for name in rows.columns}
        design = cls(
            argument, formula, list(spec.column_names), terms, levels, spec.transform_state, types
        )
        design._check_finite(matrix, frame.index)
        return design, matrix

    @property
    def variables(self) -> list[str]:
        """Every name in the formula: columns, and any functions or constants."""
        return [name for name, _ in names_in(self.argument, self.formula)]

    @cached_property
    def factors(self) -> list[Factor]:
        """The categorical factors."""
        found = []
        for each in factors_in(self.argument, self.formula):
            if (levels := self.levels.get(each.text)) is not None:
                spelt = f":{':'.join(self.names)}:"
                absent = [v for v in levels if f":{each.text}[T.{v}]:" not in spelt]
                reference = absent[0] if len(absent) == 1 < len(levels) else None
                columns = [name for name in (*each.quoted, *each.values) if name in self.columns]
                column = each.column if each.column in columns else None
                found.append(Factor(each.text, column, columns, levels, reference))
        return found

    def coding(self, term: str, context: Mapping[str, Any]) -> pd.DataFrame | None:
        """Each level's values in the columns of a term, if the term is one categorical factor."""
        factors = dict(zip(self.terms, sides_of(self.argument, self.formula)[0], strict=True))[term]
        if len(factors) != 1 or factors[0].text not in self.levels or not self.terms[term]:
            return None
        levels, names = self.levels[factors[0].text], [self.names[j] for j in self.terms[term]]
        formula = f"{int(len(names) < len(levels))} + {factors[0].coding_of('_level')}"
        rows = pd.DataFrame({"_level": pd.Categorical.from_codes(range(len(levels)), levels)})
        matrix, _ = evaluate(self.argument, self.formula, ModelSpec(formula), rows, context)
        return pd.DataFrame(matrix[:, -len(names) :], list(map(str, levels)), names)

    def matrix(
        self, frame: pd.DataFrame, context: Mapping[str, Any], *, finite: bool = True
    ) -> Array:
        """The matrix on new data: NaN in a row with a missing value. An unseen level raises.

        So does a term that is not finite, unless `finite` is false.
        """
        if self.names == ["Intercept"]:
            return np.ones((len(frame), 1))
        complete, given = np.ones(len(frame), dtype=bool), {}
        for name in self.columns:
            if name not in frame.columns:
                raise ValueError(f"The new data need a column {name!r}, for {self.argument}.")
            given[name] = column_of(frame, name)
            complete &= pd.notna(given[name].array)
        result = np.full((len(frame), len(self.names)), np.nan)
        if complete.any():
            levels = {factor.column: factor.levels for factor in self.factors}
            converted = {
                name: self.columns[name].convert(
                    name, column if complete.all() else column[complete], levels.get(name)
                )
                for name, column in given.items()
            }
            rows = pd.DataFrame(converted, index=pd.RangeIndex(complete.sum()))
            rows = rows.set_axis(frame.index[complete])
            result[complete] = matrix = self._evaluate(rows, context)
            if finite:
                self._check_finite(matrix, rows.index)
        return result

    def check_row_by_row(self, variables: Variables, matrix: Array) -> None:
        """Refuse a formula whose `matrix` on these rows would not carry over to new ones."""
        on_rows = partial(self.matrix, context=variables.context)
        check_row_by_row(self.argument, self.formula, variables.frame, matrix, on_rows)

    def _evaluate(self, rows: pd.DataFrame, context: Mapping[str, Any]) -> Array:
        spec = _spec(parse(self.argument, self.formula), self.levels, self.transforms)
        matrix, spec = evaluate(self.argument, self.formula, spec, rows, context)
        if list(spec.column_names) != self.names:
            raise ValueError(
                f"On the new data {self.argument}={self.formula!r} gives the columns "
                f"{checks.listing(spec.column_names)}, not {checks.listing(self.names)}. "
                "Give each variable the type that it had in the fitted data."
            )
        return matrix

    def _check_finite(self, matrix: Array, index: pd.Index) -> None:
        if not np.isfinite(matrix).all():
            row, column = np.argwhere(~np.isfinite(matrix))[0]
            raise ValueError(
                f"{self.names[column]!r} in {self.argument} is {matrix[row, column]} at row "
                f"{checks.listing(index[[row]])}. Mend that value or change the term."
            )


def _spec(
    formula: Any, levels: Mapping[str, list[Any]], transforms: Mapping[str, Any] | None = None
) -> ModelSpec:
    return ModelSpec(
        formula,
        transform_state=copy.deepcopy(dict(transforms or {})),
        encoder_state={name: (CATEGORICAL, {"categories": some}) for name, some in levels.items()},
    )


def _inputs(
    factors: list[Expression], variables: Variables
) -> tuple[pd.DataFrame, dict[str, list[Any]]]:
    """The columns that these factors read, and the levels of those that code a categorical one.

    Code such as `edu >= 'college'` sees every category that the caller declared, but only those
    that some row has become levels.
    """
    frame = variables.frame
    used = [name for each in factors for name in (*each.quoted, *each.values) if name in frame]
    computed = {n for each in factors if each.column is None for n in (*each.quoted, *each.values)}
    columns = {name: variables.declared(name) if name in computed else frame[name] for name in used}
    present = {
        each.text: frame[each.column].cat.categories.tolist()
        for each in factors
        if each.column in computed & set(used) and frame[each.column].dtype == "category"
    }
    return pd.DataFrame(columns, index=frame.index), present


def check_rank(argument: str, matrix: Array, names: Sequence[str]) -> None:
    """Refuse an empty cell, or a column that the columns before it determine."""
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    if not norms.all():
        empty = checks.listing(name for name, norm in zip(names, norms, strict=True) if not norm)
        raise ValueError(
            f"{argument} has an empty cell: no row informs {empty}. Drop the term or merge levels."
        )
    triangle: Any = np.linalg.qr(matrix / norms, mode="r")
    for j, name in enumerate(names):
        if j >= len(triangle) or abs(triangle[j, j]) < 1e-9:
            weights = np.linalg.solve(triangle[:j, :j], triangle[:j, j])
            others = checks.listing(np.array(names[:j])[np.abs(weights) > 1e-6])
            raise ValueError(
                f"{argument} has collinear terms or an empty cell: {name!r} is determined by "
                f"{others}. Drop one of the terms or merge levels."
            )


def check_row_by_row(
    argument: str,
    formula: str,
    frame: pd.DataFrame,
    values: Array,
    on_rows: Callable[[pd.DataFrame], Array],
) -> None:
    """Refuse an expression such as `age - age.mean()`, which would mean another thing on new data.

    `values` is what `on_rows` gives for the whole frame. Extreme rows are evaluated alone.
    """
    rows: set[int] = set()
    for factor in factors_in(argument, formula):
        for name in (*factor.quoted, *factor.values):
            if factor.column is None and name in frame.columns:
                column = frame[name]
                is_label = column.dtype.kind == "O"
                order = pd.factorize(column, sort=True)[0] if is_label else column.to_numpy()
                rows |= {int(order.argmin()), len(order) - 1 - int(order[::-1].argmax())}
    for row in sorted(rows):
        try:
            alone = on_rows(frame.iloc[[row]])[0]
        except ValueError:
            alone = np.full_like(values[row], np.nan)
        if not np.allclose(alone, values[row], rtol=1e-5, atol=1e-7 * np.abs(values[row]).max()):
            raise ValueError(
                f"{argument}={formula!r} gives a row a value that depends on the other rows, so "
                "predictions would be wrong. Use center(x) or scale(x), or compute the term as a "
                "column of the data."
            )


def orthogonalizer(matrix: Array) -> Array:
    """T such that `matrix @ T` has orthogonal columns, each with a largest absolute value of 1."""
    if matrix.shape[1] == 1:
        return 1 / np.abs(matrix).max(keepdims=True)
    triangle: Any = np.linalg.qr(matrix, mode="r")
    inverse = np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])
    return inverse / np.abs(matrix @ inverse).max(axis=0)


def _check_factors(argument: str, formula: str, frame: pd.DataFrame) -> None:
    """Refuse numbers that stray text would turn into a factor, and a term too wide to build."""
    sizes = {}
    for factor in factors_in(argument, formula):
        for name in (name for name in (*factor.quoted, *factor.values) if name in frame):
            column, is_coded = frame[name], name == factor.column
            declared = is_coded and factor.is_declared
            if pd.api.types.is_numeric_dtype(column) and not declared:
                continue
            if is_coded and not declared and column.dtype.kind in "mM":
                raise TypeError(
                    f"{argument} uses {name!r}, which holds dates. Convert it to a number."
                )
            levels = column.unique()
            if column.dtype == object and not declared:
                _check_not_numbers(argument, name, levels, as_it_stands=is_coded)
            if is_coded and len(levels) > MOST_COLUMNS:
                raise ValueError(
                    f"{argument} uses {name!r}, which has {len(levels):,} levels; the limit is "
                    f"{MOST_COLUMNS}. Merge levels, or give the variable a random effect."
                )
            if is_coded:
                sizes[factor.text] = max(len(levels) - 1, 1)
    for term in sides_of(argument, formula)[0]:
        _check_width(argument, formula, math.prod(sizes.get(factor.text, 1) for factor in term))


def _check_not_numbers(argument: str, name: str, levels: Array, *, as_it_stands: bool) -> None:
    numeric = pd.notna(pd.to_numeric(levels, errors="coerce"))
    mixed = len({isinstance(level, str) for level in levels}) > 1
    mostly_numbers = numeric.sum() > max(4, 2 * (~numeric).sum())
    if (mixed or mostly_numbers) and (as_it_stands or not numeric.all()):
        text = levels[~numeric].tolist() or sorted(levels, key=lambda v: not isinstance(v, str))
        raise ValueError(
            f"{argument} uses {name!r}, which looks numeric but holds text such as {text[0]!r}. "
            f"Convert it with pd.to_numeric, or with .astype('category') if it is a factor."
        )


def _check_width(argument: str, formula: str, columns: int) -> None:
    if not 0 < columns <= MOST_COLUMNS:
        raise ValueError(
            f"{argument}={formula!r} has {columns:,} columns; it needs from 1 to {MOST_COLUMNS}."
        )


DESIGN_SCHEMA = Schema(
    Design, "argument formula names terms levels transforms", columns={str: COLUMN_SCHEMA}
)
