"""A likelihood with nested random effects, built from its innermost cells outward.

Cells are summed into units, a unit's effects are integrated out, those units are summed into the
next level's, and so on. At each level, whatever is constant within a unit is one coordinate, so
between-unit covariates cost nothing inside the integral.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from smdemand.integration.integral import Integral
from smdemand.integration.integrand import Integrand, Link, Mixture, Sum
from smdemand.integration.refine import Refined, Tolerance, refine, search
from smdemand.integration.steps import Steps
from smdemand.numerics.arrays import Array, constant_within, first_rows
from smdemand.numerics.jets import Jet
from smdemand.numerics.likelihood import Evaluation


@dataclass(frozen=True)
class Linear:
    """A coordinate: `matrix` (units by columns) times these `columns` of the parameters.

    A matrix with one row holds for every unit.
    """

    columns: Array
    matrix: Array

    @classmethod
    def of(cls, terms: Sequence[tuple[Any, Any]]) -> Linear:
        """The sum of `(columns, matrix)` terms."""
        if not terms:
            return cls(np.zeros(0, dtype=np.intp), np.zeros((1, 0)))
        rows = max(len(matrix) for _, matrix in terms)
        matrix = np.hstack([np.broadcast_to(m, (rows, np.shape(m)[1])) for _, m in terms])
        columns = np.concatenate([columns for columns, _ in terms]).astype(np.intp)
        return cls(columns, matrix[:1] if (matrix == matrix[0]).all() else matrix)

    def terms(self, which: Array) -> list[tuple[Array, Array]]:
        """The chosen columns, as terms."""
        return [(self.columns[which], self.matrix[:, which])]

    def __call__(self, parameters: Array) -> Any:
        values = self.matrix @ parameters[self.columns]
        return values if len(values) > 1 else values[0]


@dataclass(frozen=True)
class Effect:
    """A random effect: the sum over `loadings` of a parameter times a dimension of u."""

    columns: Mapping[int, Array]
    """For each coordinate that it moves, its weight in each cell."""
    loadings: Sequence[tuple[int, int]]
    """Pairs of dimension and parameter."""


@dataclass(frozen=True)
class ZeroUnits:
    """The arguments of a `Mixture`, with a row for each unit."""

    log_odds: Linear
    zeros: Array
    is_probability: bool


@dataclass(frozen=True)
class Level:
    """Units with their effects."""

    units: Array
    """Each cell's unit."""
    effects: Sequence[Effect]
    mixture: ZeroUnits | None = None
    is_stepped: bool = False
    """Whether its rules resolve the steps."""


