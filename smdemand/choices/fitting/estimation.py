"""One fit of a choice model, from its checked options to its estimate."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from smdemand.choices.fitting.accuracy import Solution
from smdemand.choices.fitting.holding import Holding
from smdemand.choices.fitting.passes import Passes
from smdemand.choices.fitting.problem import Problem
from smdemand.choices.fitting.search import Search
from smdemand.choices.fitting.starts import Starts
from smdemand.core.estimate import Estimate
from smdemand.numerics import checks, parallel
from smdemand.numerics.arrays import Array, keep_freed_memory
from smdemand.numerics.process import one_blas_thread


def search(
    problem: Problem,
    held: Mapping[str, float],
    start: Array | None,
    like: Array | None,
    *,
    starts: int | None,
    maxiter: int,
    n_jobs: int | None,
    progress: bool,
) -> Solution:
    """The maximum. `start` and `like` are values of `theta`, as `Starts` takes them."""
    _check_determined(problem, held)
    holding = Holding(problem.layout, held)
    keep_freed_memory()
    with parallel.progress_bar("fit", None, progress) as bar, one_blas_thread():
        passes = Passes(problem, holding, maxiter, n_jobs, bar)
        return Search(passes, Starts(problem, holding, start, starts, like, bar.update)).run()


def estimate_of(problem: Problem, found: Solution, held: Mapping[str, float]) -> Estimate:
    """The estimates on the reported scale, with notes on how the search ended."""
    layout, (n_best, n_starts) = problem.layout, found.starts
    at_bound, facts = layout.boundary(found.optimum.theta, held)
    notes = [*problem.spec.coding.notes]
    notes += [f"{fact}: the maximum is on that boundary." for fact in facts]
    if found.infinite.any():
        names = [layout.parameters[i].name for i in np.flatnonzero(found.infinite).tolist()]
        notes.append(
            f"There is no finite estimate of {checks.listing(names)}: a class always or never "
            "does something. The values shown stand for that limit."
        )
    notes += [f"{n_best} of {n_starts} starts reached the best maximum."] * (n_starts > 1)
    estimate = Estimate.at(
        found.optimum,
        layout,
        method=str(found.rule),
        integration_error=found.error,
        at_bound=at_bound,
        notes=[*notes, *found.notes],
        held=held,
        unidentified=found.infinite,
    )
    if not found.for_errors:
        return estimate
    finer = found.for_errors.optimum
    at_bound |= layout.boundary(finer.theta, held)[0]
    errors = Estimate.at(finer, layout, method="", at_bound=at_bound, held=held)
    at_bound |= estimate.at_bound
    return replace(estimate, cov=errors.cov, influence=errors.influence, at_bound=at_bound)


def _check_determined(problem: Problem, held: Mapping[str, float]) -> None:
    layout = problem.layout
    places = np.unique(layout.places[:, problem.spec.coding.determined]).tolist()
    if free := [name for i in places if (name := layout.parameters[i].name) not in held]:
        raise ValueError(
            f"formula has collinear terms: {checks.listing(free)} is determined by the others. For "
            f"an error component, call fit_constrained({dict.fromkeys(free, 0)}); otherwise drop "
            "the term."
        )
