"""Roots of many one-dimensional functions at once."""

from collections.abc import Callable

import numpy as np

from smdemand.numerics.arrays import Array


def bisect(is_before: Callable[[Array], Array], low: Array, high: Array, halvings: int) -> Array:
    """The point of each bracket at which `is_before` turns false."""
    width = high - low
    for _ in range(halvings):
        width = width / 2
        low = np.where(is_before(low + width), low + width, low)
    return low + width / 2
