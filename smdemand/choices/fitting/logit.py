"""Logit probabilities and their derivatives for one panel, a cache-sized tile at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from smdemand.choices.data.panel import Panel
from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array

# The utility of a padding alternative: it adds nothing to a sum that is at least 1.
ABSENT = -40.0
_TILE = 200_000  # The most values in a tile, which then stays in the cache.
_BLOCK_NODES, _BLOCK_ODDS = 8192, 400_000  # The most nodes and odds in a block of people.


class Odds(NamedTuple):
    """Exponentiated utilities at some nodes, and the log-probability of the base rows."""

    others: Array
    """People by alternatives by tasks by nodes."""
    top: Array | float
    """What was subtracted from each utility, to keep its exponential finite."""
    total: Array
    """People by tasks by nodes: the sum over all the rows, the base included."""
    loglike: Array
    """People by nodes."""


def odds(loadings: Array, features: Array) -> Odds:
    """The odds for some people's `loadings` at their features."""
    people, width, length, count = loadings.shape
    flat, features = loadings.reshape(people, -1, count), features[:, :count]
    others = (flat @ features).reshape(people, width, length, -1)
    total = np.exp(others, out=others).sum(axis=1)
    total += 1.0
    # One logarithm serves all of a person's tasks, unless the product is too large.
    product = total.prod(axis=1, dtype=float)
    if product.max() < np.inf:
        return Odds(others, 0.0, total, -np.log(product))
    if total.max() < np.inf:
        return Odds(others, 0.0, total, -np.log(total).sum(axis=1, dtype=float))
    others = (flat @ features).reshape(others.shape)
    top = np.maximum(others.max(axis=1), 0.0)
    others = np.exp(others - top[:, None])
    total = others.sum(axis=1) + np.exp(-top)
    return Odds(others, top, total, -(np.log(total) + top).sum(axis=1, dtype=float))


class Utilities:
    """Some rows' utilities at one value of the parameters. Columns lie along the last axis."""

    def __init__(self, utility: Utility, x: Array, logs: Array, theta: Array) -> None:
        self.utility, self.logs, self.theta = utility, logs, theta
        self.x = x * utility.multipliers(theta, logs) if len(utility.masks) else x
        self.loadings = _times(self.x, utility.coefficients(theta))
        """Each row's utility, as weights on the features."""

    @cached_property
    def slopes(self) -> Array:
        """Each row's column for each direction."""
        directions = self.utility.directions
        slopes = _times(self.x, directions.weights(self.theta))
        for k, slot in enumerate(self.utility.multiplier_slots):
            slopes[..., directions.slot == slot] *= self.logs[..., k, None]
        return slopes

    def products(self, moments: Array, some: slice, n_sums: int) -> Array:
        """Weighted sums of the products of two directions, over `n_sums` equal runs of some rows.

        `moments` holds each row's weighted sums of the products of two features, in the order of
        `Utility.pairs`.
        """
        directions, pairs = self.utility.directions, self.utility.pairs
        slopes = self.slopes[some].reshape(n_sums, -1, len(directions.slot))
        moments = moments.reshape(*slopes.shape[:2], -1)
        result = np.empty((n_sums, slopes.shape[2], slopes.shape[2]))
        for feature, run in directions.runs:
            later = slice(run.start, None)
            weighted = slopes[..., later] * moments[..., pairs[feature, directions.feature[later]]]
            result[:, run, later] = slopes[..., run].swapaxes(1, 2) @ weighted
            result[:, later, run] = result[:, run, later].swapaxes(1, 2)
        return result

    def second_derivatives(self, moments: Array, some: slice, n_sums: int) -> Array | float:
        """As `products`, of the utilities' second derivatives in `theta`."""
        result: Array | float = 0.0
        x = self.x[some].reshape(n_sums, -1, self.x.shape[-1])
        for part in self.utility.second_derivatives:
            weighted = moments * self.logs[some][..., part.logs].prod(axis=-1, keepdims=True)
            sums = x.swapaxes(1, 2) @ weighted.reshape(*x.shape[:2], -1)
            weights = sums[:, part.column, self.utility.pairs[part.features]]
            result = result + part.matrix(self.theta, weights)
        return result


class Logit(Utilities):
    """A panel's differences in utility."""

    def __init__(self, utility: Utility, panel: Panel, theta: Array) -> None:
        super().__init__(utility, panel.x, panel.logs, theta)
        self.panel = panel
        self.loadings[~panel.real, 0] = ABSENT

    def blocks(self, n_nodes: int, most: int = _BLOCK_NODES) -> list[slice]:
        """Runs of at most so many people, whose nodes are handled at once."""
        people, width, length, _ = self.x.shape
        step = max(min(_BLOCK_NODES, _BLOCK_ODDS // (width * length)) // n_nodes, 1)
        step = min(step, most)
        return [slice(start, min(start + step, people)) for start in range(0, people, step)]

    def tiles(self, shape: tuple[int, ...], derivatives: bool) -> Iterator[tuple[slice, slice]]:
        """A block's people and nodes, in pieces that stay in the cache."""
        (n_people, n_nodes), (_, width, length, _) = shape, self.x.shape
        depth = length * max(width, len(self.utility.directions.slot) * derivatives)
        room = max(_TILE // depth, 16)
        people, nodes = max(room // n_nodes, 1), -(-n_nodes // -(-n_nodes // room))
        for first in range(0, n_people, people):
            for start in range(0, n_nodes, nodes):
                yield slice(first, first + people), slice(start, start + nodes)

    def task_slopes(self, slopes: Array, shares: Array, features: Array) -> Array:
        """Directions by people by tasks by nodes: utility's slopes, averaged with `shares`.

        Zeros fill the directions up to a multiple of four, on which BLAS is up to 3 times as fast.
        """
        (people, _, length, nodes), count = shares.shape, slopes.shape[-1]
        result = np.empty((count + -count % 4, people, length, nodes), shares.dtype)
        result[count:] = 0.0
        by_task = slopes.transpose(0, 2, 3, 1), shares.transpose(0, 2, 1, 3)
        np.matmul(*by_task, out=result[:count].transpose(1, 2, 0, 3))
        for feature, run in self.utility.directions.runs:
            if feature:
                result[run] *= features[:, feature, None]
        return result


def _times(array: Array, matrix: Array) -> Array:
    """`array @ matrix` as one product rather than many small ones."""
    return (array.reshape(-1, len(matrix)) @ matrix).reshape(*array.shape[:-1], -1)
