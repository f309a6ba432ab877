"""Utility as a function of the parameters and of a person's unobserved values.

The unobserved values, or nodes, are a standard normal for each random coefficient, then each
latent variable itself. Utility is linear in a few *features* of them: a constant, the nodes, each
log-normal coefficient, and in willingness-to-pay space their products with the price coefficient.
Its derivative in any parameter is a sum of *directions*, each a column of data times one feature.
So all work that grows with the draws is matrix products.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from smdemand.choices.specification.monomials import Feature, Monomial, Polynomials, each_left_out
from smdemand.numerics.arrays import Array

_LARGEST_EXPONENT = 30.0  # As good as infinite, and a product of two fits in single precision.


def _none() -> Array:
    return np.zeros(0, dtype=np.intp)


@dataclass(frozen=True)
class Directions:
    """The parts of the utility's derivatives, sorted by feature."""

    feature: Array
    slot: Array
    """The entry of `theta` whose derivative it adds to."""
    weights: Polynomials
    """Columns by directions: what gives each direction's column from those of the design. That of
    a multiplier is then multiplied by its covariate."""

    @cached_property
    def runs(self) -> list[tuple[int, slice]]:
        """Each feature in use, with its directions."""
        features, starts, counts = np.unique(self.feature, return_index=True, return_counts=True)
        return [(f, slice(s, s + n)) for f, s, n in zip(features, starts, counts, strict=True)]


@dataclass(frozen=True)
class SecondDerivatives:
    """The monomials of the utility's second derivatives that share some multipliers' covariates."""

    logs: list[int]
    column: Array
    features: tuple[Array, ...]
    """For each monomial, two features whose product is its own."""
    matrix: Polynomials