class Hierarchy:
    """The log-likelihood of each outermost unit. `levels` run from the innermost.

    `steps` describes the innermost units, in the cells' coordinates.
    """

    def __init__(
        self,
        cells: Integrand,
        n_cells: int,
        coordinates: Sequence[Linear],
        n_parameters: int,
        levels: Sequence[Level],
        steps: Steps | None = None,
    ) -> None:
        self.top, self.n_units, self.n_parameters = cells, n_cells, n_parameters
        self.coordinates = list(coordinates)
        # Until its level is reached, an effect is treated as one more parameter.
        effects = dict(enumerate((e for level in levels for e in level.effects), n_parameters))
        for i, coordinate in enumerate(coordinates):
            added = [([key], e.columns[i][:, None]) for key, e in effects.items() if i in e.columns]
            self.coordinates[i] = Linear.of([(coordinate.columns, coordinate.matrix), *added])
        self._log_odds = [steps.level, steps.slope] if steps else []
        below, first = np.arange(n_cells), n_parameters
        for level in levels:
            steps = self._sum_into(level.units[first_rows(below)], steps)
            if level.effects:
                self._integrate(dict(enumerate(level.effects, first)), steps, level.is_stepped)
                steps = None
            if mixture := level.mixture:
                self.top = Mixture(self.top, mixture.zeros, mixture.is_probability)
                self.coordinates.append(mixture.log_odds)
            below, first = level.units, first + len(level.effects)
        for integral in (integrals := self.integrals):
            integral.is_rough = len(integrals) > 1

    @property
    def integrals(self) -> list[Integral]:
        """The levels, from the outermost."""
        found, part = [], self.top
        while part.has_integral:
            if isinstance(part, Integral):
                found.append(part)
            part = part.integrand if isinstance(part, Integral) else part.child  # type: ignore[attr-defined]
        return found

    def copy(self) -> Hierarchy:
        """A copy that shares the data, but has its own modes and rules."""

        def copied(part: Any) -> Any:
            if not part.has_integral:
                return part
            inside = "integrand" if isinstance(part, Integral) else "child"
            part = copy.copy(part)
            setattr(part, inside, copied(getattr(part, inside)))
            return part

        other = copy.copy(self)
        other.top = copied(self.top)
        return other

    def point(self, parameters: Array) -> list[Any]:
        """The outermost units' coordinates."""
        return [coordinate(parameters) for coordinate in self.coordinates]

    def evaluate(
        self, parameters: Array, *, derivatives: bool, weights: Array | None = None
    ) -> Evaluation:
        """The likelihood on the present rules, with a weight for each outermost unit."""
        moving = [i for i, c in enumerate(self.coordinates) if derivatives and len(c.columns)]
        with np.errstate(all="ignore"):
            jet = self.top.evaluate_in_blocks(
                np.arange(self.n_units), self.point(parameters), frozenset(moving)
            )
            if weights is not None:
                jet = jet * weights
            if not derivatives:
                return Evaluation(jet.value)
            scores = np.zeros((self.n_units, self.n_parameters))
            hessian = np.zeros((self.n_parameters, self.n_parameters))
            for i, slope in jet.grad.items():
                own = self.coordinates[i]
                scores[:, own.columns] += np.reshape(slope, (-1, 1)) * own.matrix
            for (i, j), curvature in jet.hess.items():
                left, right = self.coordinates[i], self.coordinates[j]
                weighted = np.broadcast_to(curvature, self.n_units)[:, None] * right.matrix
                if len(left.matrix) == 1:
                    weighted = weighted.sum(axis=0, keepdims=True)
                block = left.matrix.T @ weighted
                hessian[left.columns[:, None], right.columns] += block / 2 if i == j else block
        return Evaluation(jet.value, scores, hessian + hessian.T, partial(self._unit_hessians, jet))

    def _unit_hessians(self, jet: Jet) -> Array:
        hessians = np.zeros((self.n_units, self.n_parameters, self.n_parameters))
        for (i, j), curvature in jet.hess.items():
            left, right = self.coordinates[i], self.coordinates[j]
            block = (
                np.reshape(curvature, (-1, 1, 1)) * left.matrix[:, :, None] * right.matrix[:, None]
            )
            hessians[:, left.columns[:, None], right.columns] += block / 2 if i == j else block
        return hessians + hessians.swapaxes(1, 2)

    def search(self, parameters: Array, *, beside: bool) -> float:
        """Search for each unit's posterior modes at every level. See `refine.search`."""
        with np.errstate(all="ignore"):
            return search(self.top, np.arange(self.n_units), self.point(parameters), beside=beside)

    def refine(self, parameters: Array, tolerance: Tolerance) -> Refined:
        """Fit the rules to these parameters."""
        with np.errstate(all="ignore"):
            return refine(self.top, np.arange(self.n_units), self.point(parameters), tolerance)

    def _sum_into(self, parents: Array, steps: Steps | None) -> Steps | None:
        first = first_rows(parents)
        coordinates: list[Linear] = []
        links: list[Link] = []
        varying: dict[int, int] = {}
        for i, own in enumerate(self.coordinates):
            if len(own.matrix) == 1:
                constant, matrix = np.ones(len(own.columns), dtype=bool), own.matrix
            else:
                constant, matrix = constant_within(own.matrix, parents), own.matrix[first]
            links.append(Link(i, len(coordinates)))
            coordinates.append(Linear.of([(own.columns[constant], matrix[:, constant])]))
            for column, weights in zip(
                own.columns[~constant], own.matrix.T[~constant], strict=True
            ):
                if column not in varying:
                    varying[column] = len(coordinates)
                    coordinates.append(Linear.of([([column], np.ones((1, 1)))]))
                links.append(Link(i, varying[column], weights))
        if not np.array_equal(parents, np.arange(len(parents))):
            self.top = Sum(self.top, parents, links, len(self.coordinates))
        self.coordinates, self.n_units = coordinates, len(first)
        self._log_odds = [k.parent for k in links if k.child in self._log_odds]
        if steps is None:
            return None
        level, slope = (
            [k.parent for k in links if k.child == i] for i in (steps.level, steps.slope)
        )
        return replace(steps, level=level[0], slope=slope[0]) if len(level + slope) == 2 else None

    def _integrate(self, effects: Mapping[int, Effect], steps: Steps | None, stepped: bool) -> None:
        entries: dict[tuple[int, int], list[Any]] = {}
        for i, own in enumerate(self.coordinates):
            random = np.isin(own.columns, list(effects))
            for column, weights in zip(own.columns[random], own.matrix.T[random], strict=True):
                for dimension, parameter in effects[column].loadings:
                    entries.setdefault((i, dimension), []).append(([parameter], weights[:, None]))
            self.coordinates[i] = Linear.of(own.terms(~random))
        size, log_odds = len(self.coordinates), sorted(set(self._log_odds))
        self.top = Integral(self.top, self.n_units, size, list(entries), steps, log_odds * stepped)
        self._log_odds = log_odds + [size + n for n, (i, _) in enumerate(entries) if i in log_odds]
        self.coordinates += map(Linear.of, entries.values())
