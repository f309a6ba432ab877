"""One search of a mixed model's likelihood, which ends when it can lead nowhere new."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from smdemand.integration.estimation import Ascent, Fit, Space
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.problem import Problem
from smdemand.mixed.separation import off_boundary, to_boundary, without_rare
from smdemand.numerics.arrays import Array
from smdemand.numerics.likelihood import Evaluation

TIE = 0.005
"""Maxima this close in log-likelihood differ only by the error of the quadrature."""
# A search ends after so many steps in a row on a degenerate curve: fewer once another has so ended.
_DEGENERATE_STEPS = (10, 4)
_IDLE_STEPS = 25  # It ends after this many steps without gain.
_MOST_RELEASES = 2  # A search leaves the mixture's boundary at most this often.
_STEEP = 0.4  # A slope is steep from this share of a step's.
_INSIDE = 0.3  # With held parameters, a search starts this far inside any bound.
# A search has joined another when their squared distance, in standard errors, is below the first
# of these plus the second for each subject.
_NEAR, _NEAR_PER_UNIT = 1.0, (0.01, 0.03)
_HIGHER = (0.03, 0.3)  # But not if it is this much higher: on refined rules, or on rough ones.


class Run(Ascent):
    """A search that has ended its rough stage. It stops where one of the `others` has ended."""

    def __init__(
        self,
        problem: Problem,
        layout: MixedLayout,
        theta: Array,
        held: Mapping[str, float],
        maxiter: int,
        others: Sequence[Run],
    ) -> None:
        self.problem, self.layout, self.held = problem, layout, held
        self.others, self.is_rough = others, True
        if problem.mixture:
            index = layout.index[problem.mixture.name]
            if any(layout.parameters[i].name in held for i in index):
                # A start on the mixture's boundary would freeze what the held values must move.
                theta = np.where(np.isin(np.arange(len(theta)), index), 0.0, theta)
        space, likelihood = problem.space(layout, held, theta), problem.likelihood(layout)
        if held:
            theta = np.where(
                space.fixed & layout.reported, 0.0, np.maximum(theta, space.lower + _INSIDE)
            )
        if others and len(likelihood.hierarchy.integrals) == 1:
            likelihood.search(theta)
        super().__init__(likelihood, theta, space, maxiter)
        self.pauses = True
        """Whether it stops once the sharp limit can stand for it."""
        self._values: list[float] = []
        self._degenerate: list[bool] = []
        self._releases, self._repivoted = 0, False
        self.fit: Fit | None = None
        self.rough = self.roughly(max((other.prospect for other in others), default=-np.inf))
        self.is_rough, self._values = False, []
        self.prospect: float = -np.inf if self.gave_up else self.rough.value
        """The value at which the rough stage ended, if that may be near a maximum."""

    @property
    def is_degenerate(self) -> bool:
        """Whether it ended on its way to a curve that no finite parameters give."""
        return self.gave_up and self._degenerate[-1:] == [True]

    @property
    def is_steep(self) -> bool:
        """Whether it has a finite slope that differs little from the sharp limit."""
        return self.problem.stepping.is_step(self.layout, self.theta, _STEEP)

    @property
    def is_at_limit(self) -> bool:
        """Whether it has converged at the sharp limit."""
        return bool(self.layout.renamed and self.fit and self.fit.converged)

    @property
    def last_value(self) -> float:
        """The value where it stands, on its present rules."""
        return self._values[-1] if self._values else self.rough.value

    def give_up(self, theta: Array, evaluation: Evaluation) -> bool:
        problem, layout, values = self.problem, self.layout, self._values
        values.append(evaluation.value)
        self._degenerate.append(self.integrated and problem.is_degenerate(layout, theta))
        seen = any(other.is_degenerate for other in self.others if other is not self)
        has_shared = any(other.layout.renamed for other in self.others if other is not self)
        patience = _DEGENERATE_STEPS[seen]
        # Rough rules can hide a gain, so only refined ones show that a search is idle.
        is_idle = len(values) > _IDLE_STEPS and values[-1] < values[-_IDLE_STEPS] + TIE
        return (
            (is_idle and not (self.is_rough and self.integrated))
            or sum(self._degenerate[-patience:]) == patience
            or any(self._is_near(evaluation, end) for end in self._ends())
            or (self.pauses and problem.stepping.is_step(layout, theta))
            or (has_shared and problem.stepping.is_nearly_shared(layout, theta))
            or problem.stepping.is_hidden(layout, theta)
            or problem.is_noiseless(layout, theta)
        )

    def jump(self, theta: Array, evaluation: Evaluation) -> tuple[Array, Space] | None:
        """The point with each vanishing chance of the mixture put at 0, if there is one."""
        if not self.problem.mixture:
            return None
        (index, matrix), (scores, hessian) = self._mixture, evaluation.derivatives()
        gradient = scores[:, index].sum(axis=0)
        step = np.linalg.lstsq(-hessian[np.ix_(index, index)], gradient, rcond=1e-7)[0]
        return self._with_chances(theta, to_boundary(matrix, theta[index], step, gradient))

    def release(self, theta: Array, evaluation: Evaluation) -> tuple[Array, Space] | None:
        """The point with each chance of 0 that is not at a maximum lifted, if there is one."""
        if not self.problem.mixture or self._releases == _MOST_RELEASES:
            return None
        (index, matrix), scores = self._mixture, evaluation.derivatives()[0]
        coefficients = off_boundary(matrix, theta[index], scores[:, index].sum(axis=0))
        self._releases += coefficients is not None
        return self._with_chances(theta, coefficients)

    def unstuck(self, theta: Array) -> Array:
        """The point with its covariances repivoted, the first time that the search crawls."""
        moved = theta.copy()
        for covariance, entries in zip(self.layout.covariances, self.layout.entries, strict=True):
            moved[entries] = covariance.repivoted(theta[entries])
        if self.held or self._repivoted or np.array_equal(moved, theta):
            return theta
        self._repivoted = True
        return np.where(self.fixed, theta, moved)

    def without_rare_zeros(self) -> Array | None:
        """A start from here, with the curve left to explain the rarest series of zeros."""
        if not (self.problem.mixture and self.problem.spec.family.has_zeros and self.integrated):
            return None
        index, matrix = self._mixture
        coefficients = without_rare(matrix, self.theta[index], self.problem.all_zero)
        found = self._with_chances(self.theta, coefficients)
        return found[0] if found else None

    @cached_property
    def _mixture(self) -> tuple[Array, Array]:
        """The mixture's entries of `theta`, and the matrix that gives each series' log-odds."""
        assert self.problem.mixture is not None
        index = self.layout.index[self.problem.mixture.name]
        return index, self.problem.series_matrix @ self.layout.scaling[np.ix_(index, index)]

    def _with_chances(self, theta: Array, coefficients: Array | None) -> tuple[Array, Space] | None:
        if coefficients is None:
            return None
        theta = theta.copy()
        theta[self._mixture[0]] = coefficients
        return theta, self.problem.space(self.layout, self.held, theta)

    def _ends(self) -> list[Evaluation]:
        """Where the others ended the stage that this search is in."""
        alike = [other for other in self.others if other.layout.renamed == self.layout.renamed]
        if self.is_rough:
            return [other.rough.evaluation for other in alike if not other.gave_up]
        return [
            other.fit.optimum.evaluation for other in alike if other.fit and other.fit.converged
        ]

    def _is_near(self, one: Evaluation, end: Evaluation) -> bool:
        """The changes in the units' log-likelihoods give a distance in standard errors."""
        distance = ((one.values - end.values) ** 2).sum()
        is_higher = one.value > end.value + _HIGHER[self.is_rough]
        return (
            bool(distance < _NEAR + _NEAR_PER_UNIT[self.is_rough] * self.n_units) and not is_higher
        )
