"""Rows to predict at, and each row's linear predictors for given parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smdemand.core.design import amounts, two_sides
from smdemand.families.family import Given
from smdemand.mixed.layout import Unpacked
from smdemand.mixed.separation import chance_of
from smdemand.mixed.specification import Specification
from smdemand.numerics.arrays import Array, first_rows, split_by


@dataclass(frozen=True)
class Rows:
    """Values of x, and design matrices. A row with a missing value holds NaN."""

    x: Array
    matrices: Mapping[str, Array]
    effects: Array
    """Each random effect's weight in each row, over all the blocks."""

    @classmethod
    def of(cls, spec: Specification, frame: pd.DataFrame, context: Mapping[str, Any]) -> Rows:
        """The rows of a data frame."""
        name = two_sides(spec.options.formula)[1]
        x = amounts(name, frame, context)
        spec.curve.check_domain(x, name, frame.index)
        matrices = {part: design.matrix(frame, context) for part, design in spec.designs.items()}
        effects = [block.matrix(frame, context) for block in spec.blocks]
        return cls(x, matrices, np.hstack([np.zeros((len(frame), 0)), *effects]))

    def take(self, rows: Array) -> Rows:
        """These rows only."""
        matrices = {part: matrix[rows] for part, matrix in self.matrices.items()}
        return Rows(self.x[rows], matrices, self.effects[rows])

    def distinct(self) -> tuple[Rows, Array]:
        """The different rows, and which of them each row is."""
        columns = np.column_stack([self.x, *self.matrices.values(), self.effects])
        which = split_by(np.zeros(len(columns), dtype=np.intp), np.nan_to_num(columns, nan=-np.inf))
        return self.take(first_rows(which)), which

    def by_part(self, spec: Specification) -> Array:
        """`effects` as rows by random parts by effects."""
        parts = np.array([part for block in spec.blocks for part in block.parts], dtype=object)
        return self.effects[:, None, :] * (
            parts == np.array(spec.options.random_parts, dtype=object)[:, None]
        )


@dataclass(frozen=True)
class Predictors:
    """Each row's linear predictors, which with an x give every prediction."""

    spec: Specification
    linear: Mapping[str, Array]
    """By part."""
    shapes: Mapping[str, float]
    loadings: Array | None = None
    """At the population level, rows by random parts by dimensions: the effects still to average
    over are this times standard normals."""
    rough: bool = False
    """Whether that average may be coarse, as for a gradient."""

    @classmethod
    def of(
        cls, spec: Specification, values: Unpacked, rows: Rows, *, population: bool = False
    ) -> Predictors:
        """The predictors with the random effects at zero, or left to be averaged over."""
        linear = {part: rows.matrices[part] @ beta for part, beta in values.coefficients.items()}
        # Adding this carries a missing value in any formula to every prediction for its row.
        missing: Any = 0 * sum(linear.values())
        loadings = rows.by_part(spec) @ values.factor if population and spec.blocks else None
        return cls(
            spec, {part: each + missing for part, each in linear.items()}, values.shapes, loadings
        )

    def __len__(self) -> int:
        return len(self.linear["sigma"])

    @property
    def values(self) -> list[Any]:
        """The arguments of the curve's methods."""
        curve = self.spec.curve
        return [self.linear[p.name] for p in curve.parts] + [
            self.shapes[s.name] for s in curve.shapes
        ]

    def given(self, x: Any) -> Given:
        """The argument of the family's methods."""
        return Given(x, self.spec.curve.mu(x, self.values), {**self.linear, **self.shapes})

    def take(self, rows: Any) -> Predictors:
        """These rows only."""
        linear = {part: each[rows] for part, each in self.linear.items()}
        return replace(
            self, linear=linear, loadings=None if self.loadings is None else self.loadings[rows]
        )

    @property
    def zero_chance(self) -> Array:
        """The chance that each row's series is of the kind that is always zero."""
        mixture = self.spec.family.mixture
        return chance_of(self.linear[mixture.name]) if mixture else np.zeros(len(self))

    def with_zero_chance(self, chance: Any) -> Predictors:
        """With that chance replaced."""
        if not (mixture := self.spec.family.mixture):
            return self
        log_odds = special.logit(chance + np.zeros(len(self)))
        return replace(self, linear={**self.linear, mixture.name: log_odds})

    def on_curve(self) -> Predictors:
        """Given that the series follows the curve. Where none does, the curve is NaN."""
        if not self.spec.family.mixture:
            return self
        unknown = np.where(self.zero_chance == 1, np.nan, 0.0)
        return self.moved({part.name: unknown for part in self.spec.curve.parts}).with_zero_chance(
            0.0
        )

    def shifted(self, shifts: Array) -> Predictors:
        """With `shifts`, rows by random parts, added."""
        parts = enumerate(self.spec.options.random_parts)
        return self.moved({part: shifts[:, i] for i, part in parts})

    def moved(self, shifts: Mapping[str, Any]) -> Predictors:
        """With these amounts added to some parts."""
        changed = {part: self.linear[part] + shift for part, shift in shifts.items()}
        return replace(self, linear={**self.linear, **changed})
