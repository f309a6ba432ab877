"""Smooth equality constraints on the optimiser's parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smdemand.numerics.arrays import Array
from smdemand.numerics.differences import jacobian

# Restoring the constraints: the most Newton steps, their longest length, and the last one's.
_MOST_STEPS, _LONGEST_STEP, _LAST_STEP = 200, 0.5, 1e-12


@dataclass(frozen=True)
class Constraint:
    """`gaps(theta)` must be zero."""

    gaps: Callable[[Array], Array]

    def normals(self, theta: Array, free: Array) -> Array:
        """Constraints by parameters: the gradient of each in the free parameters."""
        return jacobian(self.gaps, theta, 1e-6 * free)

    def restore(self, theta: Array, free: Array) -> Array:
        """A nearby point that meets the constraints; NaN if none is found."""
        with np.errstate(all="ignore"):
            for _ in range(_MOST_STEPS):
                normals, gaps = self.normals(theta, free), self.gaps(theta)
                lengths = np.linalg.norm(normals, axis=1)
                if not (np.isfinite(normals).all() and np.isfinite(gaps).all() and lengths.all()):
                    break
                step = np.linalg.lstsq(normals / lengths[:, None], -gaps / lengths, rcond=None)[0]
                size = np.abs(step).max()
                theta = theta + step * min(1.0, _LONGEST_STEP / max(size, 1e-300))
                if size < _LAST_STEP * max(np.abs(theta).max(), 1.0):
                    return theta
        return np.full(len(theta), np.nan)

    def curvature(self, theta: Array, free: Array, gradient: Array) -> Array:
        """What to subtract from a Hessian, for it to hold along the constraints' curved surface."""
        multipliers = np.linalg.lstsq(self.normals(theta, free).T, gradient, rcond=None)[0]
        steps = 1e-4 * free
        second = jacobian(lambda at: multipliers @ jacobian(self.gaps, at, steps), theta, steps)
        return (second + second.T) / 2
