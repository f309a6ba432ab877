"""Nodes for many posteriors, placed one dimension at a time around the conditional modes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from smdemand.integration import rules
from smdemand.integration.integrand import Integrand, Point, select
from smdemand.integration.modes import Modes, distinct, find_modes, of_items
from smdemand.numerics.arrays import Array, members, padded, run_starts, unravel_runs

# A branch of nodes this far below the best, in log mass, is dropped. Its later dimensions lose an
# order for each such step down, and have a single node from the last of these.
_NEGLIGIBLE, _ORDER_STEP, _SLIGHT = 17.0, 3.0, 12.0
# Searches for conditional modes: the squared final step for nodes and for shapes; the most steps.
_CENTRING_TOLERANCE, _SHAPE_TOLERANCE, _CENTRING_STEPS = 0.25, 0.25, 25
_SAME_POINT, _SAME_LOG_SCALE = 0.5, 0.3  # Modes this near, in SDs and log SD, share a breakpoint.
_STEP_CURVATURE = 1e8  # The curvature that a vertical step counts for, in prior SDs.
_MOST_PADDING = 6  # A block's size is at least this many times its padding.


@dataclass(frozen=True)
class Posteriors:
    """The posteriors at some evaluation points, with their modes.

    The effects are u = `rotation` t. The rotation makes `loadings` triangular: t[0] alone moves the
    first coordinate, and the last t moves only the last. Nodes then share their leading coordinates
    in runs, which an integrand can exploit.
    """

    units: Array
    x: Point
    coordinates: list[int]
    loadings: Array
    rotation: Array
    modes: Modes
    """Those of each evaluation point in turn, highest first."""
    n_modes: Array
    gained: float = 0.0
    """How far the modes that a search found lie above those that were known, in all."""
    shapes: Array | None = None
    """For each dimension, the stretch and skew of each evaluation point's rule."""
    cuts: rules.Cuts | None = None
    """The steps across t[0]."""

    @cached_property
    def breaks(self) -> tuple[Array, Array]:
        """Each evaluation point's modes along t[0], and their scales, padded with NaN."""
        return breaks_of(self.n_modes, self.modes.point[0], self.modes.root[0, 0])

    @cached_property
    def step_curvature(self) -> Array:
        """A curvature in the first coordinate that stands for steps which no node can see.

        Nodes must keep their side of such a step, so they follow this coordinate fully.
        """
        if self.cuts is None:
            return np.zeros(len(self.units))
        return np.where(self.cuts.are_fixed, _STEP_CURVATURE / self.loadings[0, 0] ** 2, 0.0)

    def main_modes(self, which: Array | slice = slice(None)) -> Modes:
        """The highest mode at these evaluation points."""
        return self.modes[run_starts(self.n_modes)[which]]

    def point(self, items: Array, t: Array) -> list[Array]:
        """The integrand's coordinates for these evaluation points, shifted by these effects."""
        point, loadings = select(self.x, items), of_items(self.loadings, items)
        for row, i in enumerate(self.coordinates):
            for k in range(len(t)):
                if k <= row or self.loadings[row, k].any():
                    point[i] = point[i] + loadings[row, k] * t[k]
        return point


@dataclass(frozen=True)
class Nodes:
    """Nodes of several integrals, each integral's in one run."""

    owner: Array
    t: Array
    log_weight: Array
    """With the prior's density."""
    complete: bool = False
    """Whether the weights hold the integrand too, as when a closed form ends the integral."""

    def log_totals(self) -> Array:
        """The log of each integral's total weight."""
        starts = run_starts(np.bincount(self.owner))
        highest = np.maximum.reduceat(self.log_weight, starts)
        relative = np.exp(self.log_weight - highest[self.owner])
        return highest + np.log(np.add.reduceat(relative, starts))

    def blocks(self, n_owners: int, size: float) -> Iterator[tuple[Array, Array, Array]]:
        """Integrals with their t and log weights, in rectangles of about `size` nodes.

        Integrals of similar length go together. A short one is padded with nodes of no weight.
        """
        counts = np.bincount(self.owner, minlength=n_owners)
        starts, order = run_starts(counts), np.argsort(counts, kind="stable")
        ranked, done = counts[order], 0
        while done < n_owners:
            ahead = ranked[done : done + int(size) + 1]
            area = ahead * np.arange(1, len(ahead) + 1)
            fits = (area <= size) & (area - np.cumsum(ahead) <= size / _MOST_PADDING)
            some = order[done : done + max(int(fits.sum()), 1)]
            places = np.arange(counts[some[-1]])
            index = starts[some, None] + np.minimum(places, counts[some, None] - 1)
            log_weight = np.where(places < counts[some, None], self.log_weight[index], -np.inf)
            yield some, self.t.take(index, axis=1), log_weight
            done += len(some)


