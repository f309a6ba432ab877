"""A covariance as a Cholesky factor to optimise, and as SDs and correlations to report.

The factor's entries are unconstrained, so an SD of zero and a correlation of one are ordinary
points: a diagonal entry is zero there, and the likelihood is even in it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smdemand.core.parameters import Parameter
from smdemand.numerics.arrays import Array
from smdemand.numerics.newton import positive_qr

_SMALL_PIVOT = 0.1  # As a share of its effect's SD.


@dataclass(frozen=True)
class Covariance:
    """The covariance of some named effects, correlated or not."""

    effects: tuple[str, ...]
    correlated: bool
    suffix: str = ""
    """Ends each parameter's name, to tell one grouping from another."""

    @cached_property
    def entries(self) -> tuple[Array, ...]:
        """The row and column in the factor of each optimised value."""
        size = len(self.effects)
        return np.tril_indices(size) if self.correlated else np.diag_indices(size)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The two effects of each reported correlation."""
        return np.triu_indices(len(self.effects) if self.correlated else 0, 1)

    def parameters(self) -> list[Parameter]:
        """The SDs, then the correlations."""
        names = self.effects
        return [Parameter(f"sd_{name}{self.suffix}", "positive", role="sd") for name in names] + [
            Parameter(f"corr_{names[i]}_{names[j]}{self.suffix}", "correlation", role="correlation")
            for i, j in zip(*self.pairs, strict=True)
        ]

    def factor(self, theta: Array) -> Array:
        """The lower-triangular factor."""
        factor = np.zeros((len(self.effects),) * 2)
        factor[self.entries] = theta
        return factor

    def to_params(self, theta: Array) -> Array:
        """SDs and correlations. An effect that does not vary has correlations of 0."""
        factor = self.factor(theta)
        sd = np.sqrt((factor**2).sum(axis=1))
        unit = factor / np.where(sd > 0, sd, 1.0)[:, None]
        return np.concatenate([sd, np.clip((unit @ unit.T)[self.pairs], -1, 1)])

    def to_theta(self, params: Array) -> Array:
        """The factor's entries, for SDs and correlations that may be singular."""
        size = len(self.effects)
        remainder = np.eye(size)
        remainder[self.pairs] = remainder[self.pairs[::-1]] = params[size:]
        factor = np.zeros((size, size))
        for j in range(size):
            if remainder[j, j] > 1e-13 and params[j] > 0:
                factor[j:, j] = remainder[j:, j] / np.sqrt(remainder[j, j])
                remainder -= np.outer(factor[:, j], factor[:, j])
        # Differencing around a singular matrix steps slightly outside the valid ones.
        if np.abs(remainder[np.ix_(params[:size] > 0, params[:size] > 0)]).max(initial=0) > 1e-2:
            raise ValueError(
                f"The correlations of {', '.join(self.effects)} cannot all hold at once: "
                f"{np.round(params[size:], 3).tolist()}. Bring some nearer to zero."
            )
        return (factor * params[:size, None])[self.entries]

    def repivoted(self, theta: Array) -> Array:
        """Nearly the same covariance, with any small pivot passed on to the last column.

        Below a small pivot the columns can turn at almost no cost, so a search crawls in a circle.
        """
        factor = self.factor(theta)
        for j in range(len(factor) - 1 if self.correlated else 0):
            rest = factor[j:, j:]
            if 0 < abs(rest[0, 0]) < _SMALL_PIVOT * max(np.linalg.norm(factor[j]), 0.5):
                rest[0] = rest[0] @ np.linalg.pinv(rest[1:], _SMALL_PIVOT) @ rest[1:]
                rest[:] = positive_qr(rest.T[None])[1][0].T
        return factor[self.entries]

    def zeroed_by(self, effect: int) -> Array:
        """The optimised values that are zero, or of no use, when this effect does not vary."""
        return np.flatnonzero((self.entries[0] == effect) | (self.entries[1] == effect))

    def vanishing(self) -> list[Array]:
        """Sets of optimised values that are all zero on some boundary: a pivot, or a whole row."""
        rows, columns = self.entries
        each = range(len(self.effects))
        pivots = [np.flatnonzero((rows == j) & (columns == j)) for j in each]
        return pivots + [np.flatnonzero(rows == j) for j in each if j and self.correlated]

    def boundary(self, theta: Array) -> tuple[Array, list[str]]:
        """Which reported parameters are on a boundary, and sentences that say so."""
        params, size = self.to_params(theta), len(self.effects)
        names = [parameter.name for parameter in self.parameters()]
        absent = params[:size] == 0
        perfect = np.abs(params[size:]) > 1 - 1e-12
        undefined = absent[self.pairs[0]] | absent[self.pairs[1]]
        notes = [f"{names[i]} is zero" for i in np.flatnonzero(absent)]
        notes += [f"{names[size + i]} is {params[size + i]:+.0f}" for i in np.flatnonzero(perfect)]
        if not notes and not np.diag(self.factor(theta)).all():
            notes = [f"The covariance of {', '.join(self.effects)} is singular"]
        return np.concatenate([absent, perfect | undefined]), notes
