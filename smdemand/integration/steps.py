"""Where a steep logistic part cuts a posterior, at the level that holds it or the one above."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from smdemand.integration import rules
from smdemand.integration.integrand import Integrand, Mixture, Point, Sum
from smdemand.integration.modes import Modes, precision_of
from smdemand.integration.nodes import Posteriors
from smdemand.numerics.arrays import Array
from smdemand.numerics.newton import covariance_root, positive_qr, solve, times

SHARP = 8.0
"""A step cuts the rule if it is narrower than one part in so many of a prior SD."""
_VERTICAL = 1e-5  # Steps narrower than this many prior SDs are taken as vertical.
_LOGISTIC_VARIANCE = np.pi**2 / 3
_SAME_STEP = 2.0  # Steps that are this many widths apart, or less, are one.


@dataclass(frozen=True)
class Steps:
    """The integrand has logistic steps where x[level] + x[slope] * position = 0."""

    level: int
    slope: int
    positions: Array
    """Units by steps, padded with NaN."""
    limits: Array
    """For each unit, the positions where the log-odds must be positive, and negative, if the steps
    are vertical. Either may be infinite."""

    def at(self, units: Array, x: Point) -> tuple[Array, Array]:
        """The shifts of the level that reach each step, and the least and most that are allowed."""
        level, slope = (np.reshape(x[i], (-1, 1)) for i in (self.level, self.slope))
        limits = np.where(slope > 0, -(level + slope * self.limits[units]), [-np.inf, np.inf])
        return -(level + slope * self.positions[units]), limits


def cut_by_own(posteriors: Posteriors, steps: Steps) -> Posteriors:
    """Posteriors with the cuts of their own steps, which lie across the first dimension."""
    loading = posteriors.loadings[0, 0][:, None]
    if not (loading > SHARP).any():
        return posteriors
    width = np.where(loading > SHARP, 1 / loading, np.nan)
    places, limits = (shifts * width for shifts in steps.at(posteriors.units, posteriors.x))
    return _with_cuts(posteriors, places, width + 0 * places, limits, are_fixed=True)


def cut_by_inner(posteriors: Posteriors, integrand: Integrand) -> Posteriors:
    """Posteriors turned so that the steps of the level below cut the first dimension.

    A child's own effects blur its steps. If they are correlated, its other answers say where its
    threshold is, so the steps lie obliquely to the coordinates.
    """
    found, n = _children(posteriors, integrand), len(posteriors.units)
    sharpness = found.slopes / found.blur
    weighted = sharpness * (sharpness**2).sum(axis=0) * ~np.isnan(found.places).all(axis=1)
    direction = np.array([np.bincount(found.item, row, n) for row in weighted])
    posteriors, axis = _turned(posteriors, np.nan_to_num(direction))
    along = (found.slopes * axis[:, found.item]).sum(axis=0)
    across = np.maximum((found.slopes**2).sum(axis=0) - along**2, 0.0) * (found.blur > 1)
    mode = posteriors.main_modes()
    across *= (mode.root[1:, 1:] ** 2).sum(axis=(0, 1))[found.item]
    width = np.sqrt(found.blur**2 + across / _LOGISTIC_VARIANCE) / along
    along = np.where((width > 0) & (width < 1 / SHARP), along, np.nan)[:, None]
    places, limits = (mode.point[0, found.item, None] + each / along for each in found[1:3])
    low, high = np.full((2, n), [[-np.inf], [np.inf]])
    np.fmax.at(low, found.item, limits[:, 0])
    np.fmin.at(high, found.item, limits[:, 1])
    # Only the steps at or within the limits that every child allows have any mass beside them.
    margin, first, last = _SAME_STEP * width[:, None], low[found.item, None], high[found.item, None]
    at_limit = np.minimum(np.abs(places - first), np.abs(places - last)) < margin
    child, step = np.nonzero(at_limit | (places > first) & (places < last))
    places, item = places[child, step], found.item[child]
    order = np.lexsort((places, item))
    places, width, item = places[order], width[child][order], item[order]
    is_new = np.diff(item, prepend=-1) > 0
    kept = is_new | (np.diff(places, prepend=0) > _SAME_STEP * width)
    if not kept.any():
        return posteriors
    column = np.cumsum(kept) - np.maximum.accumulate(np.cumsum(kept) * is_new)
    rectangles = np.full((2, n, column.max() + 1), np.nan)
    rectangles[:, item[kept], column[kept]] = places[kept], width[kept]
    return _with_cuts(posteriors, rectangles[0], rectangles[1], np.column_stack([low, high]))


class _Children(NamedTuple):
    """The steps of the level below, at the main mode of the level above."""

    item: Array
    places: Array
    limits: Array
    slopes: Array
    """Dimensions by children: how the outer effects move the mean of the level."""
    blur: Array
    """The logistic scale that the level's own variance widens each step to."""


