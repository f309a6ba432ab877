"""Derivatives of a log integral, as posterior moments over its nodes (Louis's identity).

Coordinates x are shifted by M u, with u standard normal. Holding u still while x and M move is
exact, but cancels badly where the data are strong; holding x + M u still fails where M is
singular. So the nodes follow the posterior: for a change D = dx + dM u they move by -A D, where
A = (I + M'HM)^-1 M'H and H is the posterior mean of the data's curvature, which, unlike the
curvature at the mode, shows the edge of a plateau. Any A gives the same exact derivatives; this one
makes the scores nearly polynomial in u, so that a small rule integrates them.
"""

from collections.abc import Mapping

import numpy as np

from smdemand.integration.modes import precision_of
from smdemand.numerics.arrays import Array
from smdemand.numerics.jets import Jet
from smdemand.numerics.newton import covariance_root


class Louis:
    """The moments for one set of derivatives.

    `outputs` maps each coordinate to differentiate in to the integrand's coordinate that it moves
    and the dimension of u that multiplies it, or -1 for none.
    """

    def __init__(
        self, outputs: Mapping[int, tuple[int, int]], shifted: list[int], dimension: int
    ) -> None:
        self.outputs, self.n_shifted = sorted(outputs), len(shifted)
        self.coordinates = shifted + sorted({i for i, _ in outputs.values()} - set(shifted))
        self.position = {i: place for place, i in enumerate(self.coordinates)}
        self.moved = np.array([self.position[outputs[o][0]] for o in self.outputs])
        self.factor = np.array([outputs[o][1] + 1 for o in self.outputs])
        self.order = dimension + 1 if self.factor.any() else 1
        self.monomials = np.triu_indices(self.order)
        index = np.zeros((self.order, self.order), dtype=np.intp)
        index[self.monomials] = index[self.monomials[::-1]] = np.arange(len(self.monomials[0]))
        self.monomial_of = index[np.ix_(self.factor, self.factor)]

    def derivatives(
        self, value: Array, jet: Jet, weights: Array, u: Array, loadings: Array, added: Array
    ) -> Jet:
        """The log integrals as a jet. `weights` is units by nodes; H[0, 0] gets `added`."""
        n_units, n_nodes = weights.shape
        size, n_shifted = len(self.coordinates), self.n_shifted
        features: Array = np.empty((size + len(jet.hess), weights.size))
        for row, i in enumerate(self.coordinates):
            features[row] = jet.grad.get(i, 0.0)
        for row, curvature in enumerate(jet.hess.values(), size):
            features[row] = curvature
        features = features.reshape(-1, n_units, n_nodes)
        basis = np.empty((len(self.monomials[0]), n_units, n_nodes))
        basis[0] = weights
        for row, (a, b) in enumerate(zip(*self.monomials, strict=True)):
            if row:
                np.multiply(basis[a], u[b - 1], out=basis[row])
        means = _moments(features, basis)
        curvatures = np.zeros((size, size, *means.shape[1:]))
        if jet.hess:
            rows, columns = np.array([[self.position[i], self.position[j]] for i, j in jet.hess]).T
            curvatures[rows, columns] = curvatures[columns, rows] = means[size:]
        mean_curvature = -curvatures[:n_shifted, :n_shifted, 0]
        mean_curvature[0, 0] += added
        precision, cross = precision_of(loadings, mean_curvature)
        root = covariance_root(precision, 1.0)
        follow = np.einsum("abn,bjn->ajn", root, np.einsum("abn,ajn->bjn", root, cross))

        stay = np.eye(n_shifted)[:, :, None] - np.einsum("ia...,aj...->ij...", loadings, follow)
        blend = np.concatenate([stay, follow]).transpose(2, 1, 0).copy()
        inputs = np.concatenate([features[:n_shifted], u]).transpose(1, 0, 2)
        np.matmul(blend, inputs, out=features[:n_shifted].transpose(1, 0, 2))
        scores = np.empty((len(self.outputs), n_units, n_nodes))
        root_weights = np.sqrt(weights)
        features[:size] *= root_weights
        for row, (moved, factor) in enumerate(zip(self.moved, self.factor, strict=True)):
            np.multiply(features[moved], u[factor - 1] if factor else 1.0, out=scores[row])
        score = np.einsum("osn,sn->os", scores, root_weights)
        hessian = _moments(scores, scores) - score[:, None] * score

        curvatures[:n_shifted] = np.einsum("ais,abqs->ibqs", stay, curvatures[:n_shifted])
        curvatures[:, :n_shifted] = np.einsum("abqs,bjs->ajqs", curvatures[:, :n_shifted], stay)
        prior = np.einsum("ais,ajs->ijs", follow, follow)
        curvatures[:n_shifted, :n_shifted] -= prior[:, :, None] * basis.sum(axis=2)
        hessian += curvatures[self.moved[:, None], self.moved, self.monomial_of]

        if self.order > 1:
            # Moving M also moves the nodes' effect on x, and the volume that they span.
            padded = np.zeros((self.order, size, n_units))
            padded[1:, :n_shifted] = follow
            crossed = padded[self.factor[:, None], self.moved]
            product = crossed * means[self.moved[:, None], self.factor]
            hessian -= product + product.swapaxes(0, 1) + crossed * crossed.swapaxes(0, 1)
            score -= padded[self.factor, self.moved]
        numbered = list(enumerate(self.outputs))
        return Jet(
            value,
            {i: score[a] for a, i in numbered},
            {(i, j): hessian[a, b] for a, i in numbered for b, j in numbered[a:]},
        )


def _moments(left: Array, right: Array) -> Array:
    """Sums over nodes of products: (a, units, nodes) and (b, units, nodes) give (a, b, units)."""
    return (left.transpose(1, 0, 2) @ right.transpose(1, 2, 0)).transpose(1, 2, 0).copy()
