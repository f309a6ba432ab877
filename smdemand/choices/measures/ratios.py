"""Changes in utility over the marginal utility of money, in one class, as people's tastes vary."""

import numpy as np

from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array


class Ratios:
    """Both sides as weights on the features, by point and row.

    `changes` and `money` are points by rows by columns, and `centre` is points by dimensions: the
    mean of the nodes. Those nodes that are `varying` are standard normal around it.
    """

    def __init__(
        self,
        utility: Utility,
        theta: Array,
        changes: Array,
        money: Array,
        centre: Array,
        varying: Array,
    ) -> None:
        self.utility, self.theta, self.centre = utility.in_money, theta, centre
        coefficients = self.utility.coefficients(theta)
        if utility.numeraire is not None:
            coefficients[utility.numeraire] = -np.eye(coefficients.shape[1])[0]
        self.top, self.bottom, self.varying = changes @ coefficients, money @ coefficients, varying

    @staticmethod
    def has_bounded_inverse(utility: Utility, theta: Array, money: Array) -> bool:
        """Whether the marginal utility of money keeps its sign, so that its inverse has a mean."""
        weights, dimension = money @ utility.coefficients(theta), utility.dimension
        mixed_signs = (weights > 0).any(axis=1) & (weights < 0).any(axis=1)
        return not (weights[:, 1 : 1 + dimension].any() or mixed_signs.any())

    def sides(self, nodes: Array, points: Array | slice = slice(None)) -> tuple[Array, Array]:
        """The numerator and denominator at these nodes, by point, row and node."""
        features = self.utility.features(self.theta, nodes)
        return self.top[points] @ features, self.bottom[points] @ features

    def at(self, offsets: Array) -> Array:
        """Points by rows by nodes, for nodes that are given as dimensions by offsets."""
        return np.divide(*self.sides(self.centre[:, :, None] + self.varying[:, None] * offsets))

    def typical(self) -> Array:
        """Points by rows, with the random parts at zero."""
        return np.divide(*self.sides(self.centre[:, :, None]))[..., 0]

    def _parts(self, weights: Array) -> tuple[Array, Array]:
        """A side as sum(c exp(t z)) + a z, in the varying nodes z: c and a. The first t is 0."""
        end = 1 + self.utility.dimension
        terms = weights * self.utility.features(self.theta, self.centre[:, :, None])[:, None, :, 0]
        sizes = np.concatenate([terms[..., :end].sum(axis=2, keepdims=True), terms[..., end:]], 2)
        return sizes, weights[..., 1:end] * self.varying

    @property
    def has_mean(self) -> Array:
        """Points by rows: whether the denominator is a constant or one log-normal."""
        sizes, slopes = self._parts(self.bottom)
        return (np.count_nonzero(sizes, axis=2) == 1) & ~slopes.any(axis=2)

    def moments(self) -> tuple[Array, Array]:
        """The mean and the mean square, or NaN.

        Multiplying by exp(s z) shifts a standard normal's mean to s, so both have closed forms.
        """
        if not self.varying.any():
            value = self.typical()
            return value, value**2
        (c, a), below = self._parts(self.top), self._parts(self.bottom)[0]
        t = np.delete(self.utility.exponents(self.theta), np.s_[1 : 1 + len(self.varying)], axis=0)
        divisor = np.where(self.has_mean, below.sum(axis=2), np.nan)
        s = -t[np.abs(below).argmax(axis=2)]

        def mean_exp(exponent: Array) -> Array:
            return np.exp((exponent**2).sum(axis=-1) / 2)

        mean = (c * mean_exp(s[:, :, None] + t)).sum(axis=2) + (a * s).sum(axis=2) * mean_exp(s)
        once = 2 * s[:, :, None] + t
        square = np.einsum("prf,prg,prfg->pr", c, c, mean_exp(once[:, :, :, None] + t))
        square += 2 * np.einsum("prf,prd,prfd,prf->pr", c, a, once, mean_exp(once))
        square += ((2 * a * s).sum(axis=2) ** 2 + (a * a).sum(axis=2)) * mean_exp(2 * s)
        return mean / divisor, square / divisor**2

    def typical_statistic(self) -> Array:
        """Points by rows: what `typical` is, of the ratio's distribution."""
        (c, a), (below, slopes) = self._parts(self.top), self._parts(self.bottom)
        steady = ~below[..., 1:].any(axis=2) & ~slopes.any(axis=2)
        n_logs, normal = np.count_nonzero(c[..., 1:], axis=2), a.any(axis=2)
        one_term = (n_logs + (c[..., 0] != 0) * ~steady <= 1) & ~normal & self.has_mean
        kinds = [steady & (n_logs == 0), one_term]
        return np.select(kinds, ["mean and median", "median"], "ratio of medians")
