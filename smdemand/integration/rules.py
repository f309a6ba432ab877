"""Quadrature rules of rising order for one normal dimension, and Sobol points for many.

The low orders are Gauss-Hermite rules, transformed to suit a skewed posterior. The high orders are
Gauss-Legendre panels that run outward from each breakpoint (a mode or a step) on a sinh scale. They
suit a posterior that is skewed, cut by a steep step or multimodal. Between vertical steps, the low
orders are Gauss rules for a truncated normal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special, stats

from smdemand.numerics.arrays import Array, run_starts, unravel_runs

HERMITE_SIZES = np.array([1, 3, 5, 7, 9, 12, 16, 22, 30])
ROUGH_SIZES = np.array([1, 2, *HERMITE_SIZES[2:]])
"""Two nodes give a normal's mean and variance, which is enough for a Newton step."""
TRUNCATED_SIZES = np.array([1, 2, 3, 5, 7, 9])
FIRST_PANEL = len(HERMITE_SIZES)
# Nodes on each side of a breakpoint. An integral with several uses panels at every order.
PANEL_SIZES = np.array([6, 6, 7, 8, 10, 12, 15, 18, 22, 27, 34, 45, 64, 90, 128])
NODES = np.concatenate([HERMITE_SIZES, 2 * PANEL_SIZES[FIRST_PANEL:]])
SOBOL_NODES = np.array([1, *2 ** np.arange(8, 17)])
REACH = 6.5  # Panels end this many prior SDs beyond the outermost breakpoint.
_CORE = 2.5  # Nodes are nearly even within this many scales of a breakpoint, and geometric beyond.
_PANEL_SHARES = (0.35, 1.3)  # A panel's nodes follow its length, within these shares of the usual.
PROBE = 2.5  # The skew of a density is measured this many scales from its mode.
_DROPS = (0.4, 30.0)  # The drop in log density that is measured there is clipped to this range.
_KNEE, _MOST_SKEW = 3.5, 0.8  # The w of `skew_map`, and its largest ratio of skew to stretch.
_TAIL_DF = 8.0  # The degrees of freedom of the t distribution that Sobol points are drawn from.
# Truncated normals: the nodes and the depth in log density that stand for
# the weight. An interval is moved in to this many SDs from the centre.
_FINE_NODES, _DEPTH, _FURTHEST = 32, 25.0, 60.0
# A panel beyond the last step spans this many widths for each usual node, with this share of nodes.
_TAIL_WIDTHS, _TAIL_SHARE = 1.5, 0.6
_NEAR_STEP = 1.5  # A mode within this many scales of a step is no breakpoint of its own.


@dataclass(frozen=True)
class Cuts:
    """The steps that cut each of some integrals. Each field has a row per integral."""

    places: Array
    """Padded with NaN."""
    widths: Array
    """Infinite for a vertical step."""
    limits: Array
    """The steps beyond which there is no mass, but for their tails; infinite if there are none."""
    normal: Array
    """The centre and scale of a normal that the density is like between steps, or NaN."""
    are_fixed: Array
    """Whether there are steps, and they stay at the same values of the first coordinate."""

    def __getitem__(self, which: Array) -> Cuts:
        return Cuts(*(part[which] for part in vars(self).values()))

    @property
    def counts(self) -> Array:
        """The number of steps."""
        return (~np.isnan(self.places)).sum(axis=1)

    def are_truncated(self, orders: Array) -> Array:
        """Whether each integral takes rules for truncated normals at these orders."""
        return (self.counts > 0) & ~np.isnan(self.normal[:, 0]) & (orders < len(TRUNCATED_SIZES))


@cache
def hermite(n: int) -> tuple[Array, Array]:
    """Nodes and log weights for the mean of a function of a standard normal."""
    nodes, weights = special.roots_hermitenorm(n)
    return nodes, np.log(weights / weights.sum())


@cache
def legendre(n: int) -> tuple[Array, Array]:
    """Nodes and log weights for an integral from 0 to 1."""
    nodes, weights = special.roots_sh_legendre(n)
    return nodes, np.log(weights)


def _unpack(rule: Callable[[int], tuple[Array, Array]], sizes: Array) -> tuple[Array, Array, Array]:
    """A rule of each size, end to end: each node's rule, place and log weight."""
    used = np.bincount(sizes) > 0
    nodes, log_weights = map(
        np.concatenate, zip(*map(rule, np.flatnonzero(used).tolist()), strict=True)
    )
    owner, place = unravel_runs(sizes)
    place += run_starts(used * np.arange(len(used)))[sizes][owner]
    return owner, nodes[place], log_weights[place]


