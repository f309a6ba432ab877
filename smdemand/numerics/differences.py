"""Numerical derivatives."""

from collections.abc import Callable

import numpy as np

from smdemand.numerics.arrays import Array


def jacobian(function: Callable[[Array], Array], x: Array, steps: Array | float = 1e-6) -> Array:
    """Central differences, with the inputs along a new last axis. A step of 0 gives zeros."""
    steps = np.broadcast_to(steps, x.shape)
    moved = np.flatnonzero(steps)
    shifts = np.diag(steps)
    slopes = [(function(x + shifts[i]) - function(x - shifts[i])) / (2 * steps[i]) for i in moved]
    result = np.zeros((*np.shape(slopes[0] if slopes else function(x)), len(x)))
    for i, slope in zip(moved, slopes, strict=True):
        result[..., i] = slope
    return result
