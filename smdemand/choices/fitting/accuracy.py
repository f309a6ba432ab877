"""How far a rule's log-likelihood and standard errors are from those of the true integral."""

from dataclasses import dataclass, field, replace

import numpy as np

from smdemand.choices.fitting.integration_rule import Rule
from smdemand.choices.fitting.passes import Passes
from smdemand.choices.fitting.person_likelihood import Grouped
from smdemand.numerics.arrays import Array
from smdemand.numerics.differences import jacobian
from smdemand.numerics.likelihood import Evaluation
from smdemand.numerics.optimize import Optimum

# The error in llf that an automatic rule aims for, in few dimensions and in many. Beyond
# _MANY_PEOPLE it grows with the square root of their number, as the sampling error does.
_ERROR_IN_FEW, _ERROR_IN_MANY, _MANY_PEOPLE = 0.01, 0.15, 1000
ALLOWED_NOISE = 0.025  # The relative SD that draws may give a standard error.
_UNCONVERGED_SLACK = 5  # A fit with no maximum is refined only at this many times what is allowed.
_NOTED = 3  # The summary has a note at this many times what is allowed.
NOISY_ERRORS = "The draws leave some standard errors uncertain"


@dataclass(frozen=True)
class Solution:
    """The end of a search, with the rule that it was found on and that rule's errors."""

    optimum: Optimum
    rule: Rule
    infinite: Array
    """The entries of `theta` that have no finite estimate."""
    error: float = 0.0
    """In llf."""
    noise: float = 0.0
    """The largest relative SD that the draws give a standard error."""
    for_errors: Solution | None = None
    """The maximum on more draws, if the standard errors need those."""
    starts: list[int] = field(default_factory=lambda: [1, 1])
    """How many starts reached it, and how many there were."""
    notes: list[str] = field(default_factory=list)


def allowed_error(rule: Rule, n_people: int) -> float:
    """The error in llf that is aimed for."""
    error = _ERROR_IN_FEW if rule.automatic and rule.has_few_dimensions else _ERROR_IN_MANY
    return error * float(np.sqrt(max(n_people / _MANY_PEOPLE, 1)))


def _llf_error(gaps: Array, rule: Rule) -> float:
    """A rule's error, from how each person's value differs under its `check`."""
    size = float(np.linalg.norm(gaps))
    if not rule.simulated:
        return max(size, abs(float(gaps.sum())))
    # The log of an unbiased estimate is too low by half its variance.
    return float(np.hypot(size / np.sqrt(2), size**2 / 4))


def _with_hessian(optimum: Optimum, hessian: Array) -> Optimum:
    """The same point, with the curvature that another estimate of its Hessian gives."""
    change = optimum.axes.T @ (hessian - optimum.evaluation.derivatives()[1]) @ optimum.axes
    curvature, turn = np.linalg.eigh(np.diag(optimum.curvature) - np.nan_to_num(change))
    evaluation = replace(optimum.evaluation, hessian=hessian)
    return replace(optimum, evaluation=evaluation, axes=optimum.axes @ turn, curvature=curvature)


def _error_noise(pooled: Optimum, other: Evaluation, slopes: Array) -> float:
    """The largest relative SD that the draws give a standard error. `slopes` are the parameters'.

    `other` is from another set of draws. The Hessian converges far more slowly than llf does, and
    two may agree by chance, so their difference is taken in each group of people.
    """
    own = pooled.evaluation
    assert isinstance(own, Grouped) and isinstance(other, Grouped)
    along = slopes @ pooled.axes
    scaled = along / np.abs(pooled.curvature)
    variances, rows = (scaled * along).sum(axis=1), scaled @ pooled.axes.T
    changes = ((rows @ (own.groups - other.groups)) * rows).sum(axis=2)
    noise = np.sqrt((changes**2).sum(axis=0) / 2)[variances > 0] / (2 * variances[variances > 0])
    return float(noise.max(initial=0))


def on_own_nodes(passes: Passes, optimum: Optimum, rule: Rule) -> Optimum:
    """The end of a search on fixed nodes, evaluated on nodes that are placed for that end."""
    fresh = passes.probe(optimum.theta, rule, derivatives=optimum.converged and rule.simulated)
    if fresh.hessian is not None:
        better = _with_hessian(optimum, fresh.hessian)
        if better.curvature.min(initial=1) > 0:
            return replace(better, evaluation=fresh)
    return replace(optimum, evaluation=replace(optimum.evaluation, values=fresh.values))


def finer_grid(
    passes: Passes, theta: Array, rule: Rule, values: Array, slack: float = 1.0
) -> tuple[Rule, float]:
    """The first grid from this one up that is accurate enough, or else draws; and this one's error.

    `values` are this grid's, and `slack` multiplies the error that is allowed.
    """
    errors = []
    while not rule.simulated:
        other = passes.probe(theta, rule.check()).values
        errors.append(_llf_error((other - values) / passes.weight, rule))
        excess = errors[-1] / allowed_error(rule, passes.n_people)
        if (finer := passes.affordable(rule.finer(excess) if excess > slack else None)) is None:
            break
        rule, values = finer, other
    return rule, errors[0] * passes.weight


def assess(
    passes: Passes, found: Solution, *, is_near: bool, only_errors: bool
) -> tuple[Solution, Rule]:
    """The solution with its errors of integration, and the rule to go on with.

    `is_near` says that it is at or near a maximum. For `only_errors`, llf need not be accurate.
    """
    optimum, rule, problem = found.optimum, found.rule, passes.problem
    slack = 1 if is_near else _UNCONVERGED_SLACK
    if not rule.dimension:
        return found, rule
    if not rule.simulated:
        finer, error = finer_grid(passes, optimum.theta, rule, optimum.evaluation.values, slack)
        return replace(found, error=error), finer
    other = passes.probe(optimum.theta, rule.check(), is_near and problem.needs_errors)
    error, noise = _llf_error((other.values - optimum.evaluation.values) / passes.weight, rule), 0.0
    if other.hessian is not None:
        slopes = jacobian(problem.layout.to_params, optimum.theta, 1e-6 * optimum.free)
        slopes[problem.layout.boundary(optimum.theta, {})[0] | found.infinite] = 0.0
        slopes[passes.holding.places] = 0.0
        pooled = _with_hessian(optimum, (other.hessian + optimum.evaluation.derivatives()[1]) / 2)
        noise = _error_noise(pooled, other, slopes)
        optimum = pooled if pooled.curvature.min(initial=1) > 0 else optimum
    in_llf = 0.0 if only_errors else error / allowed_error(rule, passes.n_people)
    excess = max(in_llf, noise / ALLOWED_NOISE)
    more = passes.affordable(rule.finer(excess) if excess > slack else None)
    return replace(found, optimum=optimum, error=error * passes.weight, noise=noise), more or rule


def notes(passes: Passes, found: Solution) -> list[str]:
    """What the summary says of a solution's accuracy."""
    said, allowed = [], allowed_error(found.rule, passes.n_people) * passes.weight
    if found.for_errors:
        said.append(f"Standard errors are from a fit with {found.for_errors.rule}.")
    if found.error > _NOTED * allowed:
        said.append(f"The integral is rough: llf is good to about {found.error:.1g}. Raise draws=.")
    if found.optimum.converged and found.noise > _NOTED * ALLOWED_NOISE:
        size = f"by about {found.noise:.0%}" if found.noise < 1 else "by more than their own size"
        said.append(f"{NOISY_ERRORS} {size}. Raise draws=, or simplify the model.")
    return said
