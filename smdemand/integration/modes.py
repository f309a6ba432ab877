"""The modes of many small posteriors at once. Evaluation points lie along the last axis."""

from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import numpy as np

from smdemand.integration.integrand import Integrand, Point, select
from smdemand.numerics.arrays import Array
from smdemand.numerics.jets import dense
from smdemand.numerics.newton import Iterate, covariance_root, maximize_each, times
from smdemand.numerics.threads import in_threads, n_pieces

_LONGEST_STEP, MOST_STEPS = 2.5, 60  # The longest first step, in prior SDs, and the most steps.
_LEAST_CURVATURE = 0.05  # The floor on each pivot of the posterior precision.
_INNER_ERROR = 0.01  # The error that an inner quadrature may add to a log posterior.
_SEARCHES_AT_ONCE = (20_000, 50_000)  # The fewest that are split in pieces, and the most in one.
_MOST_MODES = 3  # The most modes kept for one integral.
_SLIGHT = 15.0  # A mode this far below another, in log mass, is ignored.


@dataclass
class Modes:
    """Local maxima of log-likelihood plus standard normal log prior, with their normal fits."""

    point: Array
    value: Array
    root: Array
    """The lower Cholesky factor of the covariance."""
    gradient: Array
    """Of the log-likelihood, in the shifted coordinates."""
    curvature: Array
    """Minus the second derivatives of the log-likelihood, in the shifted coordinates."""

    def __getitem__(self, which: Array) -> Modes:
        return Modes(*(part.take(which, axis=-1) for part in vars(self).values()))

    def joined(self, others: list[Modes]) -> Modes:
        """These modes, followed by the others."""
        parts = zip(*(vars(each).values() for each in [self, *others]), strict=True)
        return Modes(*(np.concatenate(part, axis=-1) for part in parts))

    def as_maxima(self, loadings: Array) -> Modes:
        """With concave normal fits that peak at each `point`, even where a search stopped short."""
        values, axes = np.linalg.eigh(np.nan_to_num(self.curvature).transpose(2, 0, 1))
        curvature = np.einsum("nia,na,nja->ijn", axes, np.maximum(values, 0), axes)
        transposed = loadings.swapaxes(0, 1)
        inverse = np.linalg.pinv(transposed.transpose(2, 0, 1), 1e-3).transpose(1, 2, 0)
        gradient = self.gradient + times(inverse, self.point - times(transposed, self.gradient))
        return replace(self, gradient=gradient, curvature=curvature)

    def log_mass(self) -> Array:
        """Laplace's approximation to the log integral."""
        return self.value + np.log(np.einsum("iin->in", self.root)).sum(axis=0)


def precision_of(loadings: Array, curvature: Array) -> tuple[Array, Array]:
    """The posterior precision I + M'HM, and M'H."""
    cross = np.einsum("ia...,ij...->aj...", loadings, curvature)
    precision = np.einsum("aj...,jb...->ab...", cross, loadings)
    for j in range(len(precision)):
        precision[j, j] += 1
    return precision, cross


def of_items(array: Array, which: Array | slice) -> Array:
    """Some evaluation points of an array whose last axis may have one entry for all."""
    if array.shape[-1] == 1:
        return array
    return array[..., which] if isinstance(which, slice) else array.take(which, axis=-1)


def shifted(x: Point, coordinates: list[int], shifts: Array) -> list[Array]:
    """Points with these coordinates moved."""
    point = list(x)
    for coordinate, shift in zip(coordinates, shifts, strict=True):
        point[coordinate] = point[coordinate] + shift
    return point


def find_modes(
    integrand: Integrand,
    units: Array,
    x: Point,
    coordinates: list[int],
    loadings: Array,
    start: Array,
    *,
    tolerance: float,
    floor: Array | float = -np.inf,
    maxiter: int = MOST_STEPS,
) -> Modes:
    """From each start, the mode in t when `coordinates` are moved by `loadings` times t.

    A search ends when the squared Newton step, in posterior SDs, is below `tolerance`; that last
    step is still taken. One that cannot rise above `floor` is abandoned.
    """
    count = 1 if integrand.has_integral else n_pieces(len(units), *_SEARCHES_AT_ONCE)
    ends = np.arange(count + 1) * len(units) // count

    def search(some: slice) -> Modes:
        point, loading = select(x, some), of_items(loadings, some)
        own = _Search(integrand, units[some], point, coordinates, loading)
        return own.run(start[:, some], tolerance, select([floor], some)[0], maxiter)

    first, *others = in_threads(search, [*starmap(slice, pairwise(ends))], integrand.n_threads)
    return first.joined(others) if others else first


@dataclass(frozen=True)
class _Search:
    integrand: Integrand
    units: Array
    x: Point
    coordinates: list[int]
    loadings: Array

    def evaluate(self, which: Array | slice, t: Array) -> Iterate:
        coordinates = self.coordinates
        loading = of_items(self.loadings, which)
        point = shifted(select(self.x, which), coordinates, times(loading, t))
        jet = self.integrand.evaluate_in_blocks(self.units[which], point, frozenset(coordinates))
        gradient, hessian = dense(jet, coordinates)
        curvature = -hessian
        root = covariance_root(precision_of(loading, curvature)[0], _LEAST_CURVATURE)
        slope = times(root.swapaxes(0, 1), times(loading.swapaxes(0, 1), gradient) - t)
        value = jet.value - 0.5 * (t * t).sum(axis=0)
        decrement = (slope * slope).sum(axis=0)
        return Iterate(t, value, times(root, slope), decrement, (root, gradient, curvature))

    def run(self, start: Array, tolerance: float, floor: Array | float, maxiter: int) -> Modes:
        t, value, step, decrement, extras = maximize_each(
            self.evaluate,
            start,
            tolerance=tolerance,
            radius=_LONGEST_STEP,
            maxiter=maxiter if tolerance < np.inf else 0,
            noise=_INNER_ERROR,
            floor=floor,
        )
        modes, settled = Modes(t, value, *extras), decrement <= tolerance
        last = np.where(settled, step, 0.0)
        modes.point += last
        modes.value += np.where(settled, decrement / 2, 0.0)
        modes.gradient -= times(modes.curvature, times(self.loadings, last))
        return modes


def distinct(item: Array, modes: Modes, *, several: bool = True) -> Array:
    """The modes that are separate and carry weight, by evaluation point and highest first."""
    mass = np.nan_to_num(modes.log_mass(), nan=-np.inf)
    sd = np.sqrt((modes.root**2).sum(axis=1))
    left = np.lexsort((-modes.value, item))
    chosen: list[Array] = []
    while len(left) and len(chosen) < (_MOST_MODES if several else 1):
        leads = np.diff(item[left], prepend=-1) > 0
        leader = left[leads][np.cumsum(leads) - 1]
        chosen.append(left[leads])
        apart = np.abs(modes.point[:, left] - modes.point[:, leader]) > sd[:, leader]
        left = left[apart.any(axis=0) & (mass[left] > mass[leader] - _SLIGHT)]
    order = np.concatenate(chosen)
    return order[np.argsort(item[order], kind="stable")]