def product_nodes(
    integrand: Integrand,
    posteriors: Posteriors,
    items: Array,
    orders: Array,
    *,
    centre: bool = False,
    ends_in_parabola: bool = False,
    values_only: bool = False,
    rough: bool = False,
) -> Nodes:
    """A rule per dimension. With `centre`, each is centred on its own conditional modes.

    A branch is a node in the dimensions placed so far. It carries a starting value for each of its
    conditional modes in the remaining dimensions. There is nearly always just one.
    """
    dimension, owner = len(orders), np.arange(len(items))
    counts = posteriors.n_modes[items]
    guess = members(posteriors.n_modes, items)[1]
    t, root = posteriors.modes.point.take(guess, axis=1), posteriors.modes.root.take(guess, axis=2)
    breaks, scales = (each[items] for each in posteriors.breaks)
    cuts = posteriors.cuts and posteriors.cuts[items]
    log_weight, deficit = np.zeros((2, len(items)))
    for j in range(dimension):
        shapes = None
        if posteriors.shapes is not None and j < len(posteriors.shapes):
            shapes = posteriors.shapes[j].take(items[owner], axis=1)
        parent, place, added = rules.place(
            _lowered(orders[j][owner], deficit),
            breaks,
            scales,
            shapes,
            None if j else cuts,
            rules.ROUGH_SIZES if rough and j > (dimension - 2) * centre else rules.HERMITE_SIZES,
        )
        owner, log_weight = owner[parent], log_weight[parent] + added - 0.5 * place * place
        if j + 1 == dimension:
            t = t.take(parent if t.shape[1] == len(counts) else run_starts(counts)[parent], axis=1)
            t[j] = place
            break
        branch, guess = members(counts, parent)
        t, root, counts = t.take(guess, axis=1), root.take(guess, axis=2), counts[parent]
        t[j + 1 :] += root[1:, 0] * ((place[branch] - t[j]) / root[0, 0])
        t[j], root = place[branch], root[1:, 1:]
        deficit = np.zeros(len(owner))
        if centre:
            # One Newton step reaches the top of a parabola.
            tolerance = np.inf if ends_in_parabola and j + 2 == dimension else _CENTRING_TOLERANCE
            found = _centre(integrand, posteriors, items[owner[branch]], t, j + 1, tolerance)
            t[j + 1 :] = found.point
            mass = log_weight[branch] + found.log_mass()
            if values_only and tolerance == np.inf:
                first = run_starts(counts)
                return Nodes(owner, t[:, first], mass[first], complete=True)
            best = np.fmax.reduceat(mass, run_starts(np.bincount(owner[branch])))
            keep = np.flatnonzero(~(mass < best[owner[branch]] - _NEGLIGIBLE))
            if (several := counts[branch[keep]] > 1).any():
                some = keep[several]
                keep = np.concatenate([keep[~several], some[distinct(branch[some], found[some])]])
                keep = keep[np.argsort(branch[keep], kind="stable")]
            t, root = t.take(keep, axis=1), found.root.take(keep, axis=2)
            counts = np.bincount(branch[keep], minlength=len(owner))
            alive = counts > 0
            owner, log_weight, counts = owner[alive], log_weight[alive], counts[alive]
            deficit = best[owner] - np.fmax.reduceat(mass[keep], run_starts(counts))
        breaks, scales = breaks_of(counts, t[j + 1], root[0, 0])
    return Nodes(owner, t, log_weight)


def _lowered(orders: Array, deficit: Array) -> Array:
    """The orders for branches whose share of their integral is so many nats below the best."""
    lower = np.maximum(
        orders - (np.nan_to_num(deficit) / _ORDER_STEP).astype(np.intp), np.minimum(orders, 1)
    )
    return np.where(deficit > _SLIGHT, 0, lower)


def breaks_of(counts: Array, places: Array, scales: Array) -> tuple[Array, Array]:
    """Runs of modes as rows of panel breakpoints, without any that nearly repeat the first."""
    breaks, scales = padded(counts, places), padded(counts, scales)
    if breaks.shape[1] > 1:
        near = np.abs(breaks[:, 1:] - breaks[:, :1]) < _SAME_POINT * scales[:, :1]
        alike = np.abs(np.log(scales[:, 1:] / scales[:, :1])) < _SAME_LOG_SCALE
        breaks[:, 1:][near & alike] = np.nan
    return breaks, scales