def skew_map(drops: Array) -> Array:
    """The stretch and skew of z -> stretch z + skew (sqrt(z^2 + w^2) - w) that makes a density
    nearly normal, given how far its log has dropped at `PROBE` scales above and below its mode."""
    above, below = np.sqrt(2 * np.clip(np.nan_to_num(drops, nan=PROBE**2 / 2), *_DROPS))
    skew_above, skew_below = np.hypot([above, below], _KNEE) - _KNEE
    divisor = (above * skew_below + below * skew_above) / PROBE
    stretch, skew = (skew_above + skew_below) / divisor, (below - above) / divisor
    return np.array([stretch, np.clip(skew, -_MOST_SKEW * stretch, _MOST_SKEW * stretch)])


def place(
    orders: Array,
    breaks: Array,
    scales: Array,
    shapes: Array | None = None,
    cuts: Cuts | None = None,
    sizes: Array = HERMITE_SIZES,
) -> tuple[Array, Array, Array]:
    """Nodes for many integrals against a standard normal: each node's integral, place and weight.

    `breaks` and `scales` have a row per integral, padded with NaN. The main mode comes first.
    `shapes` are from `skew_map`. The log weights leave out the density's exp(-t^2 / 2).
    """
    # A mode flatter than the prior is on a plateau, whose edges need closer nodes than its top.
    scales = np.where(orders[:, None] > 0, np.minimum(scales, 1.0), scales)
    on_panels = orders >= FIRST_PANEL
    if breaks.shape[1] > 1:
        on_panels |= ~np.isnan(breaks[:, 1:]).all(axis=1)
    parts, on_hermite = [], ~on_panels
    if cuts is not None:
        is_cut, in_pieces = cuts.counts > 0, cuts.are_truncated(orders)
        on_panels, on_hermite = (on_panels | is_cut) & ~in_pieces, on_hermite & ~is_cut
        for order in np.unique(orders[in_pieces]):
            some = np.flatnonzero(in_pieces & (orders == order))
            owner, nodes, log_weight = _pieces(TRUNCATED_SIZES[order], cuts[some])
            parts.append((some[owner], nodes, log_weight))
    if on_hermite.any():
        some = np.flatnonzero(on_hermite)
        owner, z, log_weight = _unpack(hermite, sizes[orders[some]])
        owner = owner if on_hermite.all() else some[owner]
        scale, moved = scales[:, 0][owner], z
        slope = scale
        if shapes is not None:
            (stretch, skew), radius = shapes.take(owner, axis=1), np.sqrt(z * z + _KNEE**2)
            moved, slope = (
                stretch * z + skew * (radius - _KNEE),
                scale * (stretch + skew * z / radius),
            )
        nodes = breaks[:, 0][owner] + scale * moved
        parts.append((owner, nodes, log_weight + np.log(slope) + 0.5 * z * z))
    if on_panels.any():
        some = np.flatnonzero(on_panels)
        owner, nodes, log_weight = panels(
            PANEL_SIZES[orders[some]], breaks[some], scales[some], cuts and cuts[some]
        )
        parts.append((some[owner], nodes, log_weight))
    if len(parts) == 1:
        return parts[0]
    owner, nodes, log_weight = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(owner, kind="stable")
    return owner[order], nodes[order], log_weight[order]


def _pieces(n: int, cuts: Cuts) -> tuple[Array, Array, Array]:
    """As `place`, with n nodes between each pair of vertical steps."""
    low, high = cuts.limits[:, :1], cuts.limits[:, 1:]
    ends = np.sort(np.hstack([low, np.clip(cuts.places, low, high), high]), axis=1)
    is_piece = np.diff(ends) > 1e-9
    is_piece[:, 0] |= ~is_piece.any(axis=1)
    row, column = np.nonzero(is_piece)
    centre, scale = cuts.normal[row].T
    start = np.minimum((ends[row, column] - centre) / scale, _FURTHEST)
    end = np.maximum((ends[row, column + 1] - centre) / scale, -_FURTHEST)
    z, log_weight = truncated_normal(n, start, np.maximum(end, start + 1e-9))
    nodes, log_weight = centre + scale * z, log_weight + np.log(scale) + 0.5 * z * z
    return np.repeat(row, n), nodes.T.ravel(), log_weight.T.ravel()


