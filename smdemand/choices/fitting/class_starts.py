"""Many searches for latent classes at once, on a model whose coefficients are fixed in each class.

Every class of every start is one node of the logit, so all the starts share each matrix product.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from smdemand.choices.fitting.logit import ABSENT, odds
from smdemand.choices.fitting.person_likelihood import ChoiceLikelihood
from smdemand.numerics.arrays import Array
from smdemand.numerics.newton import Iterate, maximize_each
from smdemand.numerics.optimize import Optimum

# By default there is one batch of starts, and further ones up to a limit until so many agree to
# within a gap in llf.
BATCH, _MOST_STARTS, _AGREEING, _SAME = 40, 200, 3, 0.05
_MOST_PEOPLE = 3000  # The searches use a sample of this many people, if there are more.
_TILE = 400_000  # The most values in the largest array, which then stays in the cache.
_SPREADS = (0.2, 0.8)  # The range of a start's distance from the logit, in one task's SEs.
_TOLERANCE, _NOISE, _RADIUS, _MOST_STEPS = 2e-3, 1e-3, 1.0, 80  # As in `maximize_each`.
# A step is Newton's, but in each direction it is from 1 to 1 / _LEAST_SHARE times that of EM.
_LEAST_SHARE, _RIDGE = 0.03, 1e-4


class ClassStarts:
    """A start's values are each class's coefficients, then its membership coefficients.

    Starts lie around `centre`, at distances that the conditional `logit` gives the scale of.
    `free` is parameters by those values: 1 where a parameter moves one. Shared coefficients have
    a parameter in common, and held ones have none.
    """

    def __init__(
        self,
        likelihood: ChoiceLikelihood,
        logit: Optimum,
        centre: Array,
        free: Array,
        rng: np.random.Generator,
    ) -> None:
        tasks, self.precision, self.tick = likelihood.tasks, likelihood.precision, likelihood.tick
        self.centre, self.free, self.rng = centre, free, rng
        self.n_columns, self.members = tasks.x.shape[1], tasks.members
        per_task = np.abs(logit.curvature) / tasks.weights.sum()
        self._root = logit.axes / np.sqrt(np.maximum(per_task, 1e-6))
        self.weights = tasks.weights[tasks.first_task] / tasks.weights.mean()
        self.is_whole = len(self.members) <= _MOST_PEOPLE
        used = rng.permutation(len(self.members)) < _MOST_PEOPLE
        self._panels: list[tuple[Array, Array]] = []
        for panel in tasks.panels(1):
            if (some := used[panel.people]).any():
                loadings = np.concatenate([ABSENT * ~panel.real[some, ..., None], panel.x[some]], 3)
                self._panels.append((panel.people[some], loadings.astype(self.precision)))

    def scattered(self, count: int) -> Array:
        """Random starts by classes by values."""
        noise, root = np.zeros((count, *self.centre.shape)), self._root
        normal = self.rng.standard_normal((count, len(self.centre), root.shape[1]))
        noise[..., : self.n_columns] = self.rng.uniform(*_SPREADS, (count, 1, 1)) * normal @ root.T
        projection = self.free.T / self.free.sum(axis=1) @ self.free
        return self.centre + (noise.reshape(count, self.centre.size) @ projection).reshape(
            noise.shape
        )

    def distinct_ends(self, count: int | None) -> tuple[Array, list[int]]:
        """The maxima that `count` searches reach, from the highest down, and how many reach each.

        By default the searches go on until some agree.
        """
        most, ends, values = count or _MOST_STARTS, [], np.zeros(0)
        while len(values) < most:
            starts = self.scattered(min(BATCH, most - len(values)))
            with np.errstate(all="ignore"):
                found = maximize_each(
                    self._step,
                    starts.reshape(len(starts), -1).T,
                    tolerance=_TOLERANCE,
                    radius=_RADIUS,
                    maxiter=_MOST_STEPS,
                    noise=_NOISE,
                )
            ends.append(found.point.T.reshape(starts.shape))
            values = np.append(values, np.nan_to_num(found.value, nan=-np.inf))
            if not count and (values > values.max() - _SAME).sum() >= _AGREEING:
                break
        order = np.argsort(-values, kind="stable")
        firsts = np.flatnonzero(np.diff(values[order], prepend=np.inf) < -_SAME)
        return np.concatenate(ends)[order[firsts]], np.diff(firsts, append=len(order)).tolist()

    def _step(self, which: Array | slice, points: Array) -> Iterate:
        values = points.T.reshape(-1, *self.centre.shape)
        sums: list[Any] = [sum(parts) for parts in zip(*self._sums(values), strict=True)]
        self.tick()
        value, gradient = sums[0], sums[1] @ self.free.T
        complete, missing = (np.nan_to_num(self.free @ each @ self.free.T) for each in sums[2:])
        # Relative to the complete-data information, the observed one has eigenvalues up to 1.
        sizes, axes = np.linalg.eigh(complete)
        root = axes / np.sqrt(np.abs(sizes) + _RIDGE)[:, None]
        lost, turn = np.linalg.eigh(root.swapaxes(1, 2) @ missing @ root)
        axes = root @ turn
        slopes = (gradient[:, None] @ axes)[:, 0]
        lengths = slopes / np.clip(np.abs(1 - lost), _LEAST_SHARE, 1.0)
        step = (axes @ lengths[..., None])[..., 0] @ self.free
        return Iterate(points, value, step.T, (lengths * slopes).sum(axis=1))

    def _sums(self, values: Array) -> Iterator[tuple[Array, ...]]:
        """For each start, in parts: the log-likelihood, its gradient, the information if classes
        were known, and how much of that is missing."""
        n_starts, n_classes, size = values.shape
        count, shape = self.n_columns, (n_starts, n_classes)
        features = np.ones((1, 1 + count, n_starts * n_classes), self.precision)
        features[0, 1:] = values[..., :count].reshape(-1, count).T
        for people, loadings in self._panels:
            members, weights = self.members[people], self.weights[people]
            log_priors = special.log_softmax(values[..., count:] @ members.T, axis=1)
            loglike, scores, information = self._choices(loadings, features, log_priors, weights)
            joint = loglike + log_priors
            total = special.logsumexp(joint, axis=1)
            posterior, priors = np.exp(joint - total[:, None]), np.exp(log_priors)
            columns = np.zeros((*shape, size, len(people)))
            columns[:, :, count:] = members.T
            prior_mean, complete = _moments(columns, priors, weights)
            columns[:, :, :count] = scores
            mean, missing = _moments(columns, posterior, weights)
            for number in range(n_classes):
                own = slice(number * size, number * size + count)
                complete[:, own, own] += information[:, number]
            yield total @ weights, mean - prior_mean, complete, missing

    def _choices(
        self, loadings: Array, features: Array, log_priors: Array, weights: Array
    ) -> tuple[Array, Array, Array]:
        """By start and class: each person's log-likelihood and score, and the information."""
        (n_people, width, length, _), (_, _, n_nodes) = loadings.shape, features.shape
        count, shape = self.n_columns, log_priors.shape[:2]
        loglike, scores = np.empty((n_people, n_nodes)), np.empty((n_people, count, n_nodes))
        information = np.zeros((n_nodes, count, count))
        step = max(_TILE // (length * max(width, count) * n_nodes), 1)
        for some in (slice(start, start + step) for start in range(0, n_people, step)):
            found, x = odds(loadings[some], features), loadings[some, ..., 1:]
            loglike[some] = found.loglike
            joint = found.loglike.T.reshape(*shape, -1) + log_priors[..., some]
            posterior = special.softmax(joint, axis=1).reshape(n_nodes, -1).T * weights[some, None]
            posterior = np.where(posterior > 1e-12, posterior, 0.0).astype(self.precision)
            shares = np.divide(found.others, found.total[:, None], out=found.others)
            means = x.transpose(0, 2, 3, 1) @ shares.transpose(0, 2, 1, 3)
            scores[some] = -means.sum(axis=1)
            means *= np.sqrt(posterior)[:, None, None]
            by_node = np.ascontiguousarray(means.reshape(-1, count, n_nodes).T)
            information -= by_node @ by_node.swapaxes(1, 2)
            shares *= posterior[:, None, None]
            rows = x.reshape(-1, count)
            squares = (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)
            information += (shares.reshape(len(rows), -1).T @ squares).reshape(information.shape)
        by_start = loglike.T.reshape(*shape, -1), scores.T.reshape(*shape, count, -1)
        return *by_start, information.reshape(*shape, count, count)


def _moments(columns: Array, shares: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and variance, summed over people, of a vector that is zero but for the columns of
    one class, which is drawn with these shares."""
    n_starts, n_classes, size, n_people = columns.shape
    means = columns * shares[:, :, None]
    squares = (means * weights) @ columns.swapaxes(2, 3)
    means = means.reshape(n_starts, -1, n_people)
    variance = -(means * weights) @ means.swapaxes(1, 2)
    for number in range(n_classes):
        own = slice(number * size, (number + 1) * size)
        variance[:, own, own] += squares[:, number]
    return means @ weights, variance
