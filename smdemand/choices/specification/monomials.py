"""Coefficients as sums of monomials, which are differentiated by rule.

A monomial is a number, times some entries of `theta`, times a *feature* of a person's unobserved
values. Normal, log-normal, latent and money-valued coefficients are all sums of these, and so are
their derivatives.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smdemand.numerics.arrays import Array

_MOST_SLOTS = 2  # A price coefficient times an amount of money.


class Feature(NamedTuple):
    """A product of nodes and of the sizes of log-normal coefficients. With neither, it is 1."""

    nodes: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    """Each by its number among the random coefficients."""

    def times(self, other: Feature) -> Feature:
        """The product of two features."""
        return Feature(*(tuple(sorted(a + b)) for a, b in zip(self, other, strict=True)))


class Monomial(NamedTuple):
    """One part of a column's coefficient, or of a derivative of it."""

    column: int
    factor: float
    slots: tuple[int, ...] = ()
    """The entries of `theta` that it multiplies."""
    feature: Feature = Feature()
    logs: tuple[int, ...] = ()
    """The multipliers whose covariates it multiplies. Only a derivative has any."""

    def times(self, other: Monomial, sign: float) -> Monomial:
        """This times another and a sign, for the same column."""
        factor, feature = sign * self.factor * other.factor, self.feature.times(other.feature)
        return Monomial(self.column, factor, self.slots + other.slots, feature)


def each_left_out(values: tuple[int, ...]) -> list[tuple[int, tuple[int, ...]]]:
    """Each value with the others, as the product rule needs them."""
    return [(value, values[:i] + values[i + 1 :]) for i, value in enumerate(values)]


class Polynomials:
    """An array whose entries are sums of monomials, without their features."""

    def __init__(
        self, monomials: Sequence[Monomial], places: Sequence[Sequence[int]], shape: tuple[int, ...]
    ) -> None:
        self.shape, self._size = shape, math.prod(shape)
        self._factors = np.array([each.factor for each in monomials])
        # A slot of -1 stands for a factor of 1.
        slots = [each.slots + (-1,) * (_MOST_SLOTS - len(each.slots)) for each in monomials]
        self._slots = np.array(slots, dtype=np.intp).reshape(-1, _MOST_SLOTS).T
        indices = np.array(places, dtype=np.intp).reshape(-1, len(shape))
        self._places = np.ravel_multi_index(tuple(indices.T), shape)

    def __call__(self, theta: Array, weights: Array | None = None) -> Array:
        """The array at `theta`; or one for each row of `weights`, which multiply the monomials."""
        values, size = np.append(theta, 1.0)[self._slots].prod(axis=0) * self._factors, self._size
        if weights is None:
            return np.bincount(self._places, values, size).reshape(self.shape)
        places = self._places + size * np.arange(len(weights))[:, None]
        sums = np.bincount(places.ravel(), (values * weights).ravel(), size * len(weights))
        return sums.reshape(-1, *self.shape)
