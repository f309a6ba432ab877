"""Where the integrand is evaluated: a Gauss-Hermite grid or quasi-random draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from smdemand.core.schema import Schema
from smdemand.integration.draws import SEQUENCES, Draws
from smdemand.integration.rules import hermite
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

type Sampler = Callable[[Array, type], tuple[Array, Array]]

MOST_DIMENSIONS = 60
MOST_DRAWS = 200_000
_NAMES = {"lattice": "lattice", "sobol": "Sobol", "mlhs": "MLHS", "halton": "Halton"}
# The quadrature orders (nodes per dimension) to try, by the number of dimensions. The last order
# only checks the one before it.
_ORDERS = {1: (11, 17, 27, 45, 75, 125, 200), 2: (9, 13, 19, 29, 45, 69), 3: (7, 10, 14, 20, 28)}
# A grid keeps the nodes within this multiple of its squared half-width, or within this radius.
_KEPT_SQUARE, _LEAST_RADIUS = 1.15, 6.8
_LARGEST_GRID = 1000  # By default, draws replace a grid that would need more nodes than this.
_FIRST_DRAWS, _MOST_AUTOMATIC_DRAWS = 1024, 16_384  # Automatic draws stay within this range.
# Draws also replace a grid that has this many times the allowed error, by the dimensions.
_SLOW_GRID = {1: np.inf, 2: 50, 3: 10}
# Forecasts: the full and the rough order in one and two dimensions, and pairs of draws beyond.
_POPULATION_ORDERS, _POPULATION_PAIRS = {0: (1, 1), 1: (200, 200), 2: (80, 32)}, (2048, 256)
_QUANTILE_PAIRS = 8192
_LEAST_LOG_WEIGHT = -25  # Forecasts leave out lighter nodes.
_ROUGH_ORDER = 5  # The quadrature order of a rough search.
_ROUGH_DRAWS, _DIMENSIONS_PER_BATCH = 128, 12  # Its draws, as many again for so many dimensions.
_MANY_PEOPLE = 300  # With this many people, a first rough search takes a quarter of those draws.


@dataclass(frozen=True)
class Rule:
    """A way of integrating. Its nodes are moved and scaled to fit each person's posterior."""

    method: str
    """"quadrature", the name of a sequence, or "auto" for a grid that may give way to draws."""
    size: int
    """Nodes per dimension, or draws."""
    dimension: int
    automatic: bool
    """Whether a fit may raise `size` until the likelihood is accurate."""
    seed: int = 0
    stream: int = 0
    """Tells independent sets of draws under one seed apart."""

    @classmethod
    def choose(cls, integration: str, draws: int | None, dimension: int) -> Rule:
        """The rule that the user's options ask for."""
        checks.one_of("integration", integration, ["auto", "quadrature", *SEQUENCES])
        if draws is not None:
            draws = checks.count("draws", draws, least=16, most=MOST_DRAWS)
        if dimension > MOST_DIMENSIONS:
            raise ValueError(
                f"random and latent give {dimension} dimensions to integrate over; the limit is "
                f"{MOST_DIMENSIONS}. Make fewer coefficients random."
            )
        few = dimension <= max(_ORDERS)
        if integration == "quadrature" and (draws is not None or not few):
            raise ValueError(
                f"integration='quadrature' takes no draws and up to {max(_ORDERS)} "
                f"dimensions; this model has draws={draws} and {dimension}. Use 'auto'."
            )
        if not dimension:
            return cls("quadrature", 1, 0, False)
        if integration in ("auto", "quadrature") and few and draws is None:
            return cls(integration, _ORDERS[dimension][0], dimension, True)
        sequence = "lattice" if integration == "auto" else integration
        return cls(sequence, draws or _FIRST_DRAWS, dimension, draws is None)

    @property
    def simulated(self) -> bool:
        """Whether the nodes are draws."""
        return self.method in SEQUENCES

    @property
    def has_few_dimensions(self) -> bool:
        """Whether a grid could serve."""
        return self.dimension <= max(_ORDERS)

    @property
    def n_nodes(self) -> int:
        """The number of nodes for each person."""
        return self.size if self.simulated else len(_grid(self.size, self.dimension)[1])

    def __str__(self) -> str:
        if self.simulated:
            return f"{self.size:,} {_NAMES[self.method]} draws"
        return f"quadrature, {self.n_nodes:,} nodes" if self.dimension else "exact"

    def keywords(self) -> dict[str, Any]:
        """The keywords of `choice` that ask for this rule."""
        keywords: dict[str, Any] = (
            {"draws": self.size} if self.simulated and not self.automatic else {}
        )
        usual = self.method in ("auto", "lattice") or not self.dimension
        return keywords if usual else keywords | {"integration": self.method}

    def rough(self, n_people: int) -> list[Rule]:
        """Cheap rules that get near the maximum, the cheapest first."""
        if not self.simulated:
            return [replace(self, size=min(self.size, _ROUGH_ORDER))]
        size = _ROUGH_DRAWS * (1 + self.dimension // _DIMENSIONS_PER_BATCH)
        # The simulation error of very few draws averages out only over many people.
        sizes = [size // 4, size] if n_people >= _MANY_PEOPLE else [size]
        return [replace(self, method="lattice", size=each) for each in sizes]

    def check(self) -> Rule:
        """A second rule, whose difference from this one estimates the integration error."""
        if not self.simulated:
            return replace(self, size=next(n for n in _ORDERS[self.dimension] if n > self.size))
        return replace(self, stream=self.stream + 1)

    def finer(self, excess: float) -> Rule | None:
        """The rule to try when this one has `excess` times the allowed error, if there is any."""
        if not self.automatic:
            return None
        if self.simulated:
            size = min(self.size * (2 if excess < 2 else 4), _MOST_AUTOMATIC_DRAWS)
            return replace(self, size=size) if size > self.size else None
        last = self.size >= _ORDERS[self.dimension][-2]
        slow = excess > _SLOW_GRID[self.dimension]
        if self.method == "auto" and (last or slow or self.check().n_nodes > _LARGEST_GRID):
            return replace(self, method="lattice", size=_FIRST_DRAWS)
        return None if last else self.check()

    def for_errors(self, excess: float) -> Rule | None:
        """An automatic rule for the standard errors alone, when this one's have too much noise."""
        least = max(int(self.size * min(max(excess, 2), 8)), _FIRST_DRAWS // 4)
        size = 1 << (least - 1).bit_length()
        if self.size >= _MOST_AUTOMATIC_DRAWS:
            return None
        return replace(
            self, method="lattice", size=min(size, _MOST_AUTOMATIC_DRAWS), automatic=True
        )

    def sampler(self, n_people: int) -> Sampler:
        """A function from people to their nodes and log weights, less the normal's exponent."""
        if self.simulated:
            rng = np.random.default_rng([self.seed, self.stream])
            return Draws(self.method, self.size, self.dimension, n_people, rng)
        nodes, log_weights = _grid(self.size, self.dimension)
        shared = nodes[None], (log_weights + (nodes**2).sum(axis=0) / 2)[None]
        return lambda people, precision: shared


RULE_SCHEMA = Schema(Rule, "method size dimension automatic seed stream")


@cache
def _grid(size: int, dimension: int) -> tuple[Array, Array]:
    nodes, log_weights = hermite(size)
    places = np.indices((size,) * dimension).reshape(dimension, size**dimension)
    # The far corners of a grid hold half its nodes and none of its weight.
    kept = (nodes[places] ** 2).sum(axis=0) <= max(_KEPT_SQUARE * nodes[0] ** 2, _LEAST_RADIUS**2)
    places = places[:, kept]
    return nodes[places], log_weights[places].sum(axis=0)


@cache
def population_draws(dimension: int) -> Array:
    """Dimensions by equally likely points of a standard normal, for quantiles."""
    if not dimension:
        return np.zeros((0, 1))
    half = Draws("sobol", _QUANTILE_PAIRS, dimension, 1, np.random.default_rng(0))
    nodes = special.ndtri(half.uniform(np.array([0]))[0])
    return np.hstack([nodes, -nodes])


@cache
def population_nodes(dimension: int, *, rough: bool = False) -> tuple[Array, Array]:
    """Nodes and weights for a mean over a standard normal, the same for every person.

    The rough ones are enough for a standard error.
    """
    if dimension not in _POPULATION_ORDERS:
        half = Draws("sobol", _POPULATION_PAIRS[rough], dimension, 1, np.random.default_rng(0))
        nodes = special.ndtri(half.uniform(np.array([0]))[0])
        nodes = np.hstack([nodes, -nodes])
        root = np.linalg.cholesky(nodes @ nodes.T / nodes.shape[1])
        return np.linalg.solve(root, nodes), np.full(nodes.shape[1], 1 / nodes.shape[1])
    nodes, log_weights = _grid(_POPULATION_ORDERS[dimension][rough], dimension)
    matter = log_weights > _LEAST_LOG_WEIGHT
    return nodes[:, matter], special.softmax(log_weights[matter])
