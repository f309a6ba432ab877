"""A logistic regression on the series, some of whose chances may be exactly 0 or 1."""

import numpy as np
from scipy import linalg, special

from smdemand.numerics.arrays import Array

BOUNDARY = 20.0
"""Log-odds of this size stand for infinite ones."""
SATURATED = 12.0
"""Log-odds beyond this size count as being on the boundary."""
# A search is heading for a chance of 0 when the log-odds and their Newton step are below these.
_SMALL, _FALLING = -3.0, -0.8
_RISING = 0.3  # A chance leaves 0 if the log-likelihood's slope in it is above this.
_FEW_EVENTS = 4  # So few series of zeros may all come from the curve.
_STEPS = 40


def chance_of(log_odds: Array) -> Array:
    """The chances, which are exactly 0 or 1 on the boundary."""
    return special.expit(
        np.where(np.abs(log_odds) > SATURATED, np.copysign(np.inf, log_odds), log_odds)
    )


def logistic_fit(matrix: Array, event: Array) -> Array:
    """The coefficients. Where they separate the series, the log-odds are near `BOUNDARY`."""
    ridge = np.exp(-BOUNDARY) / BOUNDARY * matrix.T @ matrix
    coefficients = np.zeros(matrix.shape[1])
    for _ in range(_STEPS):
        chance = special.expit(matrix @ coefficients)
        information = matrix.T * (chance * (1 - chance)) @ matrix + ridge
        step = np.linalg.solve(information, (event - chance) @ matrix - ridge @ coefficients)
        coefficients += step / max(np.abs(matrix @ step).max() / 3, 1.0)
        if np.abs(matrix @ step).max() < 1e-3:
            break
    return coefficients


def unseen_directions(matrix: Array, rows: Array) -> Array:
    """Columns: the changes of the coefficients that move none of these rows."""
    if rows.all():
        return np.zeros((matrix.shape[1], 0))
    seen = np.vstack([matrix[rows], np.zeros(matrix.shape[1])])
    return linalg.null_space(np.linalg.qr(seen, mode="r"), 1e-9)


def saturated_directions(matrix: Array, coefficients: Array) -> Array:
    """Columns: the changes of the coefficients that move only the series on the boundary."""
    return unseen_directions(matrix, np.abs(matrix @ coefficients) < SATURATED)


def infinite_directions(matrix: Array, event: Array) -> Array:
    """Columns: the changes of the coefficients along which the likelihood rises without end."""
    log_odds = matrix @ logistic_fit(matrix, event)
    # Across a narrow gap the fit stops short of the boundary, but Newton's method still heads on.
    root = np.sqrt(special.expit(log_odds) * special.expit(-log_odds)) + 1e-150
    residuals = np.where(event, special.expit(-log_odds), -special.expit(log_odds))
    step = np.linalg.lstsq(matrix * root[:, None], residuals / root, rcond=None)[0]
    settled = (np.abs(log_odds) < SATURATED) & (np.abs(matrix @ step) < -_FALLING)
    return unseen_directions(matrix, settled)


def to_boundary(matrix: Array, coefficients: Array, step: Array, gradient: Array) -> Array | None:
    """The coefficients with the chances that this Newton step sends toward 0 put there, if any."""
    log_odds = matrix @ coefficients
    falling = (log_odds < _SMALL) & (log_odds > -SATURATED) & (matrix @ step < _FALLING)
    moved = _moved(matrix, coefficients, falling, -BOUNDARY)
    # Where the likelihood is convex, Newton's step points downhill.
    return None if moved is None or gradient @ (moved - coefficients) < 0 else moved


def off_boundary(matrix: Array, coefficients: Array, gradient: Array) -> Array | None:
    """The coefficients with each chance of 0 that would raise the likelihood made small, if any."""
    log_odds = matrix @ coefficients
    if not (low := log_odds < -SATURATED).any():
        return None
    directions, (rows, row) = (
        saturated_directions(matrix, coefficients),
        np.unique(matrix[low], axis=0, return_inverse=True),
    )
    slopes = np.linalg.lstsq((rows @ directions).T, gradient @ directions, rcond=None)[0]
    low[low] = (slopes > _RISING * np.exp(rows @ coefficients))[row.ravel()]
    return _moved(matrix, coefficients, low, _SMALL)


def without_rare(matrix: Array, coefficients: Array, event: Array) -> Array | None:
    """The coefficients with a chance of 0 wherever it rests on a few events, if anywhere."""
    row = np.unique(matrix, axis=0, return_inverse=True)[1].ravel()
    rare = (np.bincount(row, event) <= _FEW_EVENTS)[row]
    rare &= np.abs(matrix @ coefficients) < SATURATED
    if not 0 < event[rare].sum() <= 2 * _FEW_EVENTS:
        return None
    return _moved(matrix, coefficients, rare, -BOUNDARY)


def _moved(matrix: Array, coefficients: Array, rows: Array, target: float) -> Array | None:
    """The coefficients with these rows on the target's side of the boundary, if they can be.

    No other row that is off the boundary moves.
    """
    if not rows.any():
        return None
    log_odds = matrix @ coefficients
    directions = unseen_directions(matrix, ~rows & (np.abs(log_odds) < SATURATED))
    move = np.linalg.lstsq(matrix @ directions, (target - log_odds) * rows, rcond=None)[0]
    moved = coefficients + directions @ move
    is_saturated = np.abs(matrix @ moved) > SATURATED
    return moved if (is_saturated[rows] == (target < -SATURATED)).all() else None
