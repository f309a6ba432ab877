"""A few people, with weights, who stand for many in an average over their covariates."""

from itertools import combinations_with_replacement

import numpy as np
from scipy import optimize

from smdemand.mixed.predictors import Predictors, Rows
from smdemand.numerics.arrays import Array

_FEW = 24  # A group with no more cells than this keeps them all.
# The degree of the moments that are kept, by the number of ways in which the predictors differ.
_DEGREES = (0, 8, 5, 4, 3)


def thinned(predictors: Predictors, rows: Rows, group: Array, weights: Array) -> Array:
    """Weights, most of them zero, that give each group's predictors the same moments.

    An average over random effects is a smooth function of the predictors, so it is the same too.
    """
    weights, counts = weights.copy(), np.bincount(group)
    for number in np.flatnonzero(counts > _FEW):
        own = np.flatnonzero(group == number)
        features = _features(predictors.take(own), rows.take(own))
        if len(features) < len(own):
            # Least squares without negative weights keeps no more cells than there are moments.
            found = optimize.nnls(features, features @ weights[own], maxiter=50 * len(own))[0]
            weights[own] = found / found.sum()
    return weights


def _features(predictors: Predictors, rows: Rows) -> Array:
    """Orthonormal rows that span the moments, and the design's columns for the gradients."""
    mixture = predictors.spec.family.mixture
    linear = [
        each for part, each in predictors.linear.items() if not (mixture and part == mixture.name)
    ]
    axes = _principal(np.array([*linear, predictors.zero_chance, *rows.effects.T]))
    powers = [
        axes[list(some)].prod(axis=0)
        for degree in range(_DEGREES[min(len(axes), len(_DEGREES) - 1)] + 1)
        for some in combinations_with_replacement(range(len(axes)), degree)
    ]
    columns = _principal(np.hstack(list(rows.matrices.values())).T)
    return np.vstack([np.ones(len(rows.x)), _principal(np.array([*powers, *columns]))])


def _principal(values: Array) -> Array:
    """Uncorrelated combinations of the rows, each with a variance of 1."""
    values = values[np.ptp(values, axis=1) > 1e-10 * np.abs(values).max(axis=1)]
    if not len(values):
        return values
    values = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    _, sizes, axes = np.linalg.svd(values, full_matrices=False)
    return axes[sizes > 1e-8 * sizes[0]] * np.sqrt(values.shape[1])