def measure_shapes(integrand: Integrand, posteriors: Posteriors, dimensions: int) -> Array:
    """How skewed each main mode is along each of its first dimensions."""
    modes, n = posteriors.main_modes(), len(posteriors.units)
    item, shapes = np.tile(np.arange(n), 2), []
    log_scales = np.log(np.einsum("iin->in", modes.root))
    for j in range(dimensions):
        step = rules.PROBE * modes.root[:, j] / np.maximum(modes.root[j, j], 1.0)
        t = np.hstack([modes.point + step, modes.point - step])
        if j + 1 < len(t):
            found = _centre(integrand, posteriors, item, t, j + 1, _SHAPE_TOLERANCE).log_mass()
        else:
            point = posteriors.point(item, t)
            found = integrand.evaluate_in_blocks(posteriors.units[item], point, frozenset()).value
        values = (found - 0.5 * (t[: j + 1] ** 2).sum(axis=0)).reshape(2, n)
        shapes.append(rules.skew_map(modes.value + log_scales[j + 1 :].sum(axis=0) - values))
    return np.array(shapes)


def _centre(
    integrand: Integrand, posteriors: Posteriors, item: Array, t: Array, j: int, tolerance: float
) -> Modes:
    """The modes in dimensions j onward, given the earlier ones."""
    placed = t.copy()
    placed[j:] = 0.0
    # With fewer coordinates than dimensions, the last dimensions move nothing.
    first = min(j, len(posteriors.coordinates) - 1)
    floor = posteriors.modes.value[run_starts(posteriors.n_modes)] - 2 * _NEGLIGIBLE
    return find_modes(
        integrand,
        posteriors.units[item],
        posteriors.point(item, placed),
        posteriors.coordinates[first:],
        of_items(posteriors.loadings[first:, j:], item),
        t[j:],
        tolerance=tolerance,
        floor=floor[item] + 0.5 * (placed * placed).sum(axis=0),
        maxiter=_CENTRING_STEPS,
    )


def point_nodes(posteriors: Posteriors, items: Array, counts: Array) -> Nodes:
    """So many of `rules.points`, from each main mode's normal fit."""
    modes, (owner, _) = posteriors.main_modes(items), unravel_runs(counts)
    t, log_weight = np.empty((len(modes.point), len(owner))), np.empty(len(owner))
    log_volume = modes.log_mass() - modes.value
    for n in np.unique(counts):
        points, added = rules.points(len(t), int(n))
        some, where = counts == n, counts[owner] == n
        moved = modes.root[:, :, some].transpose(0, 2, 1) @ points + modes.point[:, some, None]
        t[:, where] = moved.reshape(len(t), -1)
        log_weight[where] = (log_volume[some, None] + added).ravel()
    return Nodes(owner, t, log_weight - 0.5 * (t * t).sum(axis=0))


def nodes_by_mode(
    posteriors: Posteriors, items: Array, rule: Callable[[Posteriors, Array, Array], Nodes]
) -> Nodes:
    """A rule around each mode, each weighted by that mode's share of the modes' normal fits.

    `rule` takes posteriors with one mode each, the chosen ones, and the item that each is for.
    """
    counts = posteriors.n_modes[items]
    if counts.max() == 1:
        return rule(posteriors, items, np.arange(len(items)))
    item, chosen = members(posteriors.n_modes, items)
    modes = posteriors.modes[chosen]
    single = replace(
        posteriors,
        modes=modes,
        n_modes=np.ones(len(item), dtype=np.intp),
        cuts=posteriors.cuts and posteriors.cuts[items[item]],
    )
    nodes = rule(single, np.arange(len(item)), item)
    node, mode = members(counts, item[nodes.owner])
    whiten = np.linalg.inv(modes.root.transpose(2, 0, 1))[mode]
    z = np.einsum("nab,bn->an", whiten, nodes.t[:, node] - modes.point[:, mode])
    fits, starts = modes.value[mode] - 0.5 * (z * z).sum(axis=0), run_starts(np.bincount(node))
    shares = fits[mode == nodes.owner[node]] - np.logaddexp.reduceat(fits, starts)
    return Nodes(item[nodes.owner], nodes.t, nodes.log_weight + shares)
