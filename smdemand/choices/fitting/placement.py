"""How a rule's points are moved to where each person's posterior lies."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import interpolate, special

from smdemand.numerics.arrays import Array

type Placement = Callable[[slice, Array], tuple[Array, Array]]
"""From some people and their points, to their nodes and the log of each node's volume."""

LEVELS = np.linspace(-5, 5, 11)
"""The values of the price's node at which the other nodes' modes are found."""
_FINE = np.linspace(LEVELS[0], LEVELS[-1], 4001)
# Where a large price coefficient makes choices certain, the mode is on a sharp edge of a wide
# posterior. So this share of each variance is the prior's.
_PRIOR_SHARE = 0.02


def at_modes(modes: Array, roots: Array) -> Placement:
    """Points centred on each mode, and scaled by the root of the covariance there."""
    log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1, keepdims=True)

    def place(some: slice, points: Array) -> tuple[Array, Array]:
        nodes = roots[some] @ points
        nodes += modes[some, :, None]
        return nodes, log_volumes[some]

    return place


def along_price(price: int, modes: Array, roots: Array, log_densities: Array) -> Placement:
    """Points for a posterior that narrows or bends along the node of a coefficient such as price's.

    In willingness-to-pay space that node scales all of utility, so the larger it is, the narrower
    are the other nodes. A log-normal's node trades off against them along a curve. They are
    therefore placed given its value, by splines through their modes and roots at `LEVELS`. The
    arguments run over people and then levels.
    """
    n_people, n_levels, dimension = modes.shape
    sds = np.diagonal(roots, axis1=2, axis2=3)
    coarse = slice(None, None, 20)
    marginal = np.nan_to_num(log_densities + np.log(sds).sum(axis=2), nan=-1e6, neginf=-1e6)
    marginal = marginal - marginal.max(axis=1, keepdims=True)
    # The root tames the drop at the far levels, which would make a spline ring.
    weights = special.softmax(-((np.sqrt(1 - marginal) @ _splines()[coarse].T) ** 2), axis=1)
    mean = weights @ _FINE[coarse]
    sd = np.sqrt(weights @ _FINE[coarse] ** 2 - mean**2 + 1e-3)
    shapes = (roots / sds[:, :, None]).reshape(n_people, n_levels, -1)
    widened = np.log(sds**2 * (1 - _PRIOR_SHARE) + _PRIOR_SHARE) / 2
    known = np.concatenate([modes, widened, shapes], axis=2).swapaxes(1, 2)

    def place(some: slice, points: Array) -> tuple[Array, Array]:
        first = mean[some, None] + sd[some, None] * points[:, price]
        steps = np.clip((first - _FINE[0]) / (_FINE[1] - _FINE[0]) + 0.5, 0, len(_FINE) - 1)
        splines = _splines().astype(points.dtype)[np.nan_to_num(steps).astype(np.intp)]
        values = known[some].astype(points.dtype) @ splines.swapaxes(1, 2)
        centre, log_sds, shape = np.split(values, [dimension, 2 * dimension], axis=1)
        shape = shape.reshape(len(first), dimension, dimension, -1)
        nodes = centre + np.einsum("nijr,njr->nir", shape, np.exp(log_sds) * points).astype(float)
        nodes[:, price] = first
        return nodes, np.log(sd[some, None]) + log_sds.sum(axis=1)

    return place


@cache
def _splines() -> Array:
    """Fine steps by levels: the weights that interpolate values at the levels."""
    return interpolate.CubicSpline(LEVELS, np.eye(len(LEVELS)), bc_type="natural")(_FINE)
