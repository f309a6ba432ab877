"""A fit's passes over the data: counted against its limit, shown, and made into searches."""

from functools import partial
from typing import Any

import numpy as np

from smdemand.choices.fitting.holding import Holding
from smdemand.choices.fitting.integration_rule import Rule
from smdemand.choices.fitting.problem import Problem
from smdemand.numerics import parallel
from smdemand.numerics.arrays import Array
from smdemand.numerics.likelihood import Evaluation, Likelihood
from smdemand.numerics.optimize import Optimum, maximize

# Work is counted in utilities: rows times nodes times classes. For each of `maxiter`, a fit may
# make this many passes at its first rule, or else do this much work. A finer rule must leave room
# for some passes.
_PASSES, _LEAST_WORK, _ROOM = 2, 20_000_000, 4
_MOST_WORK = 20_000_000_000  # The most work in one pass.
_WORTH_THREADS, _MOST_THREADS = 1_500_000, 8  # By default a pass with more work uses threads.
# The gain in llf that is not worth a step: under draws, above _LARGE_GRID nodes, and otherwise.
_DRAWS_TOLERANCE, _GRID_TOLERANCE, _TOLERANCE, _LARGE_GRID = 1e-4, 1e-5, 1e-8, 1500
_ROUGH_TOLERANCE = 0.05  # The gain that ends a rough search.
# How far values may disagree with derivatives: on fixed nodes, and on nodes that move.
_ROUNDING_NOISE, _MOVING_NOISE, _MOVING_NOISE_PER_PERSON = 1e-8, 0.05, 5e-4
# So many values this close, in a full and in a rough search, show that noise now drives the steps.
_STEADY_STEPS, _STEADY, _ROUGHLY_STEADY = 4, 0.05, 0.4


class Passes:
    """Evaluations of one problem's likelihood, on any rule."""

    def __init__(
        self, problem: Problem, holding: Holding, maxiter: int, n_jobs: int | None, bar: Any
    ) -> None:
        self.problem, self.holding, self.maxiter, self.bar = problem, holding, maxiter, bar
        self.n_jobs = None if n_jobs is None else parallel.worker_count(n_jobs)
        self.weight, self.n_people = float(problem.tasks.weights.mean()), len(problem.tasks.n_tasks)
        self.iterations = 0
        self.precision: type = np.float64
        """That of passes whose error of integration is far above that of single precision."""
        self.least_tolerance = 0.0
        if (work := self._work(problem.rule)) > _MOST_WORK:
            raise ValueError(
                f"With {problem.rule}, one pass over these data takes {work:,} utilities; the "
                f"limit is {_MOST_WORK:,}. Pass fewer draws=, or fit a sample of the people."
            )
        self.work_left = max(maxiter, 10) * max(_PASSES * work, _LEAST_WORK)

    def _work(self, rule: Rule) -> int:
        problem = self.problem
        return len(problem.tasks.stages.others) * rule.n_nodes * problem.layout.n_classes

    def affordable(self, rule: Rule | None) -> Rule | None:
        """The rule, if there is work left for a search on it."""
        return rule if rule and _ROOM * self._work(rule) < self.work_left else None

    def likelihood(self, rule: Rule, **settings: Any) -> Likelihood:
        """The likelihood on a rule. `settings` are as in `Problem.likelihood`."""
        is_long = self._work(rule) > _WORTH_THREADS
        n_jobs = self.n_jobs or (min(parallel.worker_count(-1), _MOST_THREADS) if is_long else 1)
        settings |= {"rule": rule, "n_jobs": n_jobs, "tick": self.bar.update}
        return self.problem.likelihood(centred=True, **settings)

    def _evaluate(
        self, likelihood: Likelihood, rule: Rule, theta: Array, derivatives: bool = True
    ) -> Evaluation:
        result = likelihood(theta, derivatives=derivatives)
        self.work_left -= self._work(rule)
        self.bar.set_postfix_str(f"llf {result.value:.2f}, {rule}", refresh=False)
        self.bar.update()
        return result

    def values(self, theta: Array, rule: Rule) -> Array:
        """Each person's log-likelihood, exactly as `loglikeobs` gives it."""
        return self._evaluate(self.likelihood(rule), rule, theta, derivatives=False).values

    def probe(self, theta: Array, rule: Rule, derivatives: bool = False) -> Evaluation:
        """An evaluation that is only compared with others."""
        precision = self.precision if rule.simulated else np.float64
        likelihood = self.likelihood(rule, precision=precision, grouped=derivatives)
        return self._evaluate(likelihood, rule, theta, derivatives)

    def maximize(
        self,
        theta: Array,
        rule: Rule,
        steps: int,
        fixed: Array | None = None,
        *,
        anchored: bool = False,
        hasty: bool = False,
    ) -> Optimum:
        """A full search with these parameters fixed, or else a rough one.

        An `anchored` one keeps its nodes still. A `hasty` one ends when llf stops changing.
        """
        rough, moving, values = fixed is None, bool(rule.dimension) and not anchored, []
        likelihood = self.likelihood(
            rule,
            precision=self.precision if moving and (rough or rule.simulated) else np.float64,
            anchor=theta if anchored else None,
            grouped=rule.simulated and not rough,
            modes={},
        )

        def give_up(theta: Array, current: Evaluation) -> bool:
            values.append(current.value / self.weight)
            change = np.ptp(values[-_STEADY_STEPS:]) if len(values) >= _STEADY_STEPS else np.inf
            if rough:
                return rule.simulated and change < _ROUGHLY_STEADY
            return self.work_left < 0 or (hasty and change < _STEADY)

        tolerance = _ROUGH_TOLERANCE if rough else max(_tolerance(rule), self.least_tolerance)
        # Where the nodes follow the parameters, values and derivatives differ by the rule's error.
        noise = _MOVING_NOISE + _MOVING_NOISE_PER_PERSON * self.n_people
        optimum = maximize(
            partial(self._evaluate, likelihood, rule),
            theta,
            lower=self.problem.layout.lower,
            fixed=self.holding.fixed if fixed is None else fixed,
            constraint=self.holding.constraint,
            tolerance=tolerance * self.weight,
            noise=(noise if moving else _ROUNDING_NOISE) * self.weight,
            maxiter=min(steps, self.maxiter),
            give_up=give_up,
            rough=rough,
        )
        self.iterations += optimum.iterations
        return optimum


def _tolerance(rule: Rule) -> float:
    """The gain in llf that is not worth a step. It is far below the error of such a rule."""
    if rule.simulated:
        return _DRAWS_TOLERANCE
    return _GRID_TOLERANCE if rule.n_nodes > _LARGE_GRID else _TOLERANCE
