"""The search for the maximum: roughly from each start, then at full accuracy from the best."""

from dataclasses import replace

import numpy as np

from smdemand.choices.fitting import accuracy
from smdemand.choices.fitting.accuracy import ALLOWED_NOISE, Solution
from smdemand.choices.fitting.integration_rule import Rule
from smdemand.choices.fitting.passes import Passes
from smdemand.choices.fitting.starts import Starts
from smdemand.choices.fitting.unbounded import at_infinity
from smdemand.numerics.arrays import Array
from smdemand.numerics.multistart import Multistart
from smdemand.numerics.optimize import Optimum

_ROUGH_STEPS = 40  # The most steps of a rough search.
_MOVING_STEPS = 12  # After this many steps on moving nodes, the nodes are held still.
_SAME_MAXIMUM = 0.5  # Rough searches that end this close in llf found the same maximum.
_NEGLIGIBLE_SD = 0.1  # An SD is zero if below this both in standard errors and in `theta`.
_MOST_ROUNDS = 12  # The most searches that follow a finer rule or an SD set to zero.
_ERRORS_TOLERANCE = 0.005  # The tolerance of a search that is made only for its standard errors.


class Search:
    """One fit."""

    def __init__(self, passes: Passes, starts: Starts) -> None:
        self.passes, self.starts, self.problem = passes, starts, passes.problem
        self.layout, self.holding = passes.problem.layout, passes.holding
        passes.precision = starts.precision

    def run(self) -> Solution:
        """Find the highest maximum that the starts lead to."""
        passes, starts, rule, layout = self.passes, self.starts, self.problem.rule, self.layout
        is_done = starts.is_logit and starts.logit.converged and not self.holding.values
        if is_done and starts.total == 1 and starts.logit.iterations <= passes.maxiter:
            return Solution(starts.logit, rule, np.zeros_like(self.holding.fixed))
        theta, n_best = self._best_start()
        may_be_hard = rule.dimension > (2 if self.problem.spec.utility.is_linear else 1)
        if rule.method == "auto" and may_be_hard:
            # A grid that will not do is left before any steps are spent on it.
            rule = accuracy.finer_grid(passes, theta, rule, passes.values(theta, rule))[0]
        found = self._solve(theta, rule, only_errors=False)
        optimum, rule = found.optimum, found.rule
        # The round trip makes llf exactly what `loglike` gives at the reported estimates.
        values = passes.values(layout.to_theta(layout.to_params(optimum.theta)), rule)
        evaluation = replace(optimum.evaluation, values=values)
        optimum = replace(optimum, evaluation=evaluation, iterations=passes.iterations)
        found = replace(found, optimum=optimum, starts=[n_best, starts.total])
        if found.noise > ALLOWED_NOISE and not rule.automatic:
            found = self._with_finer_errors(found)
        return replace(found, notes=accuracy.notes(passes, found) + self._why_not(optimum))

    def _best_start(self) -> tuple[Array, int]:
        """The highest point that rough searches reach, and how many starts lead to it."""
        passes, starts, rule = self.passes, self.starts, self.problem.rule
        several, work_left = len(starts.points) > 1, passes.work_left
        if not (several or rule.dimension):
            return starts.arranged(starts.points[0]), starts.counts[0]

        def search(theta: Array) -> Optimum:
            for rough in rule.rough(passes.n_people):
                optimum = passes.maximize(theta, rough, _ROUGH_STEPS)
                theta = self.layout.oriented(optimum.theta, self.holding.values)
            # A rough search does not evaluate its last step, and only a comparison needs that.
            if several:
                optimum = replace(optimum, evaluation=passes.probe(theta, rule))
            return replace(optimum, theta=theta)

        searches = Multistart[Optimum](_SAME_MAXIMUM * passes.weight)
        searches.run(search, starts.points)
        passes.work_left = work_left
        values = np.array([outcome.value for outcome in searches.outcomes])
        n_best = np.dot(starts.counts, values >= values.max() - searches.tie)
        return starts.arranged(searches.outcomes[values.argmax()].theta), int(n_best)

    def _solve(self, theta: Array, rule: Rule, *, only_errors: bool) -> Solution:
        """The maximum near `theta`, on the first rule from this one up that is accurate enough."""
        passes, hasty = self.passes, True
        fixed = self._zero_columns(theta) if only_errors else self.holding.fixed
        for remaining in reversed(range(_MOST_ROUNDS)):
            # A noisy Hessian is cause to try more draws before the search has converged.
            hasty = hasty and rule.simulated and passes.affordable(rule.finer(1)) is not None
            found = self._converge(theta, rule, fixed, hasty)
            optimum, can_go_on = found.optimum, remaining and passes.work_left > 0
            if not optimum.evaluation.is_finite():
                raise ValueError(
                    "The likelihood is not finite at the start. Try other start_params."
                )
            theta, vanished = self._zero_negligible_sds(optimum, fixed)
            theta = theta if only_errors else self.starts.arranged(theta)
            if can_go_on and (vanished or (theta != optimum.theta).any()):
                had_zeros = vanished or (fixed != self.holding.fixed).any()
                fixed = self._zero_columns(theta) if had_zeros else fixed
                continue
            # No rule mends a model whose maximum does not exist.
            can_go_on = can_go_on and (optimum.converged or not self._degenerate(optimum))
            is_near = optimum.converged or (hasty and bool(can_go_on))
            found, finer = accuracy.assess(passes, found, is_near=is_near, only_errors=only_errors)
            if not can_go_on or (finer == rule and (optimum.converged or not hasty)):
                break
            rule, hasty = finer, finer != rule
        return found

    def _converge(self, theta: Array, rule: Rule, fixed: Array, hasty: bool) -> Solution:
        """Maximise with the nodes following the parameters, which is quickest and most accurate.

        If the likelihood is so flat that their movement prevents convergence, maximise on fixed
        nodes, and repeat that once with the nodes placed for the new maximum.
        """
        passes, infinite = self.passes, np.zeros(len(theta), dtype=bool)
        if rule.dimension:
            optimum = passes.maximize(theta, rule, _MOVING_STEPS, fixed, hasty=hasty)
            if optimum.converged or hasty:
                return Solution(optimum, rule, infinite)
            theta = optimum.theta
        for _ in range(2 if rule.dimension else 1):
            optimum = passes.maximize(theta, rule, passes.maxiter, fixed, anchored=True)
            if not optimum.converged and self.layout.n_classes > 1 and not self._empty(optimum):
                still = passes.likelihood(rule, anchor=theta)
                optimum, infinite = at_infinity(optimum, still, passes.weight)
            if not optimum.converged:
                break
            theta = optimum.theta
        if rule.dimension and optimum.evaluation.is_finite():
            optimum = accuracy.on_own_nodes(passes, optimum, rule)
        return Solution(optimum, rule, infinite)

    def _with_finer_errors(self, found: Solution) -> Solution:
        """A fit on the caller's draws, with one on enough draws for its standard errors."""
        rule = self.passes.affordable(found.rule.for_errors(found.noise / ALLOWED_NOISE))
        if rule is None:
            return found
        self.passes.least_tolerance = _ERRORS_TOLERANCE
        finer = self._solve(found.optimum.theta, rule, only_errors=True)
        if not finer.optimum.converged:
            return found
        error = max(found.error, abs(finer.optimum.value - found.optimum.value))
        return replace(found, error=error, noise=finer.noise, for_errors=finer)

    def _empty(self, optimum: Optimum) -> bool:
        """Whether some class holds nobody."""
        priors = np.exp(self.layout.log_priors(optimum.theta, self.problem.tasks.members))
        return bool(priors.sum(axis=0).min() < 0.5)

    def _degenerate(self, optimum: Optimum) -> list[str]:
        return self.layout.one.degenerate(optimum.theta[self.layout.places[0]])

    def _why_not(self, optimum: Optimum) -> list[str]:
        """What is known of why a search did not converge."""
        if optimum.converged:
            return []
        notes = self._degenerate(optimum)
        notes += ["A class is empty. Use fewer classes."] * self._empty(optimum)
        spent = "The fit reached its limit on work. Simplify the model, or raise maxiter."
        return notes + [spent] * (self.passes.work_left < 0)

    def _zero_columns(self, theta: Array) -> Array:
        """What is held, and each column of a Cholesky factor whose diagonal entry is zero."""
        (entries, pivots), fixed = self.layout.pivots, self.holding.fixed.copy()
        fixed[entries] |= theta[pivots] == 0
        return fixed

    def _zero_negligible_sds(self, optimum: Optimum, fixed: Array) -> tuple[Array, bool]:
        """The point, oriented, with any vanishing column of a factor at zero; and if any is."""
        layout, diagonal = self.layout, np.unique(self.layout.pivots[1])
        theta = layout.oriented(optimum.theta, self.holding.values)
        curvature = -np.diag(optimum.evaluation.derivatives()[1])[diagonal] / self.passes.weight
        sd = theta[diagonal]
        small = (sd**2 * curvature < _NEGLIGIBLE_SD**2) & (sd < _NEGLIGIBLE_SD)
        vanishing = diagonal[small & (curvature > 0) & ~fixed[diagonal]]
        if not len(vanishing):
            return theta, False
        theta[vanishing] = 0.0
        return self.holding.apply(layout.to_theta(layout.to_params(theta))), True
