"""The integral of each unit's likelihood over its normal random effects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from smdemand.integration import rules, steps
from smdemand.integration.integrand import Integrand, Point, select
from smdemand.integration.louis import Louis
from smdemand.integration.modes import (
    MOST_STEPS,
    Modes,
    distinct,
    find_modes,
    of_items,
    precision_of,
)
from smdemand.integration.nodes import (
    Nodes,
    Posteriors,
    measure_shapes,
    nodes_by_mode,
    point_nodes,
    product_nodes,
)
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array, first_rows, members, run_starts, split_by
from smdemand.numerics.jets import Jet
from smdemand.numerics.newton import covariance_root, positive_qr, solve, times
from smdemand.numerics.threads import in_threads, n_pieces

MOST_PRODUCT_DIMENSIONS = 5
_NODES_AT_ONCE = (100_000, 200_000)  # The fewest nodes that are split in batches; the most in one.
# Nodes per call of the integrand, which keeps its arrays in the cache; the multiple of that for an
# integrand that holds an integral; and the fewest.
_BLOCK, _NESTED_BLOCKS, _LEAST_BLOCK = 14_000, 30, 200.0
_SHAPED_FROM = 250  # From this many units, fitting the rules to skewed posteriors repays its cost.
# The search for modes ends at these squared Newton steps: innermost, outer, and under Laplace.
_MODE_TOLERANCE, _OUTER_MODE_TOLERANCE, _LAPLACE_MODE_TOLERANCE = 0.01, 0.1, 1e-21
_MOST_OUTER_STEPS = 15  # Each step of an outer search integrates the inner level.
_SEARCH_STARTS = np.array([-4.5, -1.5, 1.5, 4.5])  # Where other modes are sought, in prior SDs.
_FURTHEST_START = 40  # No search starts further out than this many prior SDs.
_OUTER_GUIDE = 16.0  # The steepest step that an outer search for modes sees, in prior SDs.


@dataclass(frozen=True)
class Block:
    """Some integrals, evaluated on a rectangle of integrals by nodes."""

    which: Array
    items: Array
    value: Array
    """The log integrals."""
    weights: Array
    """The nodes' posterior probabilities."""
    t: Array
    rotation: Array
    point: Point
    jet: Jet

    def effects(self) -> Array:
        """u at each node."""
        if self.rotation.shape[-1] == 1:
            return np.tensordot(self.rotation[..., 0], self.t, axes=1)
        return times(self.rotation[..., None], self.t)

    def differentiate(self, louis: Louis, posteriors: Posteriors) -> Jet:
        """The log integrals with their derivatives."""
        loadings = of_items(posteriors.loadings, self.items)
        loadings = np.einsum("ib...,ab...->ia...", loadings, self.rotation)
        return louis.derivatives(
            self.value,
            self.jet,
            self.weights,
            self.effects(),
            loadings,
            posteriors.step_curvature[self.items],
        )


