"""Maximum likelihood for a hierarchy, by Newton's method on ever finer quadrature."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from smdemand.integration.marginal import COSTLY, Marginal, working_tolerance
from smdemand.numerics import work
from smdemand.numerics.arrays import Array
from smdemand.numerics.constraint import Constraint
from smdemand.numerics.likelihood import Evaluation
from smdemand.numerics.optimize import Optimum, maximize

_FIRST_RADIUS, _LEAST_RADIUS = 0.6, 0.3  # The trust region of the first stage, and of later ones.
# The rough search, on the starting rules. "Per unit" amounts are multiplied by the number of units.
_ROUGH_STEPS, _ROUGH_NOISE_PER_UNIT = 40, 0.003  # Its most steps, and the error of its values.
_ROUGH_GAIN, _ROUGH_GAIN_PER_UNIT = 0.1, 0.002  # It ends when a step predicts a smaller gain.
_NESTED_GAIN = 0.25  # Refined rules cost more with nested effects, so it goes on to this share.
_LOST_BY, _LOST_BY_PER_UNIT = 1, 0.04  # A fit is abandoned if it ends this far below `to_beat`.
_NEW_MODES = 0.3  # It goes on if a search for modes then adds more than this to the likelihood.
# The final search, on the working rules
_TOLERANCE = 1e-6  # It has converged when a step predicts a smaller gain.
# The longest last step that is not evaluated: usually, and where evaluations are costly.
_UNSEEN_STEPS = (5e-4, 0.1)
_LOST_FINALLY = 0.1  # A fit is not checked if it ends this far below `to_beat`.
_LEAST_NOISE, _NOISE_MULTIPLE = 1e-9, 10  # Its values' error: rounding, and working tolerances.
_QUICK_STEPS, _STRICTNESS = 7, (1.0, 0.05, 0.003)  # After so many steps, refine at each in turn.
_CRAWL = 0.05  # The next is used when those steps gain less than this.
# A loading's relative standard error, and the strictness that is needed from there upward.
_RIDGE_STRICTNESS = ((0.4, 0.005), (0.15, 0.05))
# The check on finer rules: how often it is repeated, and the disagreement that passes, both
# absolute and as a multiple of the expected integration error.
_MOST_CHECKS, _CHECK_FLOOR, _CHECK_MULTIPLE = 6, 1e-5, 3
_STILL = 0.03  # Corrections to the values still hold after a move that gains less than this.
_MOST_RIDGE_COST = 3e6  # No finer rules are tried for a ridge if an evaluation has more work.
_BOUNDARY_DISTANCE, _BOUNDARY_LOSS = 0.1, 1e-4  # A boundary this near in theta and llf is reached.


@dataclass(frozen=True)
class Space:
    """Where `theta` may go."""

    lower: Array
    fixed: Array
    boundaries: Sequence[Array] = field(default_factory=list)
    """Sets of entries that are all zero on some boundary."""
    constraint: Constraint | None = None
    frozen: Array | None = None
    """Rows whose products with `theta` stay as they are at the start."""


@dataclass(frozen=True)
class Fit:
    """An optimum, with the likelihood that it is an optimum of."""

    optimum: Optimum
    likelihood: Marginal
    error: float
    abandoned: bool = False

    @property
    def value(self) -> float:
        """The log-likelihood; minus infinity if the fit was abandoned or failed."""
        return -np.inf if self.abandoned else self.optimum.value

    @property
    def converged(self) -> bool:
        """Whether the search ended at a maximum."""
        return self.optimum.converged


class Ascent:
    """Newton's method from one start: `roughly` on cheap rules, then `finish` on refined ones.

    A subclass may end it early in `give_up`, move it onto a boundary in `jump`, or off one in
    `release`.
    """

    def __init__(self, likelihood: Marginal, start: Array, space: Space, maxiter: int) -> None:
        self.likelihood, self.space, self.maxiter = likelihood, space, maxiter
        self.theta, self.fixed, self.radius, self.steps = start, space.fixed, _FIRST_RADIUS, 0
        self.integrated, self.n_units = likelihood.has_rules, likelihood.hierarchy.n_units
        self.gave_up = False

    def give_up(self, theta: Array, evaluation: Evaluation) -> bool:
        """Whether to end the search, unconverged, at this point."""
        return False

    def jump(self, theta: Array, evaluation: Evaluation) -> tuple[Array, Space] | None:
        """A point to go on from, in a smaller space, if steps would only crawl toward it."""
        return None

    def release(self, theta: Array, evaluation: Evaluation) -> tuple[Array, Space] | None:
        """A point to go on from, in a larger space, if a boundary is holding the search back."""
        return None

    def unstuck(self, theta: Array) -> Array:
        """A point that is about as high, from which a crawling search would go faster."""
        return theta

    def floor(self, to_beat: float) -> float:
        """The value on the starting rules below which a search is not expected to beat this."""
        return to_beat - _LOST_BY - _LOST_BY_PER_UNIT * self.n_units * self.integrated

    def roughly(self, to_beat: float = -np.inf) -> Optimum:
        """Maximise on the starting rules. With no rules, that is the maximum itself."""
        if not self.integrated:
            return self._converge(_LEAST_NOISE, -np.inf)
        gain = _ROUGH_GAIN + _ROUGH_GAIN_PER_UNIT * self.n_units
        gain *= _NESTED_GAIN if len(self.likelihood.hierarchy.integrals) > 1 else 1.0
        climb = partial(
            self._maximize,
            _ROUGH_STEPS,
            tolerance=gain,
            noise=_ROUGH_NOISE_PER_UNIT * self.n_units,
            rough=True,
            floor=self.floor(to_beat),
        )
        optimum = climb()
        if not self.gave_up and self.likelihood.search(self.theta, beside=False) > _NEW_MODES:
            optimum = climb()
        return optimum

    def finish(self, rough: Optimum, to_beat: float = -np.inf) -> Fit:
        """Maximise on the working rules, and again on finer ones unless those agree with them."""
        if self.gave_up:
            return self._abandon(rough)
        if not self.integrated:
            return Fit(rough, self.likelihood, 0.0 if rough.evaluation.is_finite() else np.nan)
        allowed, error = working_tolerance(self.n_units), self.likelihood.refine(self.theta)
        floor = to_beat - _LOST_FINALLY - _CHECK_MULTIPLE * error
        optimum = self._converge(_LEAST_NOISE + _NOISE_MULTIPLE * allowed + error, floor)
        for _ in range(_MOST_CHECKS):
            if optimum.value < floor or self.gave_up:
                return self._abandon(optimum)
            if not optimum.evaluation.is_finite():
                return Fit(optimum, self.likelihood, np.nan)
            checked, strictness = self.theta, self._needed_strictness(optimum)
            finer, refined = self.likelihood.exact(checked, strictness)
            missed, values = (
                np.abs(refined.values - optimum.evaluation.values).sum(),
                refined.values,
            )
            agrees = missed < _CHECK_FLOOR + _CHECK_MULTIPLE * (
                self.n_units * allowed + error + refined.error
            )
            if (
                (agrees and strictness == 1)
                or self.steps >= self.maxiter
                or work.current().is_spent
            ):
                break
            self.likelihood, self.fixed, error = finer, self.space.fixed, refined.error
            before = finer(checked)
            optimum = self._converge(
                _LEAST_NOISE + _NOISE_MULTIPLE * allowed * strictness + error, floor
            )
            values = optimum.evaluation.values + refined.values - before.values
            if agrees := abs(optimum.value - before.value) < _STILL:
                break
        evaluation, converged = (
            replace(optimum.evaluation, values=values),
            optimum.converged and bool(agrees),
        )
        return Fit(
            replace(optimum, evaluation=evaluation, converged=converged),
            self.likelihood,
            refined.error,
        )

    def _abandon(self, optimum: Optimum) -> Fit:
        """A fit that ends here, unchecked, and so not converged."""
        return Fit(replace(optimum, converged=False), self.likelihood, np.nan, abandoned=True)

    def _maximize(self, most: int, **options: Any) -> Optimum:
        jumps: list[tuple[Array, Space]] = []

        def stop(theta: Array, evaluation: Evaluation) -> bool:
            jumps.extend(filter(None, [self.jump(theta, evaluation)]))
            self.gave_up = not jumps and (
                work.current().is_spent or self.give_up(theta, evaluation)
            )
            return self.gave_up or bool(jumps)

        while True:
            found = maximize(
                self.likelihood,
                self.theta,
                lower=self.space.lower,
                fixed=self.fixed,
                frozen=self.space.frozen,
                constraint=self.space.constraint,
                maxiter=min(most, self.maxiter - self.steps),
                radius=max(self.radius, _LEAST_RADIUS),
                give_up=stop,
                accept=self.likelihood.accept,
                **options,
            )
            self.theta, self.radius = found.theta, found.radius
            self.steps += found.iterations
            is_over = self.gave_up or self.steps >= self.maxiter or found.value < options["floor"]
            if not (jumps or is_over) and found.evaluation.is_finite():
                jumps.extend(filter(None, [self.release(self.theta, found.evaluation)]))
            if not jumps:
                return replace(found, iterations=self.steps)
            self.theta, self.space = jumps.pop()

    def _converge(self, noise: float, floor: float) -> Optimum:
        """Maximise. Rules are fitted again as the search moves, and tightened if it crawls."""

        def unseen() -> float:
            return _UNSEEN_STEPS[int(self.likelihood.cost > COSTLY)] * self.integrated

        def climb(most: int) -> Optimum:
            return self._maximize(
                most, tolerance=_TOLERANCE, noise=noise, unseen_step=unseen(), floor=floor
            )

        stricter = iter(_STRICTNESS if self.integrated else ())
        strictness = next(stricter, 0.0)
        while True:
            before = self.likelihood(self.theta).value if strictness else -np.inf
            optimum = climb(_QUICK_STEPS if strictness else self.maxiter)
            over = self.steps >= self.maxiter or not optimum.evaluation.is_finite()
            if optimum.converged or optimum.hopeless or over or self.gave_up or not strictness:
                break
            if optimum.stalled or optimum.value < before + _CRAWL + noise:
                strictness, self.theta = next(stricter, 0.0), self.unstuck(self.theta)
                for integral in self.likelihood.hierarchy.integrals if strictness else []:
                    integral.cover_lost_modes()
            if strictness:
                self.likelihood.refine(self.theta, strictness)
        if optimum.evaluation.is_finite() and (zeros := _on_boundary(optimum, self.space)).any():
            step = np.where(zeros, -self.theta, 0.0)
            self.theta, self.fixed = self.theta + step, self.fixed | zeros
            if np.abs(step).max() < unseen():
                self.likelihood.assume(self.theta, optimum.evaluation.moved(step))
            optimum = climb(self.maxiter)
        return optimum

    def _needed_strictness(self, optimum: Optimum) -> float:
        """A multiplier for the rules' tolerance, which is below 1 if a variance is very uncertain.

        The curvature along such a ridge is a small difference of large terms.
        """
        integrals = self.likelihood.hierarchy.integrals
        if not (optimum.converged and self.integrated and all(i.is_product for i in integrals)):
            return 1.0
        if self.likelihood.cost > _MOST_RIDGE_COST:
            return 1.0
        relative = np.sqrt(np.diag(optimum.cov)) / np.maximum(np.abs(self.theta), 1.0)
        largest = max((relative[entries].max() for entries in self.space.boundaries), default=0.0)
        return next((needed for least, needed in _RIDGE_STRICTNESS if not largest < least), 1.0)


def _on_boundary(optimum: Optimum, space: Space) -> Array:
    """Free entries that can be set to zero at no cost."""
    theta, zeros = optimum.theta, np.zeros(len(optimum.theta), dtype=bool)
    scores, hessian = optimum.evaluation.derivatives()
    if not (optimum.converged or optimum.stalled):
        return zeros
    for entries in space.boundaries:
        size, block = theta[entries], hessian[np.ix_(entries, entries)]
        loss = abs(scores[:, entries].sum(axis=0) @ size) + abs(size @ block @ size) / 2
        if np.abs(size).max() < _BOUNDARY_DISTANCE and loss < _BOUNDARY_LOSS:
            zeros[entries] = True
    return zeros & optimum.free