@dataclass(frozen=True)
class Utility:
    """The structure of the utility.

    `theta` starts with each column's coefficient, then the multipliers' exponents, the entries of
    the Cholesky factor, and the structural coefficients.
    """

    latent: Array
    """For each column, the latent variable that multiplies it, or -1."""
    masks: Array
    """For each multiplier (an income effect or a term of the scale), the columns it acts on."""
    random: Array = field(default_factory=_none)
    """The column of each random coefficient."""
    signs: Array = field(default_factory=_none)
    """For each random coefficient, 0 if it is normal, else the sign of the log-normal."""
    entries: tuple[Array, Array] = field(default_factory=lambda: (_none(), _none()))
    """The row and column in the Cholesky factor of each of its entries."""
    structural: Array = field(default_factory=_none)
    """The latent variable of each structural coefficient."""
    n_latent: int = 0
    numeraire: int | None = None
    """In willingness-to-pay space, the price's column. Minus its coefficient scales the rest."""
    latent_shifts: bool = False
    """Whether the directions go on, beyond `size`, to a shift in each latent variable."""

    @classmethod
    def plain(cls, n_columns: int) -> Utility:
        """The utility of a conditional logit."""
        return cls(np.full(n_columns, -1), np.zeros((0, n_columns)))

    def after_constants(self, masks: Array) -> Utility:
        """The same utility with further fixed columns in front, which have these masks."""
        extra = masks.shape[1]
        return replace(
            self,
            latent=np.concatenate([np.full(extra, -1), self.latent]),
            masks=np.hstack([masks, self.masks]),
            random=self.random + extra,
            numeraire=None if self.numeraire is None else self.numeraire + extra,
        )

    @cached_property
    def in_money(self) -> Utility:
        """The utility whose coefficients are the parameters' own: amounts of money, if they are."""
        return self if self.numeraire is None else replace(self, numeraire=None)

    @property
    def dimension(self) -> int:
        """The number of values to integrate over."""
        return len(self.random) + self.n_latent

    @cached_property
    def multiplier_slots(self) -> Array:
        """Where the multipliers' exponents stand in `theta`."""
        return len(self.latent) + np.arange(len(self.masks))

    @cached_property
    def factor_slots(self) -> Array:
        """Where the Cholesky factor stands in `theta`."""
        return len(self.latent) + len(self.masks) + np.arange(len(self.entries[0]))

    @cached_property
    def structural_slots(self) -> Array:
        """Where the structural coefficients stand in `theta`."""
        return self.size - len(self.structural) + np.arange(len(self.structural))

    @property
    def size(self) -> int:
        """The number of entries of `theta` before the indicators'."""
        return len(self.latent) + len(self.masks) + len(self.entries[0]) + len(self.structural)

    @cached_property
    def lognormal(self) -> Array:
        """Which random coefficients are log-normal."""
        return np.flatnonzero(self.signs)

    def factor(self, theta: Array) -> Array:
        """The Cholesky factor of the random coefficients, or of their logarithms."""
        factor = np.zeros((len(self.random),) * 2)
        factor[self.entries] = theta[self.factor_slots]
        return factor

    def node_means(self, theta: Array, covariates: Array) -> Array:
        """People by dimensions: zero for random coefficients, then the structural equations."""
        slopes = np.zeros((len(self.structural), self.dimension))
        places = np.arange(len(slopes)), len(self.random) + self.structural
        slopes[places] = theta[self.structural_slots]
        return covariates @ slopes

    def features(self, theta: Array, nodes: Array, *, derivatives: bool = False) -> Array:
        """People by features by nodes, from people by dimensions by nodes."""
        count = self.n_all_features if derivatives else self.n_features
        features = np.empty((len(nodes), count, nodes.shape[2]))
        features[:, 0], features[:, 1 : 1 + self.dimension] = 1.0, nodes
        sizes = {}
        if len(self.lognormal):
            exponent = self.factor(theta)[self.lognormal] @ nodes[:, : len(self.random)]
            exponent += theta[self.random[self.lognormal], None]
            values = np.exp(np.minimum(exponent, _LARGEST_EXPONENT)).swapaxes(0, 1)
            sizes = dict(zip(self.lognormal.tolist(), values, strict=True))
        for feature, place in list(self._all_features.items())[1 + self.dimension : count]:
            first, *rest = [nodes[:, j] for j in feature.nodes] + [sizes[r] for r in feature.sizes]
            features[:, place] = first
            for part in rest:
                features[:, place] *= part
        return features

    def coefficients(self, theta: Array) -> Array:
        """Columns by features: times the features, this gives each column's coefficient."""
        return self._coefficients(theta)

    def tastes(self, theta: Array, nodes: Array) -> Array:
        """People by columns by nodes: each column's coefficient."""
        return self.coefficients(theta) @ self.features(theta, nodes)

    def exponents(self, theta: Array) -> Array:
        """Features by dimensions: what multiplies each node in the feature's exponential."""
        factor, result = self.factor(theta), np.zeros((self.n_features, self.dimension))
        for feature, place in self._features.items():
            result[place, : len(factor)] = factor[list(feature.sizes)].sum(axis=0)
        return result

    def multipliers(self, theta: Array, logs: Array) -> Array:
        """What multiplies each column, from the multipliers' covariates along the last axis."""
        return np.exp((logs * theta[self.multiplier_slots]) @ self.masks)

    @property
    def n_features(self) -> int:
        """The number of features in the utility itself."""
        return len(self._features)

    @property
    def n_all_features(self) -> int:
        """The number of features in the utility and its derivatives."""
        return len(self._all_features)

    @property
    def is_linear(self) -> bool:
        """Whether utility is linear in the nodes."""
        return self.n_features == 1 + self.dimension

    @cached_property
    def directions(self) -> Directions:
        """The derivatives of the utility."""
        keys = [(self._all_features[each.feature], slot) for slot, each in self._first]
        numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
        parts = [each for _, each in self._first]
        places = [(each.column, numbers[key]) for each, key in zip(parts, keys, strict=True)]
        feature, slot = np.array(list(numbers)).T
        return Directions(feature, slot, Polynomials(parts, places, (len(self.latent), len(slot))))

    @cached_property
    def pairs(self) -> Array:
        """Features by features: the place of each product, counting the upper triangle by rows."""
        rows, columns = np.triu_indices(self.n_all_features)
        pairs = np.empty((self.n_all_features,) * 2, dtype=np.intp)
        pairs[rows, columns] = pairs[columns, rows] = np.arange(len(rows))
        return pairs

    @cached_property
    def merge(self) -> Array:
        """Parameters by directions: 1 where a direction adds to a parameter's derivative."""
        slots = np.arange(self.size + self.n_latent * self.latent_shifts)
        return np.equal.outer(slots, self.directions.slot).astype(float)

    @cached_property
    def second_derivatives(self) -> list[SecondDerivatives]:
        """The second derivatives of the utility. A linear one has none."""
        groups: dict[tuple[int, ...], list[tuple[Monomial, tuple[int, int], tuple[int, int]]]] = {}
        for slot, first in self._first:
            for other, second, node in self._in_theta(first):
                features = self._all_features[first.feature], 1 + node
                groups.setdefault(second.logs, []).append((second, (slot, other), features))
        found = []
        for logs, members in groups.items():
            parts, places, pairs = zip(*members, strict=True)
            column = np.array([each.column for each in parts])
            matrix = Polynomials(parts, places, (self.size, self.size))
            found.append(SecondDerivatives(list(logs), column, tuple(np.array(pairs).T), matrix))
        return found

    @cached_property
    def node_slopes(self) -> Polynomials:
        """Dimensions by features by features: times the features, this gives their derivatives."""
        parts, places = [], []
        for feature, place in self._features.items():
            for node, slope in self._in_nodes(Monomial(0, 1.0, (), feature)):
                parts.append(slope)
                places.append((node, place, self._features[slope.feature]))
        return Polynomials(parts, places, (self.dimension, self.n_features, self.n_features))

    @cached_property
    def _rows(self) -> list[list[tuple[int, int]]]:
        """For each random coefficient, the slot and the node of each of its factor's entries."""
        rows: list[list[tuple[int, int]]] = [[] for _ in self.random]
        for slot, row, node in np.column_stack([self.factor_slots, *self.entries]).tolist():
            rows[row].append((slot, node))
        return rows

    @cached_property
    def _monomials(self) -> list[Monomial]:
        """The coefficients of the columns."""
        own = [
            [Monomial(j, 1.0, (j,), Feature((len(self.random) + k,) if k >= 0 else ()))]
            for j, k in enumerate(self.latent.tolist())
        ]
        for row, j in enumerate(self.random.tolist()):
            if self.signs[row]:
                own[j] = [Monomial(j, float(self.signs[row]), (), Feature((), (row,)))]
            else:
                own[j] += [Monomial(j, 1.0, (slot,), Feature((z,))) for slot, z in self._rows[row]]
        if self.numeraire is not None:
            price = own[self.numeraire]
            own = [
                some if some is price else [a.times(b, -1.0) for a in some for b in price]
                for some in own
            ]
        return [each for some in own for each in some]

    def _in_theta(self, part: Monomial) -> Iterator[tuple[int, Monomial, int]]:
        """A monomial's derivatives: the slot, the result, and the node that it gained, or -1."""
        for slot, others in each_left_out(part.slots):
            yield slot, part._replace(slots=others), -1
        for row in part.feature.sizes:
            yield int(self.random[row]), part, -1
            for slot, node in self._rows[row]:
                yield slot, part._replace(feature=part.feature.times(Feature((node,)))), node
        for k in np.flatnonzero(self.masks[:, part.column]).tolist():
            yield int(self.multiplier_slots[k]), part._replace(logs=(*part.logs, k)), -1

    def _in_nodes(self, part: Monomial) -> Iterator[tuple[int, Monomial]]:
        """A monomial's derivatives: the node, and the result."""
        for node, others in each_left_out(part.feature.nodes):
            yield node, part._replace(feature=part.feature._replace(nodes=others))
        for row in part.feature.sizes:
            for slot, node in self._rows[row]:
                yield node, part._replace(slots=(*part.slots, slot))

    @cached_property
    def _first(self) -> list[tuple[int, Monomial]]:
        """The first derivatives, each with its slot."""
        found = [(slot, d) for part in self._monomials for slot, d, _ in self._in_theta(part)]
        if self.latent_shifts:
            slopes = (each for part in self._monomials for each in self._in_nodes(part))
            n_random = len(self.random)
            found += [(self.size + node - n_random, d) for node, d in slopes if node >= n_random]
        return found

    @cached_property
    def _features(self) -> dict[Feature, int]:
        """The place of each feature of the utility, and of what is left of one without a node."""
        listed = [Feature(), *(Feature((node,)) for node in range(self.dimension))]
        for part in self._monomials:
            listed += [part.feature, *(slope.feature for _, slope in self._in_nodes(part))]
        return {feature: place for place, feature in enumerate(dict.fromkeys(listed))}

    @cached_property
    def _all_features(self) -> dict[Feature, int]:
        listed = dict.fromkeys([*self._features, *(part.feature for _, part in self._first)])
        return {feature: place for place, feature in enumerate(listed)}

    @cached_property
    def _coefficients(self) -> Polynomials:
        places = [(part.column, self._features[part.feature]) for part in self._monomials]
        return Polynomials(self._monomials, places, (len(self.latent), self.n_features))
