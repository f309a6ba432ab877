"""Error control: each unit's quadrature order rises, in each dimension, until it is accurate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from smdemand.integration.integral import Integral
from smdemand.integration.integrand import Integrand, Mixture, Point, Sum
from smdemand.integration.nodes import Posteriors
from smdemand.numerics import jets, work
from smdemand.numerics.arrays import Array, unravel_runs


class Tolerance(NamedTuple):
    """The error allowed in each unit and dimension."""

    of_units: Callable[[int], float]
    """Given the number of units at that level."""
    per_node: float = 0.0
    """The error may also be this much for each node, so that no unit takes all the work."""


_PROBE = 2.5  # Inner levels are searched this many posterior SDs to each side of an outer mode.
_FASTEST = 40.0  # The most that one further order is assumed to divide the error by.
_SKEWS = (0.02, 0.25)  # Beyond these skews, a skewed rule takes at least five nodes, then seven.
# A call costs as much as this many nodes, so a small job tries up to so many orders at once. Each
# is taken to cost this multiple of the last.
_CALL_COST, _MOST_TRIED, _COST_RATIO = 12_000, 6, 1.8
_MOST_SWEEPS, _RECHECK = 3, 0.02  # Inner dimensions are checked again after so large a change.
_DOUBT = 1.0  # How far a first rule may understate the log integral of an all-zero unit.
_MOST_WORK, _MOST_WORK_PER_UNIT = 2e7, 4000  # Evaluations in one pass: the larger of these limits.
_OUTER_NODES, _OUTER_DIMENSIONS = 4, 3  # Assumed nodes per outer dimension, for up to so many.


@dataclass(frozen=True)
class Refined:
    """Log integrals, corrected by the best rules tried, with the sizes of those corrections."""

    values: Array
    corrections: Array
    out_of_work: bool = False

    @property
    def error(self) -> float:
        """The total's error: the net correction, and an allowance for chance cancellation.

        That is the error of the rules before the correction, so it errs on the safe side.
        """
        return float(abs(self.corrections.sum()) + np.sqrt((self.corrections**2).sum()))


def search(integrand: Integrand, units: Array, x: Point, *, beside: bool) -> float:
    """Search the range of the prior for modes, and return the log mass that new ones add.

    Inner levels are searched at the outer modes. With `beside`, only inner levels are searched, to
    each side of those modes.
    """
    if isinstance(integrand, Sum) and integrand.has_integral:
        return search(integrand.child, *integrand.expand(units, x)[1:], beside=beside)
    if isinstance(integrand, Mixture):
        return search(integrand.child, units, x[:-1], beside=beside)
    if not isinstance(integrand, Integral):
        return 0.0
    gained = 0.0
    if integrand.integrand.has_integral:
        posteriors = integrand.locate(units, x)
        t, each = posteriors.modes.point, unravel_runs(posteriors.n_modes)[0]
        if beside:
            sides = np.concatenate([posteriors.modes.root, -posteriors.modes.root], axis=1)
            t, each = (t[:, None] + _PROBE * sides).reshape(len(t), -1), np.tile(each, 2 * len(t))
        gained = search(integrand.integrand, units[each], posteriors.point(each, t), beside=beside)
        if beside:
            return gained
    return gained + integrand.locate(units, x, search=True).gained


def refine(
    integrand: Integrand,
    units: Array,
    x: Point,
    tolerance: Tolerance,
    repeats: int = 1,
    shares: Array | float = 1.0,
) -> Refined:
    """Raise the orders until no unit's error is above the tolerance, or work runs out.

    `repeats` is how often the levels above evaluate each unit, and `shares` is how much of each
    unit's error reaches the total.
    """
    if isinstance(integrand, Sum):
        item, children, point = integrand.expand(units, x)
        inner = refine(
            integrand.child, children, point, tolerance, repeats, (shares + 0 * units)[item]
        )
        return replace(inner, values=np.bincount(item, inner.values))
    if isinstance(integrand, Mixture):
        # An all-zero unit needs only the accuracy that shows beside its other explanation.
        own = integrand.child.evaluate(units, x[:-1], frozenset()).value
        share = special.expit(-integrand.log_odds_given_data(units, x, own + _DOUBT))
        inner = refine(
            integrand.child, units, x[:-1], tolerance, repeats, np.maximum(share * shares, 1e-12)
        )
        return replace(inner, values=jets.value_of(integrand.mixed(units, x[-1], inner.values)))
    assert isinstance(integrand, Integral)
    integrand.is_rough = False
    posteriors = integrand.locate(units, x)
    inner, missed = Refined(np.zeros(0), np.zeros(0)), np.zeros(len(units))
    if integrand.integrand.has_integral:
        # The inner rules are fitted at a few outer nodes, which stand for the rest.
        nodes = integrand.axis_nodes(posteriors)
        owner, point = nodes.owner, posteriors.point(nodes.owner, nodes.t)

        def integrals(values: Array) -> Array:
            return replace(nodes, log_weight=nodes.log_weight + values).log_totals()

        plain = partial(integrand.integrand.evaluate, units[owner], point, frozenset())
        values = plain().value
        weights = (
            2 * integrand.dimension * np.exp(nodes.log_weight + values - integrals(values)[owner])
        )
        own_shares = np.maximum((shares + missed)[owner] * np.minimum(weights, 1), 1e-12)
        often = repeats * _OUTER_NODES ** min(integrand.dimension, _OUTER_DIMENSIONS)
        inner = refine(integrand.integrand, units[owner], point, tolerance, often, own_shares)
        inner = replace(inner, corrections=inner.corrections / (2 * integrand.dimension))
        missed = integrals(inner.values) - integrals(plain().value)
    cost = repeats * integrand.integrand.work
    budget = max(_MOST_WORK / cost, _MOST_WORK_PER_UNIT * len(units) / integrand.integrand.work)
    allowed = np.outer(
        [tolerance.of_units(integrand.n_units), tolerance.per_node * cost],
        1 / (shares + 0 * missed),
    )
    own = _OrderSearch(integrand, posteriors, allowed, budget).run()
    corrections = np.concatenate([inner.corrections, (own.corrections * shares).ravel()])
    return Refined(own.values + missed, corrections, inner.out_of_work or own.out_of_work)


class _OrderSearch:
    """The search for one level's quadrature orders."""

    def __init__(
        self, integral: Integral, posteriors: Posteriors, tolerance: Array, budget: float
    ) -> None:
        self.integral, self.posteriors = integral, posteriors
        (self.tolerance, self.per_node), self.budget, self.out_of_work = tolerance, budget, False
        self.orders = integral.orders[:, posteriors.units]
        if posteriors.shapes is not None:
            # A skewed rule can get the mass right with too few nodes to get the moments right.
            skew = np.abs(posteriors.shapes[:, 1])
            least = np.searchsorted(_SKEWS, skew) + 1
            self.orders[: len(skew)] = np.maximum(self.orders[: len(skew)], least)
        self.values = self._integrate(np.arange(len(posteriors.units)), self.orders)

    def run(self) -> Refined:
        """Settle every dimension, innermost first."""
        corrections = np.zeros(self.orders.shape)
        unchecked = np.ones(self.orders.shape, dtype=bool)
        for _ in range(_MOST_SWEEPS):
            for j in reversed(range(len(self.orders) - self.integral.ends_in_parabola)):
                active = np.flatnonzero(unchecked[j])
                unchecked[j], last = False, np.zeros(len(self.values))
                while len(active) and not work.current().is_spent:
                    before = self.values[active]
                    corrections[j, active], unsettled = self._try_higher(j, active, last)
                    # After a large change, the inner dimensions may be evaluated in new regions.
                    moved = np.abs(self.values[active] - before) > np.maximum(
                        _RECHECK, self.tolerance[active]
                    )
                    unchecked[j + 1 :, active[moved]] = True
                    active = active[unsettled]
        orders = self.integral.orders.copy()
        np.maximum.at(orders.T, self.posteriors.units, self.orders.T)
        self.integral.orders = orders
        values = self.values + corrections.sum(axis=0)
        if work.current().is_spent:
            return Refined(values, np.full(corrections.shape, np.nan), True)
        return Refined(values, corrections, self.out_of_work)

    def _try_higher(self, j: int, active: Array, last: Array) -> tuple[Array, Array]:
        """Move to the lowest order that agrees with all those tried above it.

        `last` holds each unit's error at the order below, and is updated.
        """
        sizes_by_order, orders = self.integral.sizes_by_order, self.orders[:, active]
        top = len(sizes_by_order) - 1
        integrand = self.integral.integrand
        cost = sizes_by_order[orders].prod(axis=0).sum() * integrand.work * integrand.node_cost
        n_tried = int(np.clip(np.log(_CALL_COST / cost) / np.log(_COST_RATIO), 1, _MOST_TRIED))
        higher = np.minimum(orders[j] + np.arange(1, n_tried + 1)[:, None], top)
        tried = np.tile(orders, n_tried)
        tried[j] = higher.ravel()
        found = self._integrate(np.tile(active, n_tried), tried).reshape(n_tried, -1)
        values = np.vstack([self.values[active], found])
        gaps = values[-1] - values[:-1]
        # Two orders can agree by chance, so the error is assumed to fall at a limited rate.
        sizes = np.abs(gaps)
        for row in range(n_tried):
            below = sizes[row - 1] if row else last[active]
            sizes[row] = np.maximum(sizes[row], below / _FASTEST)
        last[active] = sizes[-1]
        nodes = self.integral.n_nodes(self.posteriors, np.tile(active, n_tried), tried).reshape(
            n_tried, -1
        )
        allowed = np.maximum(self.tolerance[active], self.per_node[active] * nodes)
        steps = ((sizes > allowed) * np.arange(1, n_tried + 1)[:, None]).max(axis=0)
        steps = np.minimum(steps, top - 1 - orders[j])
        proposed = self.orders.copy()
        proposed[j, active] += steps
        if sizes_by_order[proposed].prod(axis=0).sum() > self.budget:
            self.out_of_work = True
            return gaps[0], np.zeros(len(active), dtype=bool)
        each = np.arange(len(active))
        self.orders, self.values[active] = proposed, values[steps, each]
        return gaps[np.minimum(steps, n_tried - 1), each], steps == n_tried

    def _integrate(self, items: Array, orders: Array) -> Array:
        return self.integral.integrate(self.posteriors, items, orders, frozenset()).value
