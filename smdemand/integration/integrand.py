"""What can be integrated: a log-likelihood for each of many units, as a function of coordinates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.numerics import jets, work
from smdemand.numerics.arrays import Array, run_starts, unravel_runs
from smdemand.numerics.jets import Jet

type Point = Sequence[Any]
"""One entry per coordinate: an array with a value per evaluation point, or one number for all."""

_BLOCK, _LEAST_BLOCK = 4_000, 200  # Work per call that stays in the cache, and the fewest points.


class Integrand(ABC):
    """Log-likelihoods of numbered units."""

    node_cost = 1.0
    """The time of one innermost evaluation, as a multiple of that for a sum of squares."""

    @property
    def work(self) -> float:
        """Evaluations of the innermost integrand for one evaluation point, on average."""
        return 1.0

    @property
    def has_integral(self) -> bool:
        """Whether an integral lies inside."""
        return False

    @property
    def n_threads(self) -> int:
        """How many may evaluate this at once. An integral keeps its modes, so it allows one."""
        return 1 if self.has_integral else work.current().n_jobs

    @property
    def has_mixture(self) -> bool:
        """Whether this is a `Mixture`, or a sum of them."""
        return False

    def lengths(self, units: Array) -> Array:
        """Each unit's number of rows, if a call pads all its units to the longest; else zeros."""
        return np.zeros(len(units), dtype=np.intp)

    def is_quadratic(self, coordinate: int) -> bool:
        """Whether every unit's log-likelihood is a parabola in this coordinate."""
        return False

    def is_unimodal(self, coordinate: int) -> bool:
        """Whether the posterior is known to have only one mode along this coordinate."""
        return False

    @abstractmethod
    def evaluate(self, units: Array, x: Point, wrt: frozenset[int]) -> Jet:
        """Each of `units` at its own point, with derivatives in the coordinates `wrt`."""

    def evaluate_in_blocks(self, units: Array, x: Point, wrt: frozenset[int]) -> Jet:
        """`evaluate`, for any number of evaluation points."""
        size = len(units) if self.has_integral else max(int(_BLOCK / self.work), _LEAST_BLOCK)
        if len(units) <= 1.5 * size:
            return self.evaluate(units, x, wrt)
        blocks = [slice(start, start + size) for start in range(0, len(units), size)]
        pieces = [(some, self.evaluate(units[some], select(x, some), wrt)) for some in blocks]
        return jets.assemble(len(units), pieces)


def select(x: Point, which: Array | slice) -> list[Any]:
    """Some of the evaluation points."""
    return [value[which] if isinstance(value, np.ndarray) else value for value in x]


@dataclass(frozen=True)
class Link:
    """Part of a child's coordinate: a parent's coordinate, times a weight for each child."""

    child: int
    parent: int
    weights: Array | None = None


class Sum(Integrand):
    """Units made of independent children, whose coordinates are linear in the unit's."""

    def __init__(self, child: Integrand, parents: Array, links: Sequence[Link], size: int) -> None:
        self.child, self.links, self.size, self.node_cost = child, links, size, child.node_cost
        self.counts = np.bincount(parents)
        self.children = np.argsort(parents, kind="stable")
        self.starts = run_starts(self.counts)

    @property
    def work(self) -> float:
        return self.child.work * len(self.children) / len(self.counts)

    @property
    def has_integral(self) -> bool:
        return self.child.has_integral

    @property
    def has_mixture(self) -> bool:
        return self.child.has_mixture

    def is_quadratic(self, coordinate: int) -> bool:
        moved = [link.child for link in self.links if link.parent == coordinate]
        return len(moved) == 1 and self.child.is_quadratic(moved[0])

    def is_unimodal(self, coordinate: int) -> bool:
        return all(self.child.is_unimodal(k.child) for k in self.links if k.parent == coordinate)

    def expand(self, units: Array, x: Point) -> tuple[Array, Array, list[Any]]:
        """For each child of each of `units`: its parent's position, the child, and its point.

        All first children come first, so that neighbouring evaluation points stay neighbours.
        """
        counts = self.counts[units]
        if counts.min() == counts.max():
            item = np.tile(np.arange(len(units)), counts[0])
            place = np.repeat(np.arange(counts[0]), len(units))
        else:
            item, place = unravel_runs(counts)
            order = np.argsort(place.astype(np.min_scalar_type(counts.max())), kind="stable")
            item, place = item[order], place[order]
        children = self.children[self.starts[units][item] + place]
        shared = select(x, item)
        point: list[Any] = [None] * self.size
        for link in self.links:
            term = shared[link.parent]
            if link.weights is not None:
                term = link.weights[children] * term
            point[link.child] = term if point[link.child] is None else point[link.child] + term
        return item, children, [0.0 if value is None else value for value in point]

    def evaluate(self, units: Array, x: Point, wrt: frozenset[int]) -> Jet:
        item, children, point = self.expand(units, x)
        slopes: dict[int, dict[int, Any]] = {}
        for link in self.links:
            if link.parent in wrt:
                weights = jets.ONE if link.weights is None else link.weights[children]
                slopes.setdefault(link.child, {})[link.parent] = weights
        parts = jets.substitute(self.child.evaluate(children, point, frozenset(slopes)), slopes)
        n, even = len(units), len(item) == len(units) * self.counts[units].max()

        def total(part: Any) -> Array:
            if np.ndim(part) == 0:
                return part * self.counts[units]
            return np.add.reduce(part.reshape(-1, n)) if even else np.bincount(item, part, n)

        return jets.each(total, parts)


class Mixture(Integrand):
    """Each unit follows `child`, except that it may be all zeros. The last coordinate has the odds.

    `zeros` marks the units that are. For those, `child` counts only if it is a probability.
    """

    def __init__(self, child: Integrand, zeros: Array, is_probability: bool) -> None:
        self.child, self.zeros = child, zeros
        self.is_probability = is_probability

    @property
    def work(self) -> float:
        return self.child.work

    @property
    def has_integral(self) -> bool:
        return self.child.has_integral

    @property
    def has_mixture(self) -> bool:
        return True

    def lengths(self, units: Array) -> Array:
        return self.child.lengths(units)

    def is_quadratic(self, coordinate: int) -> bool:
        return not self.is_probability and self.child.is_quadratic(coordinate)

    def is_unimodal(self, coordinate: int) -> bool:
        return self.child.is_unimodal(coordinate)

    def mixed(self, units: Array, log_odds: Any, own: Any) -> Any:
        """The log-likelihood, from the child's."""
        zeros = self.zeros[units]
        if not self.is_probability:
            return own + log_odds * zeros - jets.softplus(log_odds)
        if (some := np.flatnonzero(zeros)).size:
            gain = jets.softplus(jets.take(log_odds, some) - jets.take(own, some))
            own = jets.assemble(len(units), [(some, gain)]) + own
        return own - jets.softplus(log_odds)

    def log_odds_given_data(self, units: Array, x: Point, own: Array) -> Array:
        """The posterior log-odds that each unit is of the all-zero kind."""
        return np.where(self.zeros[units], x[-1] - own if self.is_probability else np.inf, -np.inf)

    def evaluate(self, units: Array, x: Point, wrt: frozenset[int]) -> Jet:
        log_odds = x[-1] + np.zeros(len(units))
        if len(x) - 1 in wrt:
            log_odds = jets.variable(log_odds, len(x) - 1)
        return jets.lift(
            self.mixed(units, log_odds, self.child.evaluate(units, x[:-1], wrt - {len(x) - 1}))
        )
