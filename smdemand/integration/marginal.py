"""A hierarchy's likelihood in the optimiser's parameters, at two accuracies.

With n units, each unit's integration error must be of order 1 / sqrt(n) for the estimates and
standard errors, but of order 1 / n for the total log-likelihood. So Newton's method runs on working
rules, and the value is then computed on finer ones, which also checks the working rules.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from smdemand.integration.hierarchy import Hierarchy
from smdemand.integration.refine import Refined, Tolerance
from smdemand.numerics import work
from smdemand.numerics.arrays import Array
from smdemand.numerics.likelihood import Evaluation, Likelihood

COSTLY = 200_000
"""An evaluation with more work than this is not repeated for a slight gain in accuracy."""
MOST_ERROR = 0.008  # The integration error in llf that is accepted.
_TOTAL_ERRORS = (0.009, 0.003)  # The sums of the units' tolerances that are tried to reach it.
_WORKING_ERROR, _MOST_WORKING_ERROR = 0.004, 1e-4  # A unit's tolerance times sqrt(n), and its cap.
# Few units cost little, so their tolerance is at most this times n; on fine rules, times n squared.
_SMALL_STUDY_ERROR, _SMALL_STUDY_FINE = 1e-6, 1e-8
# The tolerance for each node of a costly unit, on the working rules and on the fine ones; and the
# most that strictness lowers the first.
_WORKING_PER_NODE, _FINE_PER_NODE, _LEAST_STRICTNESS = 2e-7, 2e-8, 0.1
_USUAL_UNITS = 1500  # With more units, what a costly one is allowed shrinks in proportion.
_NO_NEW_MODES = 0.1  # Parameters that have moved less than this need no new search for modes.
# Laplace's differences: the first step, later ones in standard errors, and their relative cap.
_FIRST_SHIFT, _SHIFT, _LONGEST_SHIFT = 1e-4, 2e-3, 1e-3


def working_tolerance(n_units: int) -> float:
    """The error in each unit that moves an estimate by a few thousandths of its standard error."""
    return min(_MOST_WORKING_ERROR, _WORKING_ERROR / np.sqrt(n_units), _SMALL_STUDY_ERROR * n_units)


def _fine_tolerance(strictness: float, total: float, n_units: int) -> float:
    return min(
        strictness * working_tolerance(n_units), total / n_units, _SMALL_STUDY_FINE * n_units**2
    )


@dataclass
class Marginal(Likelihood):
    """A hierarchy whose parameters are `transform @ theta`. Calling it uses the working rules."""

    hierarchy: Hierarchy
    transform: Array
    _moved: Hierarchy | None = None
    _searched_at: dict[bool, Array] = field(default_factory=dict)
    _last: tuple[Array, Evaluation] | None = None
    cost: float = 0.0
    """The work of the last evaluation with derivatives."""

    def __call__(
        self, theta: Array, *, derivatives: bool = True, weights: Array | None = None
    ) -> Evaluation:
        if weights is None and self._last and np.array_equal(self._last[0], theta):
            return self._last[1]
        self._moved, self._last, before = self.hierarchy.copy(), None, work.current().done
        raw = self._moved.evaluate(self.transform @ theta, derivatives=derivatives, weights=weights)
        if not derivatives:
            return raw
        (scores, hessian), transform, shares = raw.derivatives(), self.transform, raw.unit_hessians
        found = Evaluation(
            raw.values,
            scores @ transform,
            transform.T @ hessian @ transform,
            shares and (lambda: transform.T @ shares() @ transform),
        )
        self.cost = work.current().done - before
        self._last = (theta.copy(), found) if weights is None else None
        return found

    def assume(self, theta: Array, evaluation: Evaluation) -> None:
        """Take this as the evaluation at a point very near the last, which saves making one."""
        self._last = (theta.copy(), evaluation)

    @property
    def has_rules(self) -> bool:
        """Whether there is a quadrature to refine."""
        return any(integral.orders.any() for integral in self.hierarchy.integrals)

    def accept(self) -> None:
        """Keep the last evaluation's modes. Those of a rejected step would be poor starts."""
        self.hierarchy, self._moved = self._moved or self.hierarchy, None

    def search(self, theta: Array, *, beside: bool = True) -> float:
        """Search the range of the prior for each unit's modes, unless done already near `theta`.

        It returns the log mass that new modes add. See `refine.search` for `beside`.
        """
        gained, self._last = 0.0, None
        for kind in (False, True)[: 1 + (beside and len(self.hierarchy.integrals) > 1)]:
            if np.abs(theta - self._searched_at.get(kind, np.inf)).max() > _NO_NEW_MODES:
                gained += self.hierarchy.search(self.transform @ theta, beside=kind)
                self._searched_at = self._searched_at | {kind: theta}
        return gained

    def copy(self) -> Marginal:
        """A copy with its own modes and rules."""
        return replace(self, hierarchy=self.hierarchy.copy(), _moved=None, _last=None)

    def refine(self, theta: Array, strictness: float = 1.0) -> float:
        """Fit the working rules to `theta`, with the tolerance scaled; return their error."""
        self.search(theta)
        if not self.has_rules:
            return 0.0
        tolerance = Tolerance(
            lambda n: strictness * working_tolerance(n),
            max(strictness, _LEAST_STRICTNESS) * _WORKING_PER_NODE,
        )
        return self.hierarchy.refine(self.transform @ theta, tolerance).error

    def exact(self, theta: Array, strictness: float = 1.0) -> tuple[Marginal, Refined]:
        """A copy with rules fine enough for the log-likelihood itself, and its values."""
        finer = self.copy()
        finer.search(theta)
        if not self.has_rules:
            return finer, Refined(finer(theta, derivatives=False).values, np.zeros(0))
        n_units = self.hierarchy.n_units
        per_node = _FINE_PER_NODE * min(_USUAL_UNITS / n_units, 1.0)
        for total in _TOTAL_ERRORS:
            tolerance = Tolerance(partial(_fine_tolerance, strictness, total), per_node)
            refined = finer.hierarchy.refine(self.transform @ theta, tolerance)
            costly = self.cost > COSTLY * max(n_units / _USUAL_UNITS, 1.0)
            if refined.error <= MOST_ERROR or refined.out_of_work or costly:
                break
        return finer, refined

    def accurate(self, theta: Array, *, derivatives: bool) -> Evaluation:
        """The likelihood at any point, to full accuracy. This object stays as it is."""
        finer, refined = self.exact(theta)
        found = finer(theta) if derivatives else Evaluation(refined.values)
        return replace(found, values=refined.values)