def _children(posteriors: Posteriors, part: Any) -> _Children:
    units, mode = posteriors.units, posteriors.main_modes().point
    n, dimension = len(units), len(mode)
    # Every coordinate below is linear in the effects, so unit moves give the slopes.
    moves = np.hstack([mode + shift[:, None] for shift in np.eye(dimension + 1, dimension, -1)])
    points = [posteriors.point(np.arange(n), each) for each in np.split(moves, dimension + 1, 1)]
    item, excused = np.arange(n), np.zeros(n, dtype=bool)
    while isinstance(part, Sum | Mixture):
        if isinstance(part, Mixture):
            excused, points = part.zeros[units], [point[:-1] for point in points]
        else:
            expanded = [part.expand(units, point) for point in points]
            parent, units = expanded[0][:2]
            item, excused, points = item[parent], excused[parent], [each[2] for each in expanded]
        part = part.child
    x = np.array([np.broadcast_arrays(item, *point[: part.size])[1:] for point in points])
    slopes, steps = (x[1:] - x[0]).swapaxes(0, 1), part.steps
    places, limits = steps.at(units, x[0])
    limits[excused] = -np.inf, np.inf
    own, (shift, variance) = slopes[steps.level], np.zeros((2, len(units)))
    if part.coordinates[0] == steps.level:
        inner = part.locate(units, points[0])
        modes, loadings = inner.main_modes(), inner.loadings
        mean, root, cross = _without_steps(modes, loadings)
        shift, variance = loadings[0, 0] * mean[0], (loadings[0, 0] * root[0, 0]) ** 2
        pull = np.einsum("ajn,jkn->akn", cross, slopes[part.coordinates[1:]])
        own = own - loadings[0, 0] * root[0, 0] * np.einsum("an,akn->kn", root[:, 0], pull)
    blur = np.sqrt(1 + variance / _LOGISTIC_VARIANCE)
    return _Children(item, places - shift[:, None], limits - shift[:, None], own, blur)


def _without_steps(modes: Modes, loadings: Array) -> tuple[Array, Array, Array]:
    """The mean and root of each mode's normal fit without the first coordinate's data, and M'H."""
    precision, cross = precision_of(loadings[1:], modes.curvature[1:, 1:])
    root = covariance_root(precision, 1.0)
    slope = np.einsum("ia...,i...->a...", loadings[1:], modes.gradient[1:]) - modes.point
    return modes.point + solve(root, slope), root, cross


def _turned(posteriors: Posteriors, direction: Array) -> tuple[Posteriors, Array]:
    """Posteriors in effects whose first lies along this direction, and that axis."""
    size, n = direction.shape
    frames = np.tile(np.eye(size), (n, 1, 1))
    frames[:, :, 0] = np.where(direction.any(axis=0), direction, frames[:, :, 0].T).T
    turn, modes = positive_qr(frames)[0], posteriors.modes
    each = turn[np.repeat(np.arange(n), posteriors.n_modes)]
    root = positive_qr(np.nan_to_num(modes.root).transpose(2, 1, 0) @ each)[1]
    modes = replace(
        modes, point=times(each.transpose(2, 1, 0), modes.point), root=root.transpose(2, 1, 0)
    )
    loadings, rotation = (
        (matrix.transpose(2, 0, 1) @ turn).transpose(1, 2, 0)
        for matrix in (posteriors.loadings, posteriors.rotation)
    )
    return replace(posteriors, modes=modes, loadings=loadings, rotation=rotation), turn[:, :, 0].T


def _with_cuts(
    posteriors: Posteriors, places: Array, widths: Array, limits: Array, *, are_fixed: bool = False
) -> Posteriors:
    modes = posteriors.main_modes()
    is_vertical = (widths < _VERTICAL).any(axis=1)
    limits = np.where(np.isnan(limits), [-np.inf, np.inf], np.sort(limits))
    # A step far from the mode matters only if the mode is on its wrong side.
    mode = modes.point[0][:, None]
    near = np.abs(places - mode) < rules.REACH
    near |= (mode < limits[:, :1]) | (mode > limits[:, 1:])
    normal = np.full((len(places), 2), np.nan)
    if is_vertical.any():
        mean, root, _ = _without_steps(modes, posteriors.loadings)
        chosen = is_vertical & (posteriors.n_modes == 1)
        normal[chosen] = np.column_stack([mean[0], root[0, 0]])[chosen]
    # The integrand is smooth on each side of a vertical step, so nodes need not crowd there.
    widths = np.where(widths < _VERTICAL, np.inf, widths)
    places = np.where(near, places, np.nan)
    limits[np.isnan(places).all(axis=1)] = -np.inf, np.inf
    fixed = np.logical_or(is_vertical, are_fixed) & np.isfinite(places).any(axis=1)
    return replace(posteriors, cuts=rules.Cuts(places, widths, limits, normal, fixed))
