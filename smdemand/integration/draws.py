"""Quasi-random draws for simulated likelihoods, generated for a few people at a time.

One point set serves everyone, and each person has a random shift of it. So each person's integral
is unbiased and independent of the others, and nothing of size people times draws is ever stored.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike
from scipy import special, stats

from smdemand.numerics.arrays import Array

SEQUENCES = ("lattice", "sobol", "mlhs", "halton")
_STEPS = 2**32
# A logistic with this scale is a little wider than a standard normal. Its tails are heavier than
# those of any posterior under a normal prior, so importance weights are bounded.
_LOGISTIC_SCALE = 0.7
# A lattice is most exact for an integrand that fades smoothly at the edges of the cube, so its
# scale is larger: by this much for each unit of ln(points per axis / 2), up to a limit.
_WIDENING, _WIDEST = 0.55, 1.5
_CANDIDATES = 256  # The most multipliers that are tried for each dimension of a lattice.
_ROUGHNESS = 0.03  # The weight of frequency f in building a lattice is at least this over f ** 4.


class Draws:
    """`size` points in `dimension` dimensions for each of `n_people`."""

    def __init__(
        self, sequence: str, size: int, dimension: int, n_people: int, rng: np.random.Generator
    ) -> None:
        self._scale = _LOGISTIC_SCALE
        if sequence == "lattice":
            multipliers, self._scale = _lattice(size, dimension)
            points = np.outer(np.arange(size), multipliers) % size / size
        elif sequence == "sobol":
            points = stats.qmc.Sobol(dimension, seed=rng).random_base2((size - 1).bit_length())
        elif sequence == "halton":
            points = stats.qmc.Halton(dimension, seed=rng).random(size)
        else:  # Hess, Train and Polak's (2006) evenly spaced points, shuffled in each dimension
            points = rng.permuted(np.tile(np.arange(size) / size, (dimension, 1)), axis=1).T
        self._points = np.ascontiguousarray(points[:size].T * _STEPS).astype(np.uint32)
        self._shifts = rng.integers(_STEPS, size=(n_people, dimension, 1), dtype=np.uint32)
        # Sobol points keep their balance under a shift of digits; the others wrap around.
        self._shift = np.bitwise_xor if sequence == "sobol" else np.add

    def uniform(self, people: Array) -> Array:
        """People by dimensions by points, strictly between 0 and 1."""
        return (self._shift(self._points, self._shifts[people]) + 0.5) / _STEPS

    def __call__(self, people: Array, precision: DTypeLike = np.float64) -> tuple[Array, Array]:
        """Nodes and log weights for a posterior that is nearly standard normal.

        The weights leave out the exp(-|z|^2 / 2) of the normal density.
        """
        steps = self._shift(self._points, self._shifts[people])
        # The distance from each edge is counted in whole steps, so that neither is rounded to 0.
        below: Array = steps.astype(precision)
        above: Array = (~steps).astype(precision)
        for side in (below, above):
            side += 0.5
            side *= 1 / _STEPS
            np.log(side, out=side)
        _, dimension, size = below.shape
        constant = dimension * np.log(self._scale / np.sqrt(2 * np.pi)) - np.log(size)
        log_weights = constant - (below + above).sum(axis=1).astype(float)
        below -= above
        below *= self._scale
        return below, log_weights


@lru_cache(maxsize=64)
def _lattice(size: int, dimension: int) -> tuple[list[int], float]:
    """A rank-1 lattice's multipliers, and the logistic scale that suits it.

    Each multiplier in turn minimises the variance of the shifted rule on a normal posterior: the
    component-by-component construction of Sloan, Kuo and Joe (2002).
    """
    per_axis = size ** (1 / dimension)
    scale = min(_LOGISTIC_SCALE + _WIDENING * max(np.log(per_axis / 2), 0.0), _WIDEST)
    k = np.arange(size)
    u = (k + 0.5) / size
    integrand = np.exp(-0.5 * (scale * special.logit(u)) ** 2) / (u * (1 - u))
    spectrum = np.abs(np.fft.rfft(integrand) / integrand.sum()) ** 2
    # Real posteriors are less smooth than a normal, so every frequency keeps some weight.
    spectrum[1:] += _ROUGHNESS / k[1 : len(spectrum)] ** 4.0
    kernel = np.fft.irfft(spectrum, size) * size
    coprime = np.flatnonzero(np.gcd(k[: size // 2 + 1], size) == 1)
    stride = -(-len(coprime) // _CANDIDATES)
    multipliers, product = [1], kernel
    for j in range(1, dimension):
        tried = coprime[j % stride :: stride]
        variances = np.array([product @ kernel[k * each % size] for each in tried]) - size
        # Symmetry makes exact ties, which rounding must not decide.
        multipliers.append(int(tried[np.argmax(variances <= variances.min() * (1 + 1e-6) + 1e-9)]))
        product = product * kernel[k * multipliers[-1] % size]
    return multipliers, float(scale)
