"""Starting values: from a conditional logit, a factor analysis, and searches for classes."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize

from smdemand.choices.fitting.class_starts import BATCH, ClassStarts
from smdemand.choices.fitting.holding import Holding
from smdemand.choices.fitting.integration_rule import Rule
from smdemand.choices.fitting.person_likelihood import ChoiceLikelihood
from smdemand.choices.fitting.problem import Problem
from smdemand.choices.fitting.separation import refuse_separation
from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array
from smdemand.numerics.optimize import Optimum, maximize

_FIRST_SD = 0.6  # Each random coefficient's starting SD.
_LEAST_MEDIAN = 0.1  # The smallest starting size of a log-normal coefficient.
_VALIDITY = 0.8  # The assumed correlation of a latent variable and its first principal component.
_MOST_EXPLAINED = 0.8  # The largest starting share of a latent variance that covariates explain.
_OPPOSED = 6.0  # A log-normal is refused if the logit's z is this far on the other side of zero.
_TOLERANCE, _NOISE = 1e-10, 1e-9  # For the logit's search. The noise is per root of the rows.
_WELL_CONDITIONED = 1e4  # Single precision serves a logit whose curvatures are within this ratio.
# The SDs of a random start: absolute, relative to each value, and of each loading's multiplier.
_JITTER, _RELATIVE_JITTER, _LOADING_JITTER = 0.3, 0.5, 0.7
# Where the searches of `ClassStarts` only come near the model, so many of their ends go on.
_CANDIDATES = 6
_FULL_STARTS = 10  # Classes with random coefficients get so many searches of their own.


class Starts:
    """Where a fit begins: `points`, each of which stands for `counts` of its `total` starts.

    `given` is the caller's start, `count` the number of starts if it is set, and `like` a `theta`
    whose classes these are to be matched to.
    """

    def __init__(
        self,
        problem: Problem,
        holding: Holding,
        given: Array | None,
        count: int | None,
        like: Array | None,
        tick: Any,
    ) -> None:
        self.problem, self.layout, self.holding, self.like = problem, problem.layout, holding, like
        self.likelihood = problem.one_class(centred=True, tick=tick)
        self.rng = np.random.default_rng(problem.rule.seed)
        self.base = np.zeros(len(self.layout.one.parameters))
        spec, utility = problem.spec, problem.spec.utility
        self.is_logit = utility.size == len(spec.column_sds) and not (
            spec.has_tastes or spec.nests or utility.numeraire is not None
        )
        """Whether the model is the conditional logit that the others start from."""
        self.logit = self._fit_logit(given if self.is_logit else None)
        curvature = self.logit.curvature
        well = len(curvature) and curvature[-1] < _WELL_CONDITIONED * curvature[0]
        self.precision: Any = np.float32 if well else np.float64
        points = [] if given is None else [given]
        if not problem.spec.classes:
            points = points or [self._working(self.logit.theta)]
            points += [self._random(points[0]) for _ in range((count or 1) - 1)]
        self.counts, self.total = [1] * len(points), len(points)
        if problem.spec.classes and (given is None or (count or 1) > 1):
            points += self._search_classes(count and count - len(points))
        self.points = [np.maximum(holding.apply(point), self.layout.lower) for point in points]

    def _fit_logit(self, start: Array | None) -> Optimum:
        """A conditional logit, on scores for any latent variables. It fills in `base`."""
        likelihood, coding = self.likelihood, self.problem.spec.coding
        utility, tasks, names = likelihood.utility, likelihood.tasks, coding.names
        x = tasks.x.copy() if utility.n_latent else tasks.x
        for k in range(utility.n_latent):
            scores = _start_latent(likelihood, k, self.base)
            x[:, utility.latent == k] *= scores[tasks.person[tasks.task], None]
        if not self.is_logit:
            plain = replace(tasks, x=x) if utility.n_latent else tasks
            exact = Rule.choose("auto", None, 0)
            likelihood = replace(
                likelihood,
                utility=Utility.plain(len(names)),
                indicators=[],
                tasks=plain,
                rule=exact,
            )
        weight, zeros = tasks.weights.mean(), np.zeros(len(names))
        limits = {"tolerance": _TOLERANCE * weight, "noise": _NOISE * weight * np.sqrt(len(x))}
        determined = np.isin(np.arange(len(names)), coding.determined)
        logit = maximize(likelihood, zeros if start is None else start, fixed=determined, **limits)
        if not logit.converged:
            held: Any = np.isin(self.layout.places[:, : len(names)], self.holding.places).all(
                axis=0
            )
            observed = np.flatnonzero((utility.latent < 0) & ~held)
            refuse_separation(tasks, observed, [names[j] for j in observed])
            logit = maximize(likelihood, zeros, fixed=held, **limits) if held.any() else logit
        for row in utility.lognormal:
            column, price = utility.random[row], utility.numeraire
            turned = price not in (None, column) and logit.theta[price] > 0
            _check_sign(logit, column, utility.signs[row], turned, weight, names[column])
        return logit

    def _working(self, coefficients: Array) -> Array:
        """One class's `theta`, for these typical coefficients."""
        utility, theta = self.likelihood.utility, self.base.copy()
        values, sizes = coefficients.copy(), np.ones(len(coefficients))
        if (price := utility.numeraire) is not None:
            if price in utility.random:
                sign = utility.signs[utility.random == price][0] or np.copysign(1, values[price])
                values[price] = sign * max(sign * values[price], _LEAST_MEDIAN)
            others = np.arange(len(values)) != price
            sizes[others] = 1 / max(abs(values[price]), _LEAST_MEDIAN)
            sizes[price] = min(abs(values[price]) / 2, 1.0)
            values[others] /= -values[price] or 1.0
        logged, signs = utility.random[utility.lognormal], utility.signs[utility.lognormal]
        values[logged] = np.log(np.maximum(signs * values[logged], _LEAST_MEDIAN * sizes[logged]))
        sizes[logged] = 1.0
        theta[: len(values)] = values
        diagonal = utility.factor_slots[utility.entries[0] == utility.entries[1]]
        theta[diagonal] = _FIRST_SD * sizes[utility.random]
        return theta

    def _random(self, theta: Array) -> Array:
        """Other starting values, well away from these."""
        rng, theta, size = self.rng, theta.copy(), self.likelihood.utility.size
        theta[:size] += rng.normal(size=size) * (_JITTER + _RELATIVE_JITTER * np.abs(theta[:size]))
        loadings, nests = [own.start for own in self.likelihood.slots], self.layout.one.nest_slots
        theta[loadings] *= rng.normal(1, _LOADING_JITTER, len(loadings))
        theta[nests] = rng.exponential(size=len(nests))
        return theta

    def _search_classes(self, count: int | None) -> list[Array]:
        """The points that searches for classes lead to. Their `counts` are added."""
        layout, utility, size = self.layout, self.likelihood.utility, len(self.logit.theta)
        centre, free, knows_held = self._class_parameters()
        likelihood = replace(self.likelihood, precision=self.precision)
        searches = ClassStarts(likelihood, self.logit, centre, free, self.rng)
        if utility.dimension or not knows_held:
            # The model's own maxima may lie elsewhere, so half the starts are left as they fell.
            count = count or _FULL_STARTS
            ends, counts = searches.distinct_ends(BATCH)
            ends = ends[: (count + 1) // 2]
            ends = np.concatenate([ends, searches.scattered(count - len(ends))])
            counts = [1] * count
        else:
            ends, counts = searches.distinct_ends(count)
            shares_money = utility.numeraire is not None and self.problem.spec.keywords().get(
                "shared"
            )
            is_model = utility.size == size and searches.is_whole and not shares_money
            ends = ends[: 1 if is_model else _CANDIDATES]
        self.counts, self.total = self.counts + counts[: len(ends)], self.total + sum(counts)
        return [
            layout.assemble([self._working(own) for own in end[:, :size]], end[1:, size:])
            for end in ends
        ]

    def _class_parameters(self) -> tuple[Array, Array, bool]:
        """The centre and the free parameters of `ClassStarts`, and whether they hold all that is
        to be held."""
        layout, holding, utility = self.layout, self.holding, self.likelihood.utility
        size, width = len(self.logit.theta), layout.member_slots.shape[1]
        membership = np.vstack([np.full(width, -1), layout.member_slots])
        slots = np.hstack([layout.places[:, :size], membership])
        centre = np.tile(np.append(self.logit.theta, np.zeros(width)), (len(slots), 1))
        linear = np.ones(slots.shape, dtype=bool)
        linear[:, utility.random[utility.lognormal]] = False
        if utility.numeraire is not None:
            linear[:, :size] &= holding.theta[slots[:, :size]] == 0
        held = holding.fixed[slots] & linear & (slots >= 0)
        centre[held] = holding.theta[slots[held]]
        free = np.equal.outer(np.unique(slots[~held & (slots >= 0)]), slots.ravel())
        return centre, free.astype(float), set(holding.places) <= set(slots[held].tolist())

    def arranged(self, theta: Array) -> Array:
        """`theta` with its classes matched to `like`, or else in falling order of share.

        A class keeps its number if a held value depends on that.
        """
        layout, tasks, held = self.layout, self.problem.tasks, self.holding.places
        if layout.n_classes == 1:
            return theta
        own = layout.places[:, layout.places[0] != layout.places[1]]
        order, movable = np.arange(len(own)), np.flatnonzero(~np.isin(own, held).any(axis=1))
        if self.like is None:
            priors = np.exp(layout.log_priors(theta, tasks.members))
            shares = tasks.weights[tasks.first_task] @ priors
            order[movable] = movable[np.argsort(-shares[movable], kind="stable")]
        else:
            # A coefficient near infinity must not outweigh all the others.
            ours, theirs = (np.arcsinh(each[own[movable]]) for each in (theta, self.like))
            distances = ((theirs[:, None] - ours) ** 2).sum(axis=2)
            order[movable] = movable[optimize.linear_sum_assignment(distances)[1]]
        other = theta if (np.diff(order) > 0).all() else layout.reordered(theta, order)
        before, after = (layout.to_params(each)[held] for each in (theta, other))
        return other if np.allclose(before, after) else theta


def _check_sign(
    logit: Optimum, column: int, sign: int, turned: bool, weight: float, name: str
) -> None:
    """Refuse a log-normal of the wrong sign. A positive numeraire has `turned` the others round."""
    limit = _OPPOSED * np.sqrt(logit.cov[column, column] * weight) if logit.converged else np.inf
    if not turned and sign * logit.theta[column] < -limit:
        stated, other = ("lognormal", "-lognormal")[::sign]
        raise ValueError(
            f"random makes {name!r} {stated!r}, but the data give its coefficient the opposite "
            f"sign. Use {other!r} or 'normal'."
        )


def _start_latent(likelihood: ChoiceLikelihood, k: int, theta: Array) -> Array:
    """Fill in latent variable `k`'s part of `theta`, and return rough scores on it."""
    utility, tasks = likelihood.utility, likelihood.tasks
    own = [i for i, indicator in enumerate(likelihood.indicators) if indicator.latent == k]
    answers = tasks.answers[:, own]
    standard = np.nan_to_num((answers - np.nanmean(answers, axis=0)) / np.nanstd(answers, axis=0))
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    axis = axes[:, -1] * np.copysign(1, axes[0, -1])
    component = standard @ axis / np.sqrt(variances[-1])
    covariates = tasks.covariates[:, utility.structural == k]
    centred = covariates - covariates.mean(axis=0)
    slopes = np.linalg.lstsq(centred, component, rcond=None)[0]
    sd = 1 / np.sqrt(1 - min(np.var(centred @ slopes) / _VALIDITY**2, _MOST_EXPLAINED))
    theta[utility.structural_slots[utility.structural == k]] = slopes * sd / _VALIDITY
    expected = covariates @ slopes * sd / _VALIDITY
    for i, correlation in zip(own, _VALIDITY * axis * np.sqrt(variances[-1]), strict=True):
        given = tasks.answers[~np.isnan(tasks.answers[:, i]), i]
        theta[likelihood.slots[i]] = likelihood.indicators[i].start(
            given, np.ones(len(given)), correlation, np.array([expected.mean(), sd])
        )
    return expected + _VALIDITY * (component - centred @ slopes)
