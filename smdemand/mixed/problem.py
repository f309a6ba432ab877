"""A sample's likelihood at each limit, and the tests of where a search is heading."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from smdemand.core.design import orthogonalizer
from smdemand.integration.estimation import Space
from smdemand.integration.hierarchy import Hierarchy, Level, Linear, ZeroUnits
from smdemand.integration.marginal import Laplace, Marginal
from smdemand.mixed.cells import Cells
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.sample import Sample
from smdemand.mixed.separation import saturated_directions
from smdemand.mixed.starts import Starts
from smdemand.mixed.thresholds import Stepping
from smdemand.numerics.arrays import (
    Array,
    combine_codes,
    constant_within,
    first_rows,
    rows_of,
    split_by,
    unravel_runs,
)

# Log-odds run over this many times the range of the other predictors: those of a logistic part,
# and those of a mixture.
_LOG_ODDS_SIZE, _MIXTURE_SIZE = 4.0, 2.0
# Cells are padded to the longest, so one is cut up if it passes both this and thrice the mean.
_LONGEST_CELL = 32


class Problem(Sample):
    """Rows grouped into cells and units, from which the likelihood is built."""

    @cached_property
    def starts(self) -> Starts:
        """Starting values from the data."""
        with np.errstate(all="ignore"):
            return Starts(self)

    def layout(self, limits: Iterable[str] = ()) -> MixedLayout:
        """The layout, with `theta` scaled so that a unit step moves a predictor by about one."""
        layout, logistic = MixedLayout(self.spec, list(limits)), self.logistic
        scaling, index = layout.scaling, layout.index
        for part, matrix in self.matrices.items():
            scaling[np.ix_(index[part], index[part])] = orthogonalizer(matrix)
        blocks = zip(layout.covariances, layout.entries, self.nesting.matrices, strict=True)
        for covariance, entries, matrix in blocks:
            scaling[entries, entries] = 1 / np.abs(matrix).max(axis=0)[covariance.entries[0]]
        if logistic and logistic.part.name not in layout.renamed:
            matrix = np.column_stack([self.matrices[logistic.part.name], logistic.regressor])
            both = np.append(index[logistic.part.name], index[logistic.slope.name])
            scaling[np.ix_(both, both)] = _LOG_ODDS_SIZE * orthogonalizer(matrix)
        if self.mixture:
            scaling[index[self.mixture.name]] *= _MIXTURE_SIZE
        for shape in self.spec.curve.shapes:
            scaling[index[shape.name]] *= shape.step
        for part in self.spec.curve.parts:
            if not part.is_log:
                scaling[layout.of_part(part.name)] *= self.starts.sizes[part.name]
        return layout

    def space(self, layout: MixedLayout, held: Mapping[str, float], theta: Array) -> Space:
        """The bounds, the boundaries that a maximum may lie on, and the `held` parameters."""
        lower, boundaries = np.full(layout.size, -np.inf), []
        for name in self.attainable_limits:
            lower[layout.index[name]] = 0.0
            boundaries.append(layout.index[name])
        for covariance, entries in zip(layout.covariances, layout.entries, strict=True):
            boundaries += [entries[some] for some in covariance.vanishing()]
        fixed, (zeros, constraint) = ~layout.reported, layout.constraint(held)
        fixed[zeros] = True
        # The likelihood has a corner where inner groups share a threshold, so a search stays there.
        if not theta[shared := self.stepping.inner_entries(layout)].any():
            fixed[shared] = True
        frozen = self.frozen(layout, theta).T @ layout.scaling
        return Space(lower, fixed, boundaries, constraint, frozen)

    def frozen(self, layout: MixedLayout, theta: Array) -> Array:
        """Columns: the changes of the working vector that a mixture's boundary leaves idle."""
        directions, found = dict(self.unseen), [np.zeros((layout.size, 0))]
        if self.mixture:
            coefficients = layout.scaling[layout.index[self.mixture.name]] @ theta
            directions[self.mixture.name] = saturated_directions(self.series_matrix, coefficients)
        for part, columns in directions.items():
            found.append(np.eye(layout.size)[:, layout.index[part]] @ columns)
        return np.hstack(found)

    def likelihood(self, layout: MixedLayout, *, laplace: bool = False) -> Marginal:
        """A new likelihood, with the coarsest rules."""
        cells, rows = self.cells

        def term(name: str) -> tuple[Array, Array]:
            matrix = self.matrices[name][rows] if name in self.matrices else np.ones((1, 1))
            return layout.index[name], matrix

        terms = [list(map(term, names)) for names in cells.coordinates]
        moves = {
            part: [i for i, names in enumerate(cells.coordinates) if part in names]
            for part in self.spec.varying
        }
        levels = self.nesting.hierarchy_levels(rows, moves, layout.entries, flat=laplace)
        for depth in self.stepping.depths * (not laplace):
            levels[-1 - depth] = replace(levels[-1 - depth], is_stepped=True)
        if self.mixture:
            levels = self._with_mixture(levels, rows, layout.index[self.mixture.name], laplace)
        steps = None
        if self.stepping.thresholds and self.logistic:
            centres = self.stepping.thresholds.centres[self.innermost[rows], None]
            terms[0].append((layout.index[self.logistic.slope.name], centres))
            steps = None if laplace else self.stepping.thresholds.steps
        coordinates = list(map(Linear.of, terms))
        hierarchy = Hierarchy(cells, len(rows), coordinates, layout.size, levels, steps)
        if len(hierarchy.integrals) > 1 and not self.mixture and self.spec.family.has_zeros:
            # A series of zeros has a low level or a high rate, and which one varies by outer node.
            hierarchy.integrals[-1].multimodal = self.only_zeros(self.innermost)
        if hierarchy.integrals:
            hierarchy.integrals[0].twins = self._twins
        if not (laplace and self.spec.blocks):
            return Marginal(hierarchy, layout.transform)
        hierarchy.integrals[0].use_laplace()
        return Laplace(hierarchy, layout.transform)

    def _with_mixture(
        self, levels: list[Level], rows: Array, index: Array, laplace: bool
    ) -> list[Level]:
        """The levels, with the series' mixture outside every effect that is a series' own."""
        series = self.series[rows]
        inside = sum(constant_within(series, level.units) for level in levels) * (not laplace)
        if inside and constant_within(levels[inside - 1].units, series):
            levels, own = [*levels[: inside - 1], *levels[inside:]], levels[inside - 1]
            inside -= 1
        else:
            own = Level(series, [])
        log_odds = Linear.of([(index, self.series_matrix)])
        mixture = ZeroUnits(log_odds, self.all_zero, self.spec.family.has_zeros)
        return [*levels[:inside], replace(own, mixture=mixture), *levels[inside:]]

    @cached_property
    def _twins(self) -> Array | None:
        """Each subject's first copy. Those with only zeros are often alike, and costly."""
        twins, seen = np.arange(self.units.max() + 1), dict[bytes, int]()
        empty = np.flatnonzero(self.only_zeros(self.units))
        rows, owner = rows_of(self.units, empty)
        groups = [level.units for level in self.nesting.levels]
        groups += [self.series] if self.mixture else []
        columns = [self.x, self.y, *self.matrices.values(), *self.nesting.matrices]
        table = np.column_stack([each[rows] for each in columns])
        codes = np.column_stack([each[rows] for each in groups])
        starts = np.searchsorted(owner, np.arange(len(empty) + 1))
        for subject, own in zip(empty, starmap(slice, pairwise(starts)), strict=True):
            key = table[own].tobytes() + (codes[own] - codes[own].min(axis=0)).tobytes()
            twins[subject] = seen.setdefault(key, subject)
        return twins if len(seen) < len(empty) else None

    @cached_property
    def ambiguous_share(self) -> float:
        """The share of series that a low level or a high rate could explain.

        They have only zeros, unless a mixture explains that, or one other answer where x is not 0.
        """
        series = self.series if self.mixture else self.innermost
        others = ~self.spec.family.is_zero(self.y)
        count, at_origin = (np.bincount(series, rows) for rows in (others, others & (self.x == 0)))
        is_lone = (count == 1) & (at_origin == 0) & (np.bincount(series) > 2)
        return float((is_lone | (count == 0) & (not self.mixture)).mean())

    @cached_property
    def rows_on_curve(self) -> Array:
        """False for the rows of an all-zero series where zeros have a density."""
        if self.mixture and not self.spec.family.has_zeros:
            return ~self.all_zero[self.series]
        return np.ones(len(self.y), dtype=bool)

    @cached_property
    def cells(self) -> tuple[Cells, Array]:
        """The cells, and the first row of each."""
        cells, spec = self.innermost, self.spec
        if spec.blocks:
            cells = combine_codes(cells, self.series) if self.mixture else cells
            for matrix in (*self.matrices.values(), *self.nesting.matrices):
                cells = split_by(cells, matrix)
        order, sizes = np.lexsort((self.x, cells)), np.bincount(cells)
        if sizes.max() > (longest := int(max(_LONGEST_CELL, 3 * sizes.mean()))):
            cells = cells.copy()
            cells[order] = combine_codes(cells[order], unravel_runs(sizes)[1] // longest)
        origin = (
            self.stepping.thresholds.centres[self.innermost] if self.stepping.thresholds else 0.0
        )
        terms = spec.family.terms(self.y, self.x, self.rows_on_curve, origin)
        return Cells(spec.curve, spec.family, terms, self.x, cells, order), first_rows(cells)

    # Limits

    @cached_property
    def attainable_limits(self) -> list[str]:
        """The shapes whose limit is a bound of their working value, which a search can reach."""
        return [name for name, shape in self.spec.shapes.items() if shape.link == "inverse"]

    @cached_property
    def stepping(self) -> Stepping:
        """The steps of the logistic part, if there is one."""
        return Stepping(self)

    def is_noiseless(self, layout: MixedLayout, theta: Array) -> bool:
        """Whether sigma is vanishing because the effects alone can fit every answer."""
        n_effects = sum(level.units.max() * level.width for level in self.nesting.levels)
        if (self.spec.family.is_exact(self.y) & self.rows_on_curve).sum() > n_effects:
            return False
        log_sigma = self.matrices["sigma"] @ (layout.scaling @ theta)[layout.index["sigma"]]
        return bool(log_sigma.max() < np.log(self.starts.sigma / 10))

    def is_degenerate(self, layout: MixedLayout, theta: Array) -> bool:
        """Whether some typical curve is near a form that no finite parameters give."""
        working, rows, sizes = layout.scaling @ theta, self.cells[1], self.starts.sizes
        predictors = [self.matrices[part][rows] @ working[layout.index[part]] for part in sizes]
        return self.spec.curve.is_degenerate(predictors, list(sizes.values()), self._distinct_x)

    @cached_property
    def _distinct_x(self) -> Array:
        return np.unique(self.x)
