"""`regress`: an outcome on the subjects' true metrics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.outcomes.design import DrawnDesign
from smdemand.consumption.outcomes.equations import Equations, check_outcome, family_name
from smdemand.consumption.outcomes.results import (
    Coefficients,
    Description,
    OutcomeModel,
    OutcomeResults,
)
from smdemand.consumption.outcomes.subjects import Subjects
from smdemand.consumption.outcomes.uncertainty import infer
from smdemand.core.design import check_rank, orthogonalizer
from smdemand.core.estimate import Estimate
from smdemand.mixed.results import MixedResults
from smdemand.mixed.sampling import PosteriorSample
from smdemand.mixed.specification import digest_of
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, constant_within, keep_freed_memory
from smdemand.numerics.optimize import maximize
from smdemand.numerics.parallel import check_seed

MOST_VALUES = 200_000_000  # Draws times subjects, or nested groups, times columns.
MOST_COVARIATES = 200
_USUAL_POINTS = 80_000  # The default draws, times the subjects.


def regress(
    results: MixedResults,
    formula: str,
    data: Any,
    family: Any,
    at: Any,
    draws: int | None,
    seed: int | None,
    scope: Mapping[str, Any],
) -> OutcomeResults:
    """See `ConsumptionResults.regress`."""
    name, rng = family_name(family), np.random.default_rng(check_seed(seed))
    if not results.model.spec.blocks:
        raise ValueError(
            "regress needs a curve for each subject, and this fit is pooled. Fit with re='id'."
        )
    if not results.converged:
        raise ValueError("regress needs a demand fit that converged. Use check() to see why not.")
    subjects = Subjects(results, formula, data, at, scope)
    check_outcome(name, subjects.y)
    covariates = _covariates(results, subjects)
    size = _size(results, draws, covariates.shape[1])
    keep_freed_memory()
    drawn = DrawnDesign(results, subjects, PosteriorSample(results, size, rng), covariates)
    facts = [("At", ", ".join(f"{k} = {v}" for k, v in at.items()))] if at else []
    return _fit(drawn, name, [*facts, ("Posterior draws", f"{size} (seed {seed})")])


def _covariates(results: MixedResults, subjects: Subjects) -> Array:
    """The outcome's covariates, and those of the demand fit that belong to whole subjects."""
    problem = results.model.problem
    own = np.hstack(list(problem.matrices.values()))
    return np.hstack(
        [subjects.covariates(), own[subjects.rows][:, constant_within(own, problem.units)]]
    )


def _size(results: MixedResults, draws: int | None, columns: int) -> int:
    problem = results.model.problem
    widths, n = [level.width for level in problem.nesting.levels], problem.units.max() + 1
    if columns > MOST_COVARIATES:
        raise ValueError(
            f"The covariates of formula and of the demand fit make {columns} columns; the limit "
            f"is {MOST_COVARIATES}. Use fewer terms, or merge levels."
        )
    if draws is None:
        size = int(np.clip(2 ** int(np.log2(_USUAL_POINTS / n + 1)), 64, 256))
        size *= 4 if widths[0] > 3 else 1
    else:
        size = 2 ** (checks.count("draws", draws, least=16, most=2**16) - 1).bit_length()
    if (values := size * (problem.innermost.max() + 1) * (columns + 2 * sum(widths))) > MOST_VALUES:
        raise ValueError(
            f"{size:,} draws for these subjects and terms take {values:,} values; the limit is "
            f"{MOST_VALUES:,}. Use fewer terms, or a smaller draws=."
        )
    return size


def _fit(drawn: DrawnDesign, family: str, facts: list[tuple[str, str]]) -> OutcomeResults:
    """Solve the outcome's equations."""
    subjects, x, weights = drawn.subjects, drawn.x, drawn.weights
    y, names = subjects.y.iloc[drawn.kept], drawn.design.names
    check_outcome(family, y)
    if len(y) <= len(names):
        raise ValueError(
            f"formula={subjects.formula!r} has {len(names)} coefficients for {len(y)} "
            "subjects. Use fewer terms."
        )
    means = np.einsum("mn,mnp->np", weights, x)
    check_rank(f"formula={subjects.formula!r}", means, names)
    equations, scaling = Equations(family, y.to_numpy()), orthogonalizer(means)
    target = y if equations.is_linear else np.full(len(y), equations.family.link(y.mean()))
    start = np.linalg.lstsq(means @ scaling, target, rcond=None)[0]
    if equations.is_linear:
        equations.scale = max(np.mean((y - means @ scaling @ start) ** 2), 1e-20 * y.var())
        start, scaling = start / np.sqrt(equations.scale), scaling * np.sqrt(equations.scale)
    x = x @ scaling
    optimum = maximize(lambda theta: equations.evaluate(theta, x, weights), start)
    estimate = Estimate.at(optimum, Coefficients(drawn.design, scaling), method="quasi-likelihood")
    estimate, inference = infer(drawn, equations, estimate)
    table = pd.DataFrame({"outcome": np.nan, "fitted": np.nan, "reason": subjects.reasons})
    fitted = equations.mean(estimate.params, drawn.x, weights)[0]
    table.iloc[subjects.units[drawn.kept], :2] = np.column_stack([y, fitted])
    counts = [("No. Subjects", f"{len(y)}"), ("Left out", f"{len(table) - len(y)}")]
    digest = digest_of(pd.util.hash_pandas_object(y).to_numpy())
    about = Description(
        subjects.formula, str(y.name), family, drawn.design, len(y), digest, counts + facts
    )
    model = OutcomeModel(about, subjects.variables.context, table.set_axis(subjects.labels), means)
    return OutcomeResults(model, replace(estimate, notes=drawn.notes() + estimate.notes), inference)
