"""The lowest point of many small problems at once: from a grid's valleys, by Newton's method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smdemand.numerics.arrays import Array
from smdemand.numerics.jets import Jet, dense
from smdemand.numerics.newton import Iterate, covariance_root, maximize_each, solve

TIE = 1e-13
"""Objectives are of order one, and values closer than this differ only by rounding."""
_SETTLED = 1e-16
_MOST_STEPS = 200


@dataclass(frozen=True)
class Descent:
    """Where each search ended. Searches lie along the last axis."""

    place: Array
    value: Array
    settled: Array


def valleys(values: Array) -> tuple[Array, Array]:
    """The column and row of each local minimum down the columns. Every column has one."""
    steps = np.diff(values, axis=0)
    low = np.ones(values.shape, dtype=bool)
    low[1:] = steps < -TIE
    low[:-1] &= steps >= -TIE
    low[0] |= ~low.any(axis=0)
    column, row = np.nonzero(low.T)
    return column, row


def best_of(problem: Array, value: Array) -> Array:
    """Each problem's lowest search, the earliest on a tie. `problem` is in rising order."""
    value = np.nan_to_num(value, nan=np.inf, posinf=np.inf)
    least = np.minimum.reduceat(value, np.flatnonzero(np.diff(problem, prepend=-1)))
    tied = np.flatnonzero(value <= least[problem] + TIE)
    return tied[np.diff(problem[tied], prepend=-1) > 0]


def descend(
    objective: Callable[[Array, Array], Jet], start: Array, lower: Array, upper: Array, reach: float
) -> Descent:
    """Minimise from each column of `start`, within bounds, with first steps of at most `reach`.

    `objective(searches, places)` gives a jet whose variable i is row i of the places.
    """
    lower, upper = (np.broadcast_to(bound, start.shape) for bound in (lower, upper))
    variables, identity = list(range(len(start))), np.eye(len(start))[..., None]

    def evaluate(which: Array | slice, place: Array) -> Iterate:
        place = np.clip(place, lower[:, which], upper[:, which])
        jet = objective(np.arange(start.shape[1])[which], place)
        gradient, hessian = dense(jet, variables)
        held = np.where(gradient > 0, place <= lower[:, which], place >= upper[:, which])
        gradient[held] = 0.0
        hessian = np.where(held | held[:, None], identity, hessian)
        step = -solve(covariance_root(hessian, 1e-14), gradient)
        return Iterate(place, -jet.value, step, -(step * gradient).sum(axis=0))

    found = maximize_each(
        evaluate, start, tolerance=_SETTLED, radius=reach, maxiter=_MOST_STEPS, noise=TIE
    )
    last = np.where(np.abs(found.step).max(axis=0) < 1e-4, found.step, 0.0)
    return Descent(np.clip(found.point + last, lower, upper), -found.value, found.decrement < 1e-11)
