"""The options of a mixed model, and what it learns from its data before fitting."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from smdemand.core.components import Part, Shape
from smdemand.core.design import DESIGN_SCHEMA, Design, amounts, check_row_by_row, two_sides
from smdemand.core.habits import refuse_keywords
from smdemand.core.schema import Schema
from smdemand.core.sides import side_names
from smdemand.core.variables import Variables, gather, group_codes, names_in
from smdemand.curves.curve import Curve
from smdemand.families.family import Family
from smdemand.mixed.blocks import BLOCK_SCHEMA, Block, formulas_of, learn_blocks
from smdemand.mixed.random_terms import RandomTerms, parse_random
from smdemand.mixed.series import run_markers, series_columns
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, constant_within


@dataclass(frozen=True)
class Counts:
    """How many rows met each fate."""

    rows: int
    missing: int = 0
    after_zero: int = 0
    positive_after_zero: int = 0
    zeros: int = 0
    capped: int = 0
    digest: str = ""
    """A sum of the answers' hashes, which tells whether two fits are of the same rows."""


def digest_of(y: Array) -> str:
    """A short mark of these answers, in any order."""
    return f"{pd.util.hash_array(y).sum():016x}"[:8]


@dataclass(frozen=True)
class Options:
    """What the user asked for: "y ~ x", a formula under each part's name, and random effects."""

    function: ClassVar[str]
    """The public function that takes these options."""
    schema: ClassVar[Schema]
    optional_parts: ClassVar[Mapping[str, str]] = {}
    """The argument that adds each part that a model may lack."""
    example_parts: ClassVar[tuple[str, str]]
    """Two parts, for the examples in messages."""

    formula: str
    re: str | list[str] | None = field(default=None, kw_only=True)
    series: str | list[str] | None = field(default=None, kw_only=True)

    @classmethod
    def named(cls, formula: str, keywords: Mapping[str, Any]) -> Any:
        """Options from keywords, none of which may be misspelt."""
        known = [field.name for field in fields(cls)]
        refuse_keywords(cls.function, keywords, known, cls.example_parts)
        return cls(formula, **{name: copy.copy(value) for name, value in keywords.items()})

    def changed(self, changes: Mapping[str, Any]) -> Any:
        """These options with some arguments changed."""
        chosen = {field.name: getattr(self, field.name) for field in fields(self)} | dict(changes)
        return self.named(chosen.pop("formula"), chosen)

    def resolved(self, variables: Variables) -> tuple[Options, list[str]]:
        """The options with any choice that was left to the data made, and notes that say so."""
        return self, []

    def constants(self, variables: Variables) -> dict[str, Any]:
        """Any values that the curve and the family take from the data."""
        return {}

    def components(self, constants: Mapping[str, Any]) -> tuple[Curve, Family]:
        """The curve and the family. Without their constants they still tell their parameters."""
        raise NotImplementedError

    def select_rows(self, offered: Variables) -> tuple[Variables, Counts]:
        """The rows to fit, with the account of them. It refuses what cannot be fitted."""
        raise NotImplementedError

    @cached_property
    def curve(self) -> Any:
        """The curve, without its constants."""
        return self.components({})[0]

    @cached_property
    def family(self) -> Family:
        """The family, without its constants."""
        return self.components({})[1]

    @property
    def parts(self) -> list[Part]:
        """Every part, in the order of the parameters. The last is sigma."""
        *others, sigma = self.family.parts
        return [*others, *self.curve.parts, *filter(None, [self.family.mixture]), sigma]

    @property
    def formulas(self) -> dict[str, str]:
        """Each part's formula."""
        return {part.name: getattr(self, part.name) for part in self.parts}

    @property
    def random_parts(self) -> list[str]:
        """The parts that random effects can move."""
        return [part.name for part in (*self.family.parts[:-1], *self.curve.parts)]

    @cached_property
    def random_terms(self) -> list[RandomTerms]:
        """The blocks of `re`."""
        return parse_random(self.re, self.random_parts, self.optional_parts)

    @property
    def columns(self) -> dict[str, list[str]]:
        """The columns that are named outside any formula, by argument."""
        groups = [name for terms in self.random_terms for name in terms.groups]
        return {"re": groups, "series": checks.names("series", self.series)}

    def series_columns(self, variables: Variables) -> list[str]:
        """The columns that mark one run of x; none in a pooled fit without `series`."""
        frame, groupings = variables.frame, [terms.groups for terms in self.random_terms]
        if self.series is not None or len(groupings) > 1:
            sizes = {tuple(each): group_codes(frame, each).max() for each in groupings}
            groupings = [self.columns["series"] or list(max(sizes, key=sizes.__getitem__))]
        sides = {name for name, _ in names_in("formula", self.formula)}
        in_parts = {
            name for text in self.formulas.values() for name, _ in names_in("formula", text)
        }
        factors = [name for name in frame.columns if name not in sides - in_parts]
        return series_columns(
            frame, groupings[0] if groupings else [], factors, self.sides(variables)[1]
        )

    def gather(self, data: Any, scope: Mapping[str, Any] | None) -> Variables:
        """Every row of the columns that these options use, and of any that tell series apart.

        A model that leaves out a condition thus has the same series as one that holds it.
        """
        formulas = {"formula": self.formula, **self.formulas, **formulas_of(self.random_terms)}
        found = gather(data, formulas, self.columns, scope)
        if self.series is not None or not self.random_terms:
            return found
        frame, (y, x) = found.frame, side_names(self.formula)
        candidates = [name for name in dict.fromkeys([*frame, *found.source]) if name not in y + x]
        keys = self.columns["re"], [name for name in x if name in frame]
        table = found.table[frame[[*keys[0], *keys[1]]].notna().all(axis=1).to_numpy()]
        markers = run_markers(table, candidates, *keys) if len(table) else []
        if set(markers) <= set(frame):
            return found
        return gather(data, formulas, self.columns | {"series": markers}, scope)

    def sides(self, variables: Variables) -> tuple[Array, Array]:
        """y and x."""
        y, x = (
            amounts(side, variables.frame, variables.context) for side in two_sides(self.formula)
        )
        return y, x


