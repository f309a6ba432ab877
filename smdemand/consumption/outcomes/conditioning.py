"""A regression of the subjects' random effects on the outcome's covariates.

The demand fit shrinks every subject toward one mean. If a covariate is related to demand, that
leaves part of demand's effect in the covariate's coefficient. So the draws are weighted again, for
a prior whose mean depends on the covariates, as in the conditioning of plausible values. That prior
is fitted to the purchase task alone, by the EM algorithm.
"""

import numpy as np
from scipy import linalg, special

from smdemand.core.design import orthogonalizer
from smdemand.mixed.sampling import Weighted
from smdemand.numerics.arrays import Array

# Effects on which the answers have less reliability than this keep the demand fit's own prior.
_LEAST_RELIABILITY = 0.1
# Weak priors keep the estimates finite in a small group: the precision of each coefficient, and
# the number of subjects' worth of the demand fit's own covariance.
_RIDGE, _PRIOR_SUBJECTS = 0.1, 1.0
_TOLERANCE, _MOST_STEPS = 1e-4, 1000


class Prior:
    """The model for the effects. Its values are coefficients, a covariance, and any log-odds."""

    def __init__(self, covariates: Array, sample: Weighted) -> None:
        scaled = covariates / (np.linalg.norm(covariates, axis=0) + 1e-300)
        triangle, order = linalg.qr(scaled, mode="r", pivoting=True)
        covariates = scaled[:, np.sort(order[: (np.abs(np.diag(triangle)) > 1e-8).sum()])]
        self.z = covariates @ orthogonalizer(covariates)
        self.has_mixture = bool(sample.predictors.spec.family.mixture)
        weights = special.softmax(np.logaddexp(sample.on_curve, sample.always_zero), axis=0)
        deviations = sample.u - np.einsum("mn,mni->ni", weights, sample.u)
        spread = np.tensordot(deviations * weights[..., None], deviations, ([0, 1], [0, 1]))
        variances, axes = np.linalg.eigh(spread / len(self.z))
        self.axes = axes[:, variances < 1 - _LEAST_RELIABILITY]
        self.pairs = np.tril_indices(self.axes.shape[1])

    def unpack(self, values: Array) -> tuple[Array, Array, Array]:
        """The coefficients, the covariance, and the coefficients of the change in log-odds."""
        width, size = self.z.shape[1], self.axes.shape[1]
        slopes, entries, odds = np.split(values, np.cumsum([width * size, len(self.pairs[0])]))
        cov = np.zeros((size, size))
        cov[self.pairs] = cov.T[self.pairs] = entries
        return slopes.reshape(width, size), cov, odds

    def fit(self, posterior: Reweighted) -> Array:
        """The values at which the subjects' estimating equations sum to zero."""
        (n, width), size = self.z.shape, self.axes.shape[1]
        values = np.concatenate(
            [np.zeros(width * size), np.eye(size)[self.pairs], np.zeros(width * self.has_mixture)]
        )
        squares = np.repeat((self.z**2).sum(axis=0) + _RIDGE, size)
        divisors = np.append(squares, np.full(len(self.pairs[0]), n + _PRIOR_SUBJECTS))
        for _ in range(_MOST_STEPS):
            step = posterior.equations(values, posterior.weights(values)).sum(axis=0)
            step[: len(divisors)] /= divisors
            if self.has_mixture:
                chance = posterior.zero_chance(values)
                information = self.z.T * (chance * (1 - chance)) @ self.z + _RIDGE * np.eye(width)
                move = np.linalg.solve(information, step[-width:])
                step[-width:] = move / max(np.abs(self.z @ move).max(), 1.0)
            values = values + step
            if np.abs(step).max(initial=0) < _TOLERANCE:
                break
        return values


class Reweighted:
    """A sample's posteriors under any values of a `Prior`."""

    def __init__(self, prior: Prior, sample: Weighted) -> None:
        self.prior, v = prior, (sample.u @ prior.axes).swapaxes(0, 1)
        self.features = np.concatenate([v, v[..., prior.pairs[0]] * v[..., prior.pairs[1]]], axis=2)
        self.log_weights = np.stack([sample.on_curve.T, sample.always_zero.T], axis=1)
        self.log_weights = self.log_weights[:, : 1 + prior.has_mixture].copy()
        self.log_odds = special.logit(np.clip(sample.predictors.zero_chance, 1e-9, 1 - 1e-9))

    def zero_chance(self, values: Array) -> Array:
        """The prior chance that each series is of the kind that is always zero."""
        return special.expit(self.log_odds + self.prior.z @ self.prior.unpack(values)[2])

    def weights(self, values: Array) -> Array:
        """Subjects by kinds of series by draws. The first kind follows the curve."""
        prior, (slopes, cov, odds) = self.prior, self.prior.unpack(values)
        precision, identity = np.linalg.inv(cov), np.eye(len(cov))
        squares = ((identity - precision) * (1 - identity / 2))[prior.pairs]
        natural = np.hstack([prior.z @ slopes @ precision, np.tile(squares, (len(prior.z), 1))])
        log_weights = self.log_weights + (self.features @ natural[..., None]).swapaxes(1, 2)
        if prior.has_mixture:
            log_weights[:, 1] += (prior.z @ odds)[:, None]
        return special.softmax(log_weights, axis=(1, 2))

    def equations(self, values: Array, weights: Array) -> Array:
        """Each subject's estimating equations, given their `weights` at these values."""
        prior, (slopes, cov, odds) = self.prior, self.prior.unpack(values)
        z, (a, b), n = prior.z, prior.pairs, len(prior.z)
        moments = (weights.sum(axis=1, keepdims=True) @ self.features)[:, 0]
        (mean, products), centre = np.split(moments, [len(cov)], axis=1), z @ slopes
        gap = mean - centre
        spread = products - mean[:, a] * mean[:, b] + gap[:, a] * gap[:, b]
        found = [
            (z[:, :, None] * gap[:, None] - _RIDGE / n * slopes).reshape(n, -1),
            spread + (_PRIOR_SUBJECTS / n * (np.eye(len(cov)) - cov) - cov)[a, b],
        ]
        if prior.has_mixture:
            surprise = weights[:, 1].sum(axis=1) - self.zero_chance(values)
            found.append(z * surprise[:, None] - _RIDGE / n * odds)
        return np.hstack(found)
