"""The check that a fit without its data says nothing of who was in the study."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.design import Design
from smdemand.core.formulas import Expression, factors_in
from smdemand.core.variables import Variables
from smdemand.numerics.arrays import Array, constant_within

_ID_NAME = re.compile(
    r"(?i)(p|record|response|subj)?[ _.]?id|(animal|participant|patient|person|subject)([ _.]?id)?"
)
_MOST_GROUPS = 12  # In a pooled fit, more labels than this with one curve each are people's.


def check_anonymous(
    designs: Iterable[Design],
    variables: Variables,
    ids: Collection[str],
    units: Array,
    x: Array,
    *,
    formula: str = "1",
    kept: Mapping[str, Collection[Any]] | None = None,
) -> None:
    """Refuse terms that hold subjects' labels: as levels, in a lookup table, or in their text.

    `ids` are the columns that the model was told mark a subject, together. Where each row is a
    unit, as in a pooled fit, a subject shows as a label that has each value of `x` once. `formula`
    is one that has no design, and `kept` has any other values of a column that the model saves.
    """
    for design in (*designs, Design("formula", formula, [], {})):
        for factor in factors_in(design.argument, design.formula):
            for name in {*factor.quoted, *factor.values}.intersection(variables.frame.columns):
                column = variables.frame[name]
                if _marks_subjects(name, column, ids, units, x) and (
                    (kept or {}).get(name) or _holds(design, factor, name, variables)
                ):
                    raise ValueError(
                        f"remove_data cannot drop the values of {name!r}, which tell subjects "
                        f"apart: a term of {design.argument} holds them. Compute that term as a "
                        "column of the data and fit again; for an effect of each subject, use "
                        "random effects."
                    )


def _holds(design: Design, factor: Expression, name: str, variables: Variables) -> bool:
    """Whether a factor keeps anything of the subjects whose labels are in the column `name`."""
    column, stored = variables.frame[name], design.columns.get(name)
    # What subjects are looked up in is about them, be it a dict by id or an array by number.
    tables = (variables.context.get(each) for each in factor.values)
    if any(isinstance(each, Collection) and not isinstance(each, str) for each in tables):
        return True
    if len(design.levels.get(factor.text, [])) >= column.nunique() or (
        stored and stored.categories
    ):
        return True
    named = [*_literals(factor), *(variables.context.get(each) for each in factor.values)]
    return bool(column.isin([each for each in named if isinstance(each, str | Number)]).any())


def _marks_subjects(
    name: str, column: pd.Series, ids: Collection[str], units: Array, x: Array
) -> bool:
    if list(ids) == [name] or _ID_NAME.fullmatch(name):
        return True
    codes, labels = pd.factorize(column, use_na_sentinel=False)
    if pd.api.types.infer_dtype(np.asarray(labels, dtype=object)) != "string":
        return False
    if units.max() + 1 < len(units):
        return bool(constant_within(units, codes))
    return len(labels) > _MOST_GROUPS and not pd.MultiIndex.from_arrays([codes, x]).has_duplicates


def _literals(factor: Expression) -> Iterator[Any]:
    """The values that code lists or tests for. Those in its arithmetic are not labels."""
    for node in ast.walk(factor.tree) if factor.tree else ():
        is_test = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Constant) and (
                is_test
                or isinstance(child.value, str)
                or isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict)
            ):
                yield child.value