def truncated_normal(n: int, low: Array, high: Array) -> tuple[Array, Array]:
    """Gauss rules for a standard normal density on these intervals: nodes by intervals.

    Stieltjes's procedure gives the recurrence of the orthogonal polynomials, and the eigenvalues of
    its matrix are the nodes (Golub and Welsch, 1969).
    """
    nearest = np.clip(0.0, low, high)
    reach = np.sqrt(nearest**2 + 2 * _DEPTH)
    low = np.maximum(low, -reach)
    length = np.minimum(high, reach) - low
    x, log_weight = (each[:, None] for each in legendre(_FINE_NODES))
    root = np.exp((nearest**2 - (low + length * x) ** 2) / 4 + log_weight / 2)
    mass = (root * root).sum(axis=0)
    matrix, current, previous = np.zeros((len(low), n, n)), root / np.sqrt(mass), 0.0
    for k in range(n):
        following = x * current
        matrix[:, k, k] = diagonal = (following * current).sum(axis=0)
        if k + 1 < n:
            following -= diagonal * current + previous
            matrix[:, k + 1, k] = size = np.sqrt((following * following).sum(axis=0))
            previous, current = size * current, following / size
    nodes, vectors = np.linalg.eigh(np.nan_to_num(matrix))
    log_mass = np.log(mass * length / np.sqrt(2 * np.pi)) - nearest**2 / 2
    return low + length * nodes.T, log_mass + np.log(vectors[:, 0].T ** 2)


def panels(
    sizes: Array, breaks: Array, scales: Array, cuts: Cuts | None = None
) -> tuple[Array, Array, Array]:
    """As `place`, on panels: each breakpoint covers the line up to halfway to its neighbours."""
    if cuts is not None:
        near = np.abs(cuts.places - breaks[:, :1]) < _NEAR_STEP * scales[:, :1]
        breaks = np.hstack([breaks, cuts.places])
        breaks[near.any(axis=1), 0] = np.nan
        # The tail of a step is followed further at each order, so that its error shows.
        widest = np.where(np.isfinite(cuts.widths + cuts.places), cuts.widths, 0.0).max(axis=1)
        limits = cuts.limits + np.outer(_TAIL_WIDTHS * sizes * widest, [-1, 1])
        breaks = np.clip(breaks, limits[:, :1], limits[:, 1:])
        scales = np.hstack([scales, np.minimum(cuts.widths, scales[:, :1])])
    order = np.argsort(breaks, axis=1)
    breaks, scales = np.take_along_axis(breaks, order, 1), np.take_along_axis(scales, order, 1)
    extents = np.full((*breaks.shape, 2), REACH)
    extents[:, 1:, 0] = extents[:, :-1, 1] = np.nan_to_num(np.diff(breaks) / 2, nan=REACH)
    if cuts is not None:
        room = np.abs(breaks[:, :, None] - limits[:, None])
        is_tail = room < 1.5 * _TAIL_WIDTHS * (sizes * widest)[:, None, None]
        is_tail &= room < extents
        extents = np.minimum(extents, room)
    row, break_, side = np.nonzero((extents > 1e-12) & ~np.isnan(breaks)[:, :, None])
    core = _CORE * scales[row, break_]
    span = np.arcsinh(extents[row, break_, side] / core)
    # A short panel, as between two near steps, needs few nodes.
    share = np.clip(np.sqrt(span / np.arcsinh(REACH / _CORE)), *_PANEL_SHARES)
    if cuts is not None:
        share[is_tail[row, break_, side]] *= _TAIL_SHARE
    panel, fraction, log_weight = _unpack(legendre, np.ceil(sizes[row] * share).astype(np.intp))
    stretch = np.sinh(span[panel] * fraction)
    log_weight += np.log(span * core / np.sqrt(2 * np.pi))[panel] + 0.5 * np.log1p(stretch**2)
    nodes = breaks[row, break_][panel] + (core * (2 * side - 1))[panel] * stretch
    return row[panel], nodes, log_weight


@cache
def points(dimension: int, n: int) -> tuple[Array, Array]:
    """Points (dimension by n) and log weights, as in `place`, for a standard normal posterior.

    They are exact for the normal's mass, mean and covariance. The fewest are a pair on each axis.
    More are Sobol points with t tails, in opposite pairs.
    """
    if n == 1:
        return np.zeros((dimension, 1)), np.zeros(1)
    if n == 2 * dimension:
        half = np.sqrt(dimension) * np.eye(dimension)
        return np.hstack([half, -half]), np.full(n, dimension / 2 - np.log(n))
    half = special.stdtrit(_TAIL_DF, stats.qmc.Sobol(dimension, seed=n).random(n // 2).T)
    z = np.hstack([half, -half])
    log_weight = ((_TAIL_DF + 1) / 2 * np.log1p(z**2 / _TAIL_DF) - z**2 / 2).sum(axis=0)
    log_weight -= special.logsumexp(log_weight)
    root = np.linalg.cholesky(z * np.exp(log_weight) @ z.T)
    z = np.linalg.solve(root, z)
    return z, log_weight + (z**2).sum(axis=0) / 2
