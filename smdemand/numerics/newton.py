"""Newton's method on many small problems at once. The problems lie along the last axis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from smdemand.numerics.arrays import Array

_SMALLEST_RADIUS = 1e-9  # A problem stops when its steps must be shorter than this.
_GROWTH, _SHRINKAGE = 2, 4  # The radius over an accepted step, and a rejected step over the radius.
_ALIKE = 0.7  # A Newton step is like the last if it goes this share as far the same way.
_PROGRESS = 0.9  # A step whose loss may be noise must cut the decrement to this share.


class Iterate(NamedTuple):
    """The state of each problem at one point."""

    point: Array
    value: Array
    step: Array
    """The Newton step from `point`."""
    decrement: Array
    """The step times the gradient: twice the gain that a quadratic model predicts."""
    extras: tuple[Array, ...] = ()
    """Anything else that the caller wants to keep from the final point."""


def maximize_each(
    evaluate: Callable[[Array | slice, Array], Iterate],
    start: Array,
    *,
    tolerance: float,
    radius: float,
    maxiter: int,
    noise: float = 0.0,
    floor: Array | float = -np.inf,
) -> Iterate:
    """Maximise from each column of `start`, until the Newton decrement is below `tolerance`.

    `evaluate(which, points)` evaluates the chosen problems, and may move a point back within its
    bounds. First steps are no longer than `radius`. Values may be wrong by `noise`, so a step that
    loses less is accepted if it shrinks the decrement. A problem far below `floor` is abandoned.
    """
    state = evaluate(slice(None), start.copy())
    point, value, step, decrement, extras = state
    radii, boosts = np.full(len(value), radius), np.ones(len(value))
    for _ in range(maxiter):
        active = np.flatnonzero(
            (decrement > tolerance) & (radii > _SMALLEST_RADIUS) & (value + 2 * decrement > floor)
        )
        if not len(active):
            break
        move = step[:, active]
        full = np.sqrt((move * move).sum(axis=0))
        length = np.minimum(full * boosts[active], radii[active])
        trial = evaluate(active, point[:, active] + move * (length / full))
        gain = trial.value - value[active]
        better = (gain > 0) | ((gain >= -noise) & (trial.decrement < _PROGRESS * decrement[active]))
        grown = np.maximum(_GROWTH * length, radii[active])
        radii[active] = np.where(better, grown, length / _SHRINKAGE)
        # On an exponential slope Newton's steps all have one length, so they are lengthened.
        is_alike = (trial.step * move).sum(axis=0) > _ALIKE * full * full
        boosts[active] = np.where((gain > 0) & is_alike, _GROWTH * np.fmax(length / full, 0.5), 1.0)
        kept = active[better]
        for old, new in zip((*state[:4], *extras), (*trial[:4], *trial.extras), strict=True):
            old[..., kept] = new[..., better]
    return state


def covariance_root(precision: Array, least: float) -> Array:
    """The lower Cholesky factor of the inverse. Pivots are made positive, and at least `least`."""
    size = len(precision)
    root = np.zeros(precision.shape)
    for j in reversed(range(size)):
        pivot = precision[j, j]
        if j + 1 < size:
            later = root[j + 1 :, j + 1 :]
            overlap = (later * precision[j + 1 :, j, None]).sum(axis=0)
            pivot = pivot - (overlap * overlap).sum(axis=0)
            root[j + 1 :, j] = -(later * overlap).sum(axis=1)
        root[j, j] = 1.0
        root[j:, j] /= np.sqrt(np.fmax(np.abs(pivot), least))
    return root


def positive_qr(matrices: Array) -> tuple[Array, Array]:
    """Each matrix, along the first axis, as a rotation times a triangle with no negative pivot."""
    rotation, upper = np.linalg.qr(matrices, mode="complete")
    signs = np.ones(matrices.shape[:2])
    signs[:, : min(upper.shape[1:])] -= 2 * (np.diagonal(upper, axis1=1, axis2=2) < 0)
    return rotation * signs[:, None, :], upper * signs[:, :, None]


def times(matrix: Array, vector: Array) -> Array:
    """Matrix times vector, for each problem."""
    return (matrix * vector).sum(axis=1) if len(vector) > 1 else matrix[:, 0] * vector


def solve(root: Array, vector: Array) -> Array:
    """The covariance that has this root, times a vector."""
    return times(root, times(root.swapaxes(0, 1), vector))
