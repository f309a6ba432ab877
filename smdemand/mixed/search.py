"""The search for a mixed model's maximum: from several starts if in doubt, and at its limits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from smdemand.core.estimate import ADVICE, Estimate
from smdemand.integration.estimation import Ascent, Fit
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.problem import Problem
from smdemand.mixed.runs import TIE, Run
from smdemand.mixed.starts import Starts
from smdemand.numerics import checks, work
from smdemand.numerics.arrays import Array
from smdemand.numerics.multistart import Multistart

# With fewer subjects for each variance or covariance, the first maximum may not be the highest.
_SUBJECTS_PER_ENTRY = 2
# Odd subjects can make a maximum of their own if they are this share of a study of up to so many.
_ODD_SHARE, _MANY_SUBJECTS = 0.025, 300
_OUTLYING = 5  # A subject is odd whose squared score is this many times ln(n) times its mean.
# Restarts end at this share of the work allowed. One that stalled may gain this much when refined.
_RESTART_SHARE, _STALLED_MARGIN = 0.3, 3.0
_GENTLE_LOGITS = 0.5  # In a larger study, so gentle a slope is not on its way to the sharp limit.
_ROUGH_ERROR, _ROUGH_ERROR_PER_UNIT = 0.4, 0.01  # How far a paused search's rules may understate.
_LEAD = 1.0  # The sharp limit is refined first if it is within this of the best.
_MOST_FAILURES = 3  # No more searches are refined after so many that found no maximum.
# Restarts multiply one part's SDs by the first of these, and another part's by the second.
_WIDER, _NARROWER = 2.0, 0.35
# A restart multiplies an ambiguous logistic part by this.
_STEEPER = 1.8
# Restarts try these working values of a shape with an attainable limit, unless it is this near.
_OTHER_SHAPES, _NEAR_SHAPE = (0.0, 0.7), 0.08
_FLAT = 1e-5  # A direction with less curvature than this holds no information.
NO_FINITE_MAXIMUM = "The likelihood has no single maximum at finite values"
_OUT_OF_WORK = (
    "It used all the work that is allowed for data of this size. The work multiplies with each "
    "random effect, so try fewer in re=, or go on from here with fit(start_params=res.params)."
)


@dataclass(frozen=True)
class Solution:
    """A fit, and the layout of the limits that it ended at."""

    fit: Fit
    layout: MixedLayout
    frozen: Array
    """See `Problem.frozen`."""
    advice: str
    """Why the search found no maximum, if it did not, and what to try."""

    def estimate(
        self,
        held: Mapping[str, float],
        *,
        laplace: bool,
        sandwich: Array,
        suspects: str,
    ) -> Estimate:
        """The record for the results."""
        layout, optimum = self.layout, self.fit.optimum
        at_bound, facts = layout.boundaries(layout.to_params(optimum.theta))
        notes = [
            f"{fact}: the maximum is on a boundary, and the other standard errors take it as known."
            for fact in facts
        ]
        unidentified = np.abs(self.frozen[layout.reported]).sum(axis=1) > 1e-8
        if names := [
            p.name for p, none in zip(layout.parameters, unidentified, strict=True) if none
        ]:
            notes.append(
                "Some chance that a series is all zeros is 0 or 1 at the maximum, a boundary, so "
                f"there is no finite estimate of {checks.listing(names, 6)}. wald_test_terms tests "
                "that chance by likelihood ratio."
            )
        integrals = self.fit.likelihood.hierarchy.integrals
        method = "adaptive quadrature" if all(i.is_product for i in integrals) else "adaptive Sobol"
        return Estimate.at(
            optimum,
            layout,
            method="exact" if not integrals else "Laplace" if laplace else method,
            integration_error=self.fit.error,
            at_bound=at_bound,
            n_estimated=layout.size,
            held=held,
            unidentified=unidentified,
            sandwich=sandwich,
            suspects=suspects,
            advice=self.advice,
            notes=notes + [limit.note for limit in layout.limits.values()],
        )


class Search:
    """One fit of a problem. `start` is a layout with its `params`, if the user gave them."""

    def __init__(
        self,
        problem: Problem,
        start: tuple[MixedLayout, Array] | None,
        held: Mapping[str, float],
        maxiter: int,
    ):
        self.problem, self.start, self.held, self.maxiter = problem, start, held, maxiter
        self.runs: list[Run] = []

    def solve(self, *, laplace: bool) -> Solution:
        """The highest maximum, limits included.

        Every start is taken through the rough stage first, so that only the best are refined.
        """
        problem, first = self.problem, self._run(self.problem.layout())
        # Laplace's approximation has no sharp limit, so it starts from wherever this search ended.
        if not laplace:
            self._try_sharp(first)
        leader = max(self.runs, key=_promise)
        restarted = self._is_doubtful(leader) and self._restart(leader)
        if not self.start and (other := leader.without_rare_zeros()) is not None:
            self._run(leader.layout, other)
        best = self._finish()
        if not laplace and problem.stepping.is_hidden(best.layout, best.theta):
            raise ValueError(self._why_no_limit())
        if best.layout.renamed:
            best = self._unless_passed(best)
        if not (_fit_of(best).converged or self.held or self.start):
            problem.refuse_separation()
        if not (_fit_of(best).converged or restarted) and self._restart(best):
            best = self._finish()
        fit, layout = _with_true_value(_fit_of(best)), best.layout
        if laplace and problem.spec.blocks:
            fit = self._by_laplace(fit, layout)
        theta = fit.optimum.theta
        reached = [name for name in problem.attainable_limits if theta[layout.index[name][0]] == 0]
        layout = layout.at([*layout.limits, *reached])
        optimum = replace(fit.optimum, free=fit.optimum.free & layout.reported)
        frozen, advice = problem.frozen(layout, theta), _advice(best)
        return Solution(replace(fit, optimum=optimum), layout, frozen, advice)

    def _run(self, layout: MixedLayout, theta: Array | None = None) -> Run:
        if theta is None and self.start and self.start[0].renamed == layout.renamed:
            theta = layout.at(self.start[0].limits).to_theta(self.start[1])
        theta = self.problem.starts.theta(layout) if theta is None else theta
        self.runs.append(Run(self.problem, layout, theta, self.held, self.maxiter, self.runs))
        return self.runs[-1]

    def _restart(self, run: Run) -> bool:
        """Search from other starts, unless the user gave one; and say whether that was done."""
        if (
            self.start
            or not run.rough.evaluation.is_finite()
            or self.problem.is_noiseless(run.layout, run.theta)
        ):
            return False
        for theta in self._other_starts(run.layout, run.theta):
            if work.current().done < _RESTART_SHARE * work.current().limit:
                self._run(run.layout, theta)
        return True

    def _finish(self) -> Run:
        """Refine each search that may prove best, from the most promising, and return the best."""
        for run in sorted(self.runs, key=_promise, reverse=True):
            ended = [other.fit for other in self.runs if other.fit]
            done = [fit for fit in ended if fit.converged]
            if not done and len(ended) >= _MOST_FAILURES:
                break
            if run.fit is None and run.is_steep and any(o.is_at_limit for o in self.runs):
                # It is next to the limit, so `_unless_passed` need only check its value.
                run.gave_up = True
                continue
            to_beat = max((fit.value for fit in done), default=-np.inf)
            # A rough search that stalled may be well short of its maximum.
            floor = run.floor(to_beat) - _STALLED_MARGIN * run.rough.stalled
            if run.fit is None and run.prospect >= floor and not (done and work.current().is_spent):
                run.fit = run.finish(run.rough, to_beat)
        # A tie goes to the sharp limit, which has fewer parameters.
        finished = sorted(
            (run for run in self.runs if run.fit), key=lambda run: not run.layout.renamed
        )
        fits = [_fit_of(run) for run in finished]
        if all(fit.abandoned for fit in fits):
            return max(finished, key=lambda run: _fit_of(run).optimum.value)
        best = Multistart(TIE, fits).best
        return next(run for run in finished if run.fit is best)

    def _unless_passed(self, limit: Run) -> Run:
        """The sharp limit, unless a finite search was already higher when it paused."""
        problem, to_beat = self.problem, _fit_of(limit).optimum.value + TIE
        paused = [run for run in self.runs if run.gave_up and run.is_steep]
        finite = max(paused, key=lambda run: run.last_value, default=None)
        if finite is None or problem.stepping.is_hidden(finite.layout, finite.theta):
            return limit
        if finite.last_value < to_beat - _ROUGH_ERROR - _ROUGH_ERROR_PER_UNIT * finite.n_units:
            return limit
        if not finite.likelihood.accurate(finite.theta, derivatives=False).value > to_beat:
            return limit
        finite.pauses = finite.gave_up = False
        finite.fit = finite.finish(finite.rough)
        return finite if finite.fit.value > to_beat else limit

    def _try_sharp(self, finite: Run) -> None:
        """Search at the sharp limit, if it could be higher and the held parameters exist there."""
        problem, stepping = self.problem, self.problem.stepping
        is_gentle = stepping.steepness(finite.layout, finite.theta) < _GENTLE_LOGITS
        if not stepping.limit or (is_gentle and finite.n_units > _MANY_SUBJECTS and not self.start):
            return
        layout = problem.layout([stepping.limit])
        roles = [p.role for p in layout.parameters if p.name in self.held]
        if len(roles) < len(self.held):
            return
        if len(inner := stepping.inner_entries(layout)) and not {"sd", "correlation"} & set(roles):
            theta = problem.starts.theta(layout)
            theta[inner] = 0.0
            self._run(layout, theta)
        self._run(layout)

    def _why_no_limit(self) -> str:
        options, logistic = self.problem.spec.options, self.problem.logistic
        assert logistic is not None and logistic.slope.limit is not None
        part = logistic.part.name
        design = f"{part}={options.formulas[part]!r} and re={options.re!r}"
        return f"With {design}, {logistic.slope.limit.refusal}"

    def _is_doubtful(self, run: Run) -> bool:
        """Whether a search failed, has few subjects for its variances, or fits several badly."""
        optimum, problem, layout = run.rough, self.problem, run.layout
        if run.gave_up or not (optimum.converged or run.integrated):
            return not problem.stepping.is_hidden(layout, run.theta)
        if not layout.entries:
            return bool(problem.spec.curve.rate_restarts)
        if run.n_units > _MANY_SUBJECTS:
            return False
        if (
            _SUBJECTS_PER_ENTRY * sum(map(len, layout.entries)) > run.n_units
            or optimum.curvature[:1].sum() <= 0
        ):
            return True
        if problem.ambiguous_share >= _ODD_SHARE:
            return True
        # Under the model, each unit's squared standardised score for the variances averages their
        # number. An erratic subject, who is odd only in sigma, makes no second maximum.
        own = np.concatenate(layout.entries)
        scores = optimum.evaluation.derivatives()[0][:, own]
        squared = run.n_units * (scores @ optimum.cov[np.ix_(own, own)] * scores).sum(axis=1)
        odd = squared > _OUTLYING * len(own) * np.log(run.n_units)
        # Where some posteriors have two modes, a single odd subject may be at the wrong one.
        two_modes = any(each.multimodal.any() for each in run.likelihood.hierarchy.integrals)
        return bool(odd.mean() >= _ODD_SHARE or (two_modes and odd.any()))

    def _other_starts(self, layout: MixedLayout, theta: Array) -> Iterator[Array]:
        """Starts that favour each account of the data.

        A series of zeros may have a low level or a high rate. A flat series may have a low rate,
        or lie on the floor of a shallow curve. A zero may be an event or a small amount.
        """
        problem, curve, working = self.problem, self.problem.spec.curve, layout.scaling @ theta
        level, rate = (layout.loadings_of(curve.parts[end].name) for end in (0, -1))
        logistic = problem.logistic
        zeros_inform_curve = logistic is None or logistic.ambiguous
        for shift in (0.0, *curve.rate_restarts) if curve.rate_restarts else ():
            yield problem.starts.theta(layout, shift)
        if len(level) and len(rate) and zeros_inform_curve and curve.falls:
            first = layout.scaling @ problem.starts.theta(layout)
            for wide, narrow in ((rate, level), (level, rate)):
                other = working.copy()
                other[wide], other[narrow] = _WIDER * first[wide], _NARROWER * first[narrow]
                yield np.linalg.solve(layout.scaling, other)
        if logistic and logistic.ambiguous and not layout.renamed:
            other = working.copy()
            other[
                np.append(layout.of_part(logistic.part.name), layout.index[logistic.slope.name])
            ] *= _STEEPER
            yield np.linalg.solve(layout.scaling, other)
        for name in problem.attainable_limits if zeros_inform_curve or not len(rate) else ():
            for value in _OTHER_SHAPES[: 1 if len(rate) else 2]:
                if abs(value - working[layout.index[name][0]]) > _NEAR_SHAPE:
                    yield Starts(problem, [[value]]).theta(layout)

    def _by_laplace(self, exact: Fit, layout: MixedLayout) -> Fit:
        """Laplace's maximum, from the exact one. Its error is the gap to the true integral."""
        likelihood, space = (
            self.problem.likelihood(layout, laplace=True),
            self.problem.space(layout, self.held, exact.optimum.theta),
        )
        ascent = Ascent(likelihood, exact.optimum.theta, space, self.maxiter)
        fit = ascent.finish(ascent.roughly())
        true = exact.likelihood.accurate(fit.optimum.theta, derivatives=False).value
        return replace(fit, error=abs(true - fit.value))


def _advice(run: Run) -> str:
    curvature = _fit_of(run).optimum.curvature
    if run.is_degenerate:
        return f"{NO_FINITE_MAXIMUM}: it rises as some curve nears a step or a line. {ADVICE}"
    if work.current().is_spent:
        return _OUT_OF_WORK
    if run.steps and np.abs(curvature[:1]).sum() < _FLAT:
        return f"{NO_FINITE_MAXIMUM}: it is level in that direction, or levels off. {ADVICE}"
    return ADVICE


def _promise(run: Run) -> float:
    return run.prospect + _LEAD * len(run.layout.renamed)


def _fit_of(run: Run) -> Fit:
    assert run.fit is not None
    return run.fit


def _with_true_value(fit: Fit) -> Fit:
    """An abandoned search may still be the best there is to report, so it needs its likelihood."""
    if not fit.abandoned:
        return fit
    refined = fit.likelihood.exact(fit.optimum.theta)[1]
    evaluation = replace(fit.optimum.evaluation, values=refined.values)
    return replace(
        fit,
        optimum=replace(fit.optimum, evaluation=evaluation),
        error=refined.error,
        abandoned=False,
    )