class Integral(Integrand):
    """An integrand with some coordinates shifted by M u, averaged over a standard normal u.

    Its coordinates are the integrand's `size`, then the `entries` of M as (coordinate, dimension).
    It keeps each unit's last modes as starting values, and its quadrature `orders` by dimension.
    `log_odds` are the coordinates in the units of a logistic part whose steps the rules resolve:
    `own_steps`, or else those of the integral inside.
    """

    def __init__(
        self,
        integrand: Integrand,
        n_units: int,
        size: int,
        entries: Sequence[tuple[int, int]],
        own_steps: steps.Steps | None = None,
        log_odds: Sequence[int] = (),
    ) -> None:
        self.integrand, self.n_units, self.size, self.entries = integrand, n_units, size, entries
        self.coordinates = sorted({i for i, _ in entries})
        self.dimension = 1 + max(k for _, k in entries)
        self.steps, self.log_odds = own_steps, log_odds
        self._is_stepped = self.coordinates[0] in log_odds
        # The inner rules suit the true steps, so an outer search softens them only where it must.
        self._were_cut = np.ones(n_units, dtype=bool)
        self.is_product = self.dimension <= MOST_PRODUCT_DIMENSIONS
        self.sizes_by_order = rules.NODES if self.is_product else rules.SOBOL_NODES
        self.orders = np.ones((self.dimension if self.is_product else 1, n_units), dtype=np.intp)
        self.is_centred = self.is_product and not integrand.has_integral
        """Whether each dimension is centred on its conditional modes, which takes searches."""
        self.is_rough = False
        """Whether the rule is the cheapest that gives a Newton step, as it is until refined."""
        if self.is_centred:
            self.orders[0] = 2
        last = self.coordinates[self.dimension - 1 :]
        self.ends_in_parabola = self.is_product and len(last) == 1 and integrand.is_quadratic(*last)
        """Whether the last dimension is exactly normal, so that three nodes give every moment."""
        if self.ends_in_parabola:
            self.orders[-1] = 1
        leading = enumerate(self.coordinates[: min(self.dimension, 2)])
        self._searched = [j for j, i in leading if not integrand.is_unimodal(i)]
        self.shaped = self.is_centred and n_units >= _SHAPED_FROM
        self.shaped &= self.dimension > self.ends_in_parabola
        self.tolerance = _OUTER_MODE_TOLERANCE if integrand.has_integral else _MODE_TOLERANCE
        # Each mode is kept as a quadratic in the coordinates, which stays valid when M changes.
        self._n_modes = np.ones(n_units, dtype=np.intp)
        self._linear = np.zeros((len(self.coordinates), n_units))
        self._curvature = np.zeros((len(self.coordinates), *self._linear.shape))
        self.multimodal = np.zeros(n_units, dtype=bool)
        """Units that have had several modes. Such modes come and go, so each call searches."""
        self.twins: Array | None = None
        """Each outermost unit's first copy, if some have the same data. One stands for them all."""
        self._louis: dict[frozenset[int], Louis] = {}

    @property
    def work(self) -> float:
        return self.integrand.work * self.sizes_by_order[self.orders].prod(axis=0).mean()

    @property
    def has_integral(self) -> bool:
        return True

    def is_unimodal(self, coordinate: int) -> bool:
        return self.integrand.is_unimodal(coordinate)

    def use_laplace(self) -> None:
        """Use one node per unit. That needs exact modes, and gives no derivatives."""
        self.orders, self.tolerance = np.zeros_like(self.orders), _LAPLACE_MODE_TOLERANCE
        self._is_stepped = self.shaped = False

    def cover_lost_modes(self) -> None:
        """Give panels to outer units with several modes, which can be lost between searches."""
        if self.is_product and not self.is_centred:
            self.orders = self.orders.copy()
            self.orders[0] = np.maximum(self.orders[0], rules.FIRST_PANEL * self.multimodal)

    def evaluate(self, units: Array, x: Point, wrt: frozenset[int]) -> Jet:
        posteriors = self.locate(units, x)
        return self.integrate(posteriors, np.arange(len(units)), self.orders[:, units], wrt)

    def locate(self, units: Array, x: Point, *, search: bool = False) -> Posteriors:
        """Find the modes, starting from the last ones and, with `search`, from across the prior."""
        loadings, rotation = self._triangular_loadings(x)
        x = list(x[: self.size])
        guide, guide_x = self._guide(units, x, loadings)
        base = np.empty((len(self.coordinates), len(units)))
        for row, i in enumerate(self.coordinates):
            base[row] = guide_x[i]
        n_modes = self._n_modes[units]
        item, start = self._starts(units, base, guide, search)
        modes = find_modes(
            self.integrand,
            units[item],
            select(guide_x, item),
            self.coordinates,
            of_items(guide, item),
            start,
            tolerance=self.tolerance,
            maxiter=_MOST_OUTER_STEPS if self.integrand.has_integral else MOST_STEPS,
        )
        gained = 0.0
        if len(item) > len(units):
            known = np.fmax.reduceat(modes.value[: n_modes.sum()], run_starts(n_modes))
            kept = distinct(item, modes, several=bool(self.orders.any()))
            item, modes = item[kept], modes[kept]
            n_modes = np.bincount(item)
            gained = float(np.nansum(modes.value[run_starts(n_modes)] - known))
            self.multimodal = self.multimodal | (np.bincount(units, n_modes > 1, self.n_units) > 0)
        if len(units) == self.n_units and np.isfinite(modes.value).all():
            self._remember(units, n_modes, modes, base.take(item, axis=1), of_items(guide, item))

        posteriors = Posteriors(
            units, x, self.coordinates, loadings, rotation, modes, n_modes, gained
        )
        if self._is_stepped and not search:
            posteriors = self._cut(posteriors)
        if search or not self.shaped:
            return posteriors
        dimensions = self.dimension - self.ends_in_parabola
        return replace(posteriors, shapes=measure_shapes(self.integrand, posteriors, dimensions))

    def _guide(self, units: Array, x: Point, loadings: Array) -> tuple[Array, Point]:
        """The loadings and point that a search sees. Newton's method needs a step softened."""
        if not self._is_stepped:
            return loadings, x
        steepest = steps.SHARP if self.steps else _OUTER_GUIDE
        soft = steepest / np.maximum(loadings[0, 0], steepest)
        soft = soft if self.steps else np.where(self._were_cut[units], soft, 1.0)
        guide, guide_x = loadings + 0 * soft, list(x)
        guide[0] *= soft
        for i in self.log_odds:
            guide_x[i] = x[i] * (soft if len(soft) > 1 else soft[0])
        return guide, guide_x

    def _starts(
        self, units: Array, base: Array, loadings: Array, search: bool
    ) -> tuple[Array, Array]:
        """Each search's evaluation point and start: the known modes first, and then any others."""
        item, kept = members(self._n_modes, units)
        curvature, loading = self._curvature.take(kept, axis=2), of_items(loadings, item)
        gradient = self._linear.take(kept, axis=1) - times(curvature, base.take(item, axis=1))
        root = covariance_root(precision_of(loading, curvature)[0], 1.0)
        start = solve(root, times(loading.swapaxes(0, 1), gradient))
        start = np.clip(start, -_FURTHEST_START, _FURTHEST_START)
        doubtful = np.flatnonzero(search | self.multimodal[units] & self.is_centred)
        for j in self._searched if len(doubtful) else []:
            main = start[:, run_starts(self._n_modes[units])[doubtful]]
            wide = np.repeat(main, len(_SEARCH_STARTS), axis=1)
            wide[j] = np.tile(_SEARCH_STARTS, len(doubtful))
            start = np.hstack([start, wide])
            item = np.append(item, np.repeat(doubtful, len(_SEARCH_STARTS)))
        return item, start

    def _cut(self, posteriors: Posteriors) -> Posteriors:
        if self.steps:
            return steps.cut_by_own(posteriors, self.steps)
        posteriors = steps.cut_by_inner(posteriors, self.integrand)
        self._were_cut = self._were_cut.copy()
        self._were_cut[posteriors.units] = posteriors.cuts.counts > 0 if posteriors.cuts else False
        return posteriors

    def integrate(
        self, posteriors: Posteriors, items: Array, orders: Array, wrt: frozenset[int]
    ) -> Jet:
        """The log integrals at some evaluation points, with the given quadrature orders."""
        if self.twins is None:
            return self._integrate(posteriors, items, orders, wrt)
        kind = split_by(self.twins[posteriors.units[items]], orders.T)
        some = first_rows(kind)
        return jets.take(self._integrate(posteriors, items[some], orders[:, some], wrt), kind)

    def _integrate(
        self, posteriors: Posteriors, items: Array, orders: Array, wrt: frozenset[int]
    ) -> Jet:
        louis = self._louis_for(wrt) if wrt else None
        inner = frozenset(louis.coordinates if louis else ())

        def of_batch(batch: Array) -> list[tuple[Array, Jet | Array]]:
            nodes = self.nodes(posteriors, items[batch], orders[:, batch], values_only=not wrt)
            if nodes.complete:
                return [(batch, nodes.log_totals())]
            return [
                (batch[each.which], each.differentiate(louis, posteriors) if louis else each.value)
                for each in self.blocks(posteriors, items[batch], nodes, inner)
            ]

        batches = self.batches(posteriors, items, orders)
        found = in_threads(of_batch, batches, self.integrand.n_threads)
        return jets.assemble(len(items), [*pieces for pieces in found])

    def n_nodes(self, posteriors: Posteriors, items: Array, orders: Array) -> Array:
        """About how many nodes these evaluation points have at these orders."""
        sizes = self.sizes_by_order[orders]
        n_breaks = (~np.isnan(posteriors.breaks[0][items])).sum(axis=1) if self.is_centred else 1
        n_steps = posteriors.cuts.counts[items] if posteriors.cuts else 0
        panels = (n_breaks + n_steps + 1) * rules.PANEL_SIZES[orders[0]]
        first = np.where(n_breaks + n_steps > 1, panels, sizes[0])
        if posteriors.cuts:
            pieces = np.maximum(n_steps - 1, 1) * rules.TRUNCATED_SIZES.take(orders[0], mode="clip")
            first = np.where(posteriors.cuts[items].are_truncated(orders[0]), pieces, first)
        return (
            first * sizes[1:].prod(axis=0) * (1 if self.is_centred else posteriors.n_modes[items])
        )

    def batches(self, posteriors: Posteriors, items: Array, orders: Array) -> list[Array]:
        """Places among the evaluation points, in groups whose nodes are laid together."""
        sizes = self.n_nodes(posteriors, items, orders)
        # Multimodal integrals take a slower path, so group them. Also group similar lengths.
        lengths = self.integrand.lengths(posteriors.units[items])
        order = np.lexsort((lengths, posteriors.n_modes[items]))
        total = sizes.sum()
        batches = run_starts(sizes[order]) * n_pieces(total, *_NODES_AT_ONCE) // total
        if total > _BLOCK:
            batches += posteriors.n_modes[items[order]] > 1
        # The slowest go first, so that threads end together.
        return np.split(order, np.flatnonzero(np.diff(batches)) + 1)[::-1]

    def nodes(
        self, posteriors: Posteriors, items: Array, orders: Array, *, values_only: bool = False
    ) -> Nodes:
        """The nodes of one batch of evaluation points."""
        if not self.is_centred:
            return nodes_by_mode(posteriors, items, partial(self._around_modes, orders))
        return product_nodes(
            self.integrand,
            posteriors,
            items,
            orders,
            centre=bool(orders.any()),
            ends_in_parabola=self.ends_in_parabola,
            values_only=values_only,
            rough=self.is_rough,
        )

    def axis_nodes(self, posteriors: Posteriors) -> Nodes:
        """Two nodes on each axis of each mode."""

        def rule(single: Posteriors, items: Array, _: Array) -> Nodes:
            return point_nodes(single, items, np.full(len(items), 2 * self.dimension))

        return nodes_by_mode(posteriors, np.arange(len(posteriors.units)), rule)

    def _around_modes(
        self, orders: Array, posteriors: Posteriors, items: Array, source: Array
    ) -> Nodes:
        """A rule that follows each mode's normal fit. `source` picks each item's `orders`."""
        orders = orders[:, source]
        if self.is_product:
            return product_nodes(self.integrand, posteriors, items, orders, rough=self.is_rough)
        if self.is_rough and self.integrand.has_integral:
            return point_nodes(posteriors, items, np.full(len(items), 2 * self.dimension))
        return point_nodes(posteriors, items, rules.SOBOL_NODES[orders[0]])

    def blocks(
        self, posteriors: Posteriors, items: Array, nodes: Nodes, wrt: frozenset[int]
    ) -> Iterator[Block]:
        """The integrand on these evaluation points' nodes, a block at a time."""
        size = _BLOCK * (_NESTED_BLOCKS if self.integrand.has_integral else 1) / self.integrand.work
        for which, t, log_weight in nodes.blocks(len(items), max(size, _LEAST_BLOCK)):
            item = np.repeat(items[which], t.shape[2])
            point = posteriors.point(item, t.reshape(len(t), -1))
            jet = self.integrand.evaluate(posteriors.units[item], point, wrt)
            log_weight += jet.value.reshape(log_weight.shape)
            highest = log_weight.max(axis=1, keepdims=True)
            weights = jets.exp(log_weight - highest)
            total = weights.sum(axis=1, keepdims=True)
            value = (highest + np.log(total))[:, 0]
            rotation = of_items(posteriors.rotation, items[which])
            yield Block(which, items[which], value, weights / total, t, rotation, point, jet)

    def _triangular_loadings(self, x: Point) -> tuple[Array, Array]:
        values = x[self.size :]
        n = max(np.size(value) for value in values)
        transposed = np.zeros((n, self.dimension, len(self.coordinates)))
        for (i, k), value in zip(self.entries, values, strict=True):
            transposed[:, k, self.coordinates.index(i)] = value
        rotation, upper = positive_qr(transposed)
        return upper.transpose(2, 1, 0).copy(), rotation.transpose(1, 2, 0).copy()

    def _remember(
        self, units: Array, n_modes: Array, modes: Modes, base: Array, loadings: Array
    ) -> None:
        if not np.bincount(units, minlength=self.n_units).all():
            return
        if self.integrand.has_integral:
            modes = modes.as_maxima(loadings)
        at_mode = base + times(loadings, modes.point)
        order = np.argsort(np.repeat(units, n_modes), kind="stable")
        self._n_modes = n_modes[np.argsort(units)]
        self._linear = (modes.gradient + times(modes.curvature, at_mode)).take(order, axis=1)
        self._curvature = modes.curvature.take(order, axis=2)

    def _louis_for(self, wrt: frozenset[int]) -> Louis:
        if wrt not in self._louis:
            outputs = {i: (i, -1) if i < self.size else self.entries[i - self.size] for i in wrt}
            self._louis[wrt] = Louis(outputs, self.coordinates, self.dimension)
        return self._louis[wrt]