class Laplace(Marginal):
    """Laplace's approximation, whose derivatives are differences."""

    _shifts: Array | None = None

    def __call__(
        self, theta: Array, *, derivatives: bool = True, weights: Array | None = None
    ) -> Evaluation:
        moved = self._moved = self.hierarchy.copy()
        centre = moved.evaluate(self.transform @ theta, derivatives=False, weights=weights).values
        if not derivatives:
            return Evaluation(centre)

        def both_ways(shift: Array) -> Array:
            points = (self.transform @ (theta + side) for side in (shift, -shift))
            return np.array(
                [
                    moved.copy().evaluate(at, derivatives=False, weights=weights).values
                    for at in points
                ]
            )

        shifts = _FIRST_SHIFT * np.eye(len(theta)) if self._shifts is None else self._shifts
        up, down = np.stack([both_ways(shift) for shift in shifts], axis=2)
        second = (up + down - 2 * centre[:, None]).sum(axis=0)
        hessian = np.diag(second)
        for i, j in zip(*np.triu_indices(len(theta), 1), strict=True):
            together = (both_ways(shifts[i] + shifts[j]) - centre).sum()
            hessian[i, j] = hessian[j, i] = (together - second[i] - second[j]) / 2
        back = np.linalg.inv(shifts)
        found = Evaluation(centre, (up - down) / 2 @ back.T, back @ hessian @ back.T)
        if found.is_finite():
            # Differences along the Hessian's axes keep a ridge's slight curvature from cancelling.
            curvature, axes = np.linalg.eigh(found.derivatives()[1])
            longest = _LONGEST_SHIFT * max(np.abs(theta).max(), 1.0)
            lengths = _SHIFT / np.sqrt(np.abs(curvature) + 1e-12)
            self._shifts = (axes * np.minimum(lengths, longest)).T
        return found
