"""Latent classes whose best coefficients are infinite, as when one never picks some product."""

from dataclasses import replace

import numpy as np

from smdemand.numerics.arrays import Array
from smdemand.numerics.likelihood import Likelihood
from smdemand.numerics.optimize import Optimum

_FLAT = 1e-4  # Less curvature than this is a standard error of 100 times an ordinary effect.
_SETTLED, _LOSS = 1e-3, 0.05  # A change in llf that is none, and one that is real.
_INVOLVED = 1e-4  # An entry of `theta` is undetermined if this share of it lies in flat directions.


def at_infinity(optimum: Optimum, likelihood: Likelihood, weight: float) -> tuple[Optimum, Array]:
    """A search that did not converge, as a maximum with some entries of `theta` at infinity.

    Those entries are returned too. If that is not why the search failed, there are none.
    """
    theta, failed = optimum.theta, (optimum, np.zeros(len(optimum.theta), dtype=bool))
    flat = optimum.curvature < _FLAT * weight
    if not (optimum.evaluation.is_finite() and flat.any()):
        return failed
    axes, curvature = optimum.axes[:, ~flat], optimum.curvature[~flat]
    slopes = optimum.evaluation.derivatives()[0].sum(axis=0) @ axes
    if optimum.curvature[0] < -_FLAT * weight or slopes**2 @ (1 / curvature) > _SETTLED * weight:
        return failed
    # A ridge of equal fits is flat both ways, but the way to infinity is flat only outward.
    outward = optimum.axes[:, flat] @ (theta @ optimum.axes[:, flat])
    points = (theta + share * outward for share in (0, 0.02, -1))
    here, further, back = (likelihood(at, derivatives=False).value / weight for at in points)
    if not (abs(further - here) < _SETTLED and here - back > _LOSS):
        return failed
    involved = (optimum.axes[:, flat] ** 2).sum(axis=1) > _INVOLVED
    return replace(optimum, converged=True, axes=axes, curvature=curvature), involved