@dataclass(frozen=True)
class Specification:
    """The designs, constants and counts of one model. It holds nothing about any row."""

    options: Any
    designs: dict[str, Design]
    blocks: list[Block]
    between_df: dict[str, int]
    """For each part, its number of between-subject columns; and the same for the "shapes"."""
    counts: Counts
    n_units: int
    constants: dict[str, Any]
    rate_intercept: Array | None
    """Coefficients that make the predictor of the curve's last part 1 in every row, if any do."""
    x_range: Array
    """The lowest x, the lowest positive x and the highest x."""
    notes: list[str]
    """Sentences on the choices that were left to the data."""

    @classmethod
    def learn(
        cls, options: Options, variables: Variables, counts: Counts
    ) -> tuple[Specification, dict[str, Array]]:
        """The specification, and each part's matrix."""
        options, notes = options.resolved(variables)
        designs, matrices = _learn_designs(options, variables)
        blocks, curve = learn_blocks(options.random_terms, variables), options.curve
        n_units = counts.rows
        columns = sum(matrices[part.name].shape[1] for part in curve.parts) + len(curve.shapes)
        between_df = dict.fromkeys([*matrices, "shapes"], columns)
        if blocks or options.family.mixture:
            groups = blocks[0].groups if blocks else options.series_columns(variables)
            subjects = group_codes(variables.frame, groups)
            n_units = int(subjects.max() + 1)
            between_df = {p: int(constant_within(m, subjects).sum()) for p, m in matrices.items()}
            between_df["shapes"] = 1
        x = options.sides(variables)[1]
        intercept = _intercept_of(matrices[curve.parts[-1].name])
        learnt = options.constants(variables), intercept, x_range_of(x), notes
        return cls(options, designs, blocks, between_df, counts, n_units, *learnt), matrices

    @cached_property
    def curve(self) -> Any:
        """The curve."""
        return self.options.components(self.constants)[0]

    @cached_property
    def family(self) -> Family:
        """The family."""
        return self.options.components(self.constants)[1]

    @cached_property
    def parts(self) -> dict[str, Part]:
        """Every part, by name."""
        return {part.name: part for part in self.options.parts}

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Every estimated shape, by name."""
        return {shape.name: shape for shape in (*self.family.shapes, *self.curve.shapes)}

    @cached_property
    def varying(self) -> set[str]:
        """The parts that have random effects."""
        return {part for block in self.blocks for part in block.parts}


COUNTS_SCHEMA = Schema(Counts, "rows missing after_zero positive_after_zero zeros capped digest")


def specification_schema(options: type[Options]) -> Schema:
    """How a specification with options of this class is saved."""
    return Schema(
        Specification,
        "between_df n_units constants rate_intercept x_range notes",
        options=options.schema,
        designs={str: DESIGN_SCHEMA},
        blocks=[BLOCK_SCHEMA],
        counts=COUNTS_SCHEMA,
    )


def x_range_of(x: Array) -> Array:
    """See `Specification.x_range`."""
    return np.array([x.min(), x[x > 0].min(), x.max()])


def _learn_designs(
    options: Options, variables: Variables
) -> tuple[dict[str, Design], dict[str, Array]]:
    designs: dict[str, Design] = {}
    matrices: dict[str, Array] = {}
    for part, formula in options.formulas.items():
        twin = next((p for p, design in designs.items() if design.formula == formula), None)
        if twin and (part, formula) not in variables.learnt:
            designs[part], matrices[part] = replace(designs[twin], argument=part), matrices[twin]
        else:
            designs[part], matrices[part] = Design.learn(part, formula, variables)
            designs[part].check_row_by_row(variables, matrices[part])
    name, frame = two_sides(options.formula)[1], variables.frame
    if name not in frame.columns:
        evaluate = partial(amounts, name, context=variables.context)
        check_row_by_row("formula", options.formula, frame, evaluate(frame), evaluate)
    return designs, matrices


def _intercept_of(matrix: Array) -> Array | None:
    if (matrix[:, 0] == 1).all():
        return np.eye(matrix.shape[1])[0]
    coefficients = np.linalg.lstsq(matrix, np.ones(len(matrix)), rcond=None)[0]
    return coefficients if np.allclose(matrix @ coefficients, 1) else None
