"""The nested logit: its probabilities, its likelihood and their derivatives.

In a nest, u = V / lambda. With I the log of the nest's sum of exp(u), and L the log of the task's
sum of exp(lambda I), a row's log probability is u - I + lambda I - L. An alternative that stands
alone is a nest with a lambda of 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from smdemand.choices.data.panel import Tasks
from smdemand.choices.fitting.logit import Utilities
from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array, combine_codes, first_rows
from smdemand.numerics.likelihood import Evaluation, Likelihood


class _Groups:
    """Items in numbered groups."""

    def __init__(self, codes: Array) -> None:
        self.codes, self._order = codes, np.argsort(codes, kind="stable")
        self._ends = np.append(0, np.cumsum(np.bincount(codes)))

    def total(self, weights: Array, values: Array) -> Array:
        """Each group's weighted sum of the rows of `values`."""
        return sparse.csr_array((weights[self._order], self._order, self._ends)) @ values

    def softmax(self, values: Array) -> tuple[Array, Array]:
        """Each group's log of its sum of exponentials, and each item's share of that sum."""
        top = np.maximum.reduceat(values[self._order], self._ends[:-1])
        shares = np.exp(values - top[self.codes])
        totals = np.bincount(self.codes, shares)
        return top + np.log(totals), shares / totals[self.codes]


class Tree:
    """Rows grouped into branches, each one task's share of a nest, and branches into tasks."""

    def __init__(self, tasks: Tasks) -> None:
        assert tasks.nests is not None
        self.tasks, branch = tasks, combine_codes(tasks.task, tasks.nests + 1)
        first = first_rows(branch)
        self.rows, self.branches = _Groups(branch), _Groups(tasks.task[first])
        self.nests = tasks.nests[first]


class Nested:
    """A tree at one value of `theta`, which ends with each nest's -ln(lambda)."""

    def __init__(self, utility: Utility, tree: Tree, theta: Array) -> None:
        tasks, branch = tree.tasks, tree.rows.codes
        self.utility, self.tree = utility, tree
        self.utilities = Utilities(utility, tasks.x, tasks.logs[tasks.task], theta)
        self.lambdas = np.append(np.exp(-theta[utility.size :]), 1.0)[tree.nests]
        self.own = np.equal.outer(tree.nests, np.arange(len(theta) - utility.size))
        self.u = self.utilities.loadings[:, 0] / self.lambdas[branch]
        self.inclusive, self.within = tree.rows.softmax(self.u)
        self.logsum, self.between = tree.branches.softmax(self.lambdas * self.inclusive)
        self.log_probability = (
            self.u + ((self.lambdas - 1) * self.inclusive)[branch] - self.logsum[tasks.task]
        )

    @cached_property
    def _slopes(self) -> tuple[Array, ...]:
        """The gradients of u, I, L, u - I and lambda I - L."""
        rows, branches, size = self.tree.rows, self.tree.branches, self.utility.size
        in_utility = self.utilities.slopes @ self.utility.merge.T / self.lambdas[rows.codes, None]
        u = np.hstack([in_utility, self.own[rows.codes] * self.u[:, None]])
        inclusive = rows.total(self.within, u)
        upper = inclusive * self.lambdas[:, None]
        upper[:, size:] -= self.own * (self.lambdas * self.inclusive)[:, None]
        logsum = branches.total(self.between, upper)
        return u, inclusive, logsum, u - inclusive[rows.codes], upper - logsum[branches.codes]

    @property
    def logsum_slopes(self) -> Array:
        """The gradient of each task's L."""
        return self._slopes[2]

    def log_slopes(self, rows: Array | slice) -> Array:
        """The gradient of these rows' log probabilities."""
        *_, within, between = self._slopes
        return within[rows] + between[self.tree.rows.codes[rows]]

    def hessian(self, weights: Array) -> Array:
        """The Hessian of the weighted sum over tasks of the base row's log probability."""
        tasks, branch, size = self.tree.tasks, self.tree.rows.codes, self.utility.size
        u, inclusive, _, within, between = self._slopes
        # The chain rule, from the top down: the weight on each lambda I, each I, and each u.
        chosen = np.bincount(branch[tasks.base], weights, len(self.lambdas))
        expected = weights[self.tree.branches.codes] * self.between
        on_upper = (chosen - expected) * self.lambdas
        on_within = (on_upper - chosen)[branch] * self.within
        on_u = on_within + np.bincount(tasks.base, weights, len(branch))
        result = (within.T * on_within) @ within - (between.T * expected) @ between
        across = (self.own[branch].T * on_u) @ u - (self.own.T * on_upper) @ inclusive
        result[size:] += across
        result[:, size:] += across.T
        corner = (on_upper * self.inclusive - np.bincount(branch, on_u * self.u)) @ self.own
        result[size:, size:] += np.diag(corner)
        on_utility = (on_u / self.lambdas[branch])[:, None]
        result[None, :size, :size] += self.utilities.second_derivatives(on_utility, slice(None), 1)
        return result


@dataclass(frozen=True)
class NestedLikelihood(Likelihood):
    """The log-likelihood of each person's choices, each times its sampling weight."""

    utility: Utility
    tasks: Tasks

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self.tasks)

    def __call__(
        self, theta: Array, *, derivatives: bool = True, weights: Array | None = None
    ) -> Evaluation:
        tasks = self.tasks
        weights = tasks.weights * (1.0 if weights is None else weights[tasks.person])
        with np.errstate(all="ignore"):
            nested = Nested(self.utility, self._tree, theta)
            values = np.bincount(tasks.person, weights * nested.log_probability[tasks.base])
            if not derivatives:
                return Evaluation(values)
            scores = nested.log_slopes(tasks.base) * weights[:, None]
            by_person = np.add.reduceat(scores, tasks.first_task)
            return Evaluation(values, by_person, nested.hessian(weights))
