"""What `nonbuyers="auto"` stands for on one data set."""

from typing import Any

import numpy as np

from smdemand.core.design import Design
from smdemand.core.formulas import sides_of
from smdemand.core.variables import Variables, group_codes
from smdemand.mixed.separation import infinite_directions
from smdemand.numerics.arrays import Array, constant_within, first_rows

# The part is added when more than this share of the series are all zeros.
_LEAST_SHARE = 0.05


def automatic_formula(options: Any, variables: Variables) -> tuple[Any, list[str]]:
    """The part's formula, or False, and notes that say why."""
    if not (columns := options.series_columns(variables)):
        return False, []
    series, y = group_codes(variables.frame, columns), options.sides(variables)[0]
    all_zero = np.bincount(series, ~options.family.is_zero(y)) == 0
    if all_zero.mean() <= _LEAST_SHARE or len(y) < 2 * len(all_zero):
        return False, []
    terms: list[str] = []
    notes = [
        f"{all_zero.sum():,} of {len(all_zero):,} series are all zeros, so the part for people who "
        "never buy was added. Pass nonbuyers=False to leave it out."
    ]
    for term in curve_terms(options):
        matrix = Design.learn("nonbuyers", formula_of([*terms, term]), variables)[1]
        if not constant_within(matrix, series).all():
            continue
        matrix = matrix[first_rows(series)]
        matrix = matrix / np.maximum(np.abs(matrix).max(axis=0), 1e-300)
        if np.linalg.matrix_rank(matrix) < matrix.shape[1]:
            continue
        if _separates_by_number(matrix, all_zero):
            notes.append(
                f"{term} separates those series from the rest, so that part leaves it out."
            )
        else:
            terms.append(term)
    return formula_of(terms), notes


def curve_terms(options: Any) -> list[str]:
    """The terms in the formulas of the curve's parts, as they would be written."""
    formulas = [options.formulas[part.name] for part in options.curve.parts]
    terms = (term for text in formulas for term in sides_of("nonbuyers", text)[-1] if term)
    return list(dict.fromkeys(":".join(factor.source for factor in term) for term in terms))


def formula_of(terms: list[str]) -> str:
    """The formula with these terms and an intercept."""
    return f"~ {' + '.join(terms) or 1}"


def _separates_by_number(matrix: Array, all_zero: Array) -> bool:
    """Whether a column that is not an indicator has an infinite coefficient."""
    infinite = np.abs(infinite_directions(matrix, all_zero)).sum(axis=1) > 1e-6
    return any(len(np.unique(column)) > 2 for column in matrix.T[infinite])
