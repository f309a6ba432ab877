"""Posterior means and covariances of the random effects."""

import numpy as np
from scipy import special

from smdemand.integration.hierarchy import Hierarchy
from smdemand.integration.integral import Block, Integral
from smdemand.integration.integrand import Integrand, Mixture, Point, Sum
from smdemand.numerics.arrays import Array

# The error allowed in a moment that is used only for slopes, in posterior SDs. It can be large, as
# the parameters' uncertainty is only about 1 / n of a subject's squared standard error.
_MOMENT_ERROR = 0.03


class Moments:
    """For each innermost unit, the posterior of u at every level, outermost first.

    A unit's own effects are given that it follows the curve. `zero_kind` is the chance that each
    unit of a `Mixture` does not.
    """

    def __init__(self, hierarchy: Hierarchy, parameters: Array) -> None:
        integrals, n = hierarchy.integrals, hierarchy.n_units
        size = 1 + sum(integral.dimension for integral in integrals)
        self._products = np.zeros((integrals[-1].n_units if integrals else 0, size, size))
        self.zero_kind: Array = np.zeros(0)
        with np.errstate(all="ignore"):
            self._add(
                hierarchy.top,
                np.arange(n),
                hierarchy.point(parameters),
                np.ones(n),
                np.ones((1, n)),
            )
        self.mean = self._products[:, 0, 1:]
        self.cov = self._products[:, 1:, 1:] - self.mean[:, :, None] * self.mean[:, None, :]

    def _add(
        self, integrand: Integrand, units: Array, x: Point, weights: Array, outer: Array
    ) -> None:
        """Add these evaluation points. `outer` is a 1, and then u at the levels above."""
        if isinstance(integrand, Sum):
            item, children, point = integrand.expand(units, x)
            self._add(integrand.child, children, point, weights[item], outer[:, item])
        elif isinstance(integrand, Mixture):
            own = integrand.child.evaluate_in_blocks(units, x[:-1], frozenset()).value
            chances = weights * special.expit(integrand.log_odds_given_data(units, x, own))
            found = np.bincount(units, chances, len(integrand.zeros))
            self.zero_kind = found + (self.zero_kind if len(self.zero_kind) else 0.0)
            self._add(integrand.child, units, x[:-1], weights, outer)
        elif isinstance(integrand, Integral):
            posteriors, orders = integrand.locate(units, x), integrand.orders[:, units]
            for batch in integrand.batches(posteriors, np.arange(len(units)), orders):
                nodes = integrand.nodes(posteriors, batch, orders[:, batch])
                for block in integrand.blocks(posteriors, batch, nodes, frozenset()):
                    self._add_block(integrand, block, units[block.items], weights, outer)

    def _add_block(
        self, integral: Integral, block: Block, units: Array, weights: Array, outer: Array
    ) -> None:
        weights, n_nodes = block.weights * weights[block.items, None], block.weights.shape[1]
        v = np.concatenate(
            [np.repeat(outer[:, block.items, None], n_nodes, axis=2), block.effects()]
        )
        inside = integral.integrand
        if not inside.has_integral:
            np.add.at(
                self._products, units, (v * weights).transpose(1, 0, 2) @ v.transpose(1, 2, 0)
            )
        if inside.has_integral or inside.has_mixture:
            self._add(
                inside,
                np.repeat(units, n_nodes),
                block.point,
                weights.ravel(),
                v.reshape(len(v), -1),
            )


def for_slopes(hierarchy: Hierarchy, parameters: Array) -> Hierarchy:
    """A copy for differencing posterior means, with each unit on the lowest adequate order.

    The slopes are posterior covariances, so an order is adequate if it gives the unit's moments.
    """
    coarse = hierarchy.copy()
    if len(coarse.integrals) != 1 or not coarse.integrals[0].is_product:
        return coarse
    integral, found = coarse.integrals[0], Moments(hierarchy.copy(), parameters)
    mean, cov = found.mean, found.cov
    whiten = np.linalg.inv(np.linalg.cholesky(cov + 1e-12 * np.eye(len(cov[0]))))
    chosen = full = integral.orders
    for highest in (2, 1):
        integral.orders = np.minimum(full, highest)
        rough = Moments(coarse.copy(), parameters)
        shift = np.abs(whiten @ (rough.mean - mean)[..., None])
        stretch = np.abs(whiten @ (rough.cov - cov) @ whiten.swapaxes(1, 2))
        adequate = np.maximum(shift, stretch).max(axis=(1, 2)) < _MOMENT_ERROR
        chosen = np.where(adequate, integral.orders, chosen)
    integral.orders = chosen
    return coarse
