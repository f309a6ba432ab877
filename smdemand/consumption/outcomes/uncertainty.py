"""The standard errors of a regression on demand.

There are three stages: the demand fit, the prior that depends on the covariates, and the outcome.
Each subject's influence on one stage is carried into the next, so the sandwich covariance of the
last includes the uncertainty of all three.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from smdemand.consumption.outcomes.conditioning import Reweighted
from smdemand.consumption.outcomes.design import DrawnDesign
from smdemand.consumption.outcomes.equations import Equations
from smdemand.core.estimate import Estimate
from smdemand.core.inference import Inference
from smdemand.numerics.arrays import Array
from smdemand.numerics.differences import jacobian

_MOST_SIMULATION_ERROR = 0.2  # In standard errors.


def infer(
    drawn: DrawnDesign, equations: Equations, estimate: Estimate
) -> tuple[Estimate, Inference]:
    """The estimate with each subject's whole influence, and its sandwich covariance."""
    (n, width), demand = drawn.x.shape[1:], drawn.results.inference
    if not estimate.converged:
        return estimate, Inference("robust", estimate.cov, np.full(width, n - width + 0.0))
    mean, slopes = equations.mean(estimate.params, drawn.x, drawn.weights)
    scaled = slopes / np.sqrt(variance := equations.variance(mean))[:, None]
    pearson, pull = (equations.y - mean) / np.sqrt(variance), scaled @ estimate.cov
    leverage = np.minimum((pull * scaled).sum(axis=1), 1 - 1e-6)
    influence = _carried(drawn, equations, estimate.params) @ estimate.cov
    influence[drawn.subjects.units[drawn.kept]] += pull * (pearson / np.sqrt(1 - leverage))[:, None]
    # A subject who is alone in a group has no residual, so the others' dispersion stands in.
    cov = (pull.T * leverage) @ pull * (pearson**2).sum() / (n - width)
    df, totals = n - width, influence
    if demand.clusters is not None:
        totals = pd.DataFrame(influence).groupby(demand.clusters).sum().to_numpy()
        totals = totals * np.sqrt(len(totals) / (len(totals) - 1))
        df = min(df, len(totals) - 1)
    cov = cov + totals.T @ totals
    notes = _simulation_notes(drawn, equations, estimate, np.sqrt(np.diag(cov)))
    cov_type = "robust" if demand.clusters is None else "cluster"
    dfs = np.full(width, df if drawn.results.use_t else np.inf, dtype=float)
    estimate = replace(estimate, influence=influence, notes=estimate.notes + notes)
    return estimate, Inference(cov_type, cov, dfs, demand.cluster)


def _scores(equations: Equations, params: Array, x: Array, weights: Array) -> Array:
    return equations.evaluate(params, x, weights).derivatives()[0]


def _half(drawn: DrawnDesign, points: Array, second: bool = False) -> Array:
    """One half of the draws, and the point for a non-buyer if there is one."""
    half = len(drawn.sample.u) // 2
    return np.concatenate([points[half * second :][:half], points[2 * half :]])


def _carried(drawn: DrawnDesign, equations: Equations, params: Array) -> Array:
    """Each subject's effect on the outcome's total score, through the two earlier stages."""

    def totals(values: Array, posterior: Reweighted, x: Array, defined: Array) -> Array:
        weights = posterior.weights(values)
        scores = _scores(equations, params, x, drawn.weights_from(weights, defined))
        return np.append(posterior.equations(values, weights).sum(axis=0), scores.sum(axis=0))

    # Slopes need less accuracy than the estimates, so half of the draws give them.
    fitted, defined = _half(drawn, drawn.x), _half(drawn, drawn.defined)

    def at(moved: Array | None) -> tuple[Reweighted, Array, Array]:
        sample = drawn.sample.weighted(drawn.subjects.rows, slice(len(drawn.sample.u) // 2), moved)
        x = drawn.metrics.columns(drawn.design, drawn.metrics.measure(sample)[0], drawn.kept)
        x = np.where(defined[..., None] & np.isfinite(x), x, fitted)
        return Reweighted(drawn.prior, sample), x, defined

    start, size, influence = at(None), len(drawn.values), drawn.results._influence()
    base = totals(drawn.values, *start)
    in_demand = np.zeros((influence.shape[1], len(base)))
    for i, step, moved in drawn.results._nudges():
        in_demand[i] = (totals(drawn.values, *at(moved)) - base) / step
    in_prior = jacobian(lambda values: totals(values, *start), drawn.values, 1e-5).T
    carried = influence @ in_demand
    own = drawn.posterior.equations(drawn.values, drawn.posterior.weights(drawn.values))
    carried[drawn.subjects.units, :size] += own
    through_prior = np.linalg.lstsq(in_prior[:, :size], in_prior[:, size:], rcond=None)[0]
    return carried[:, size:] - carried[:, :size] @ through_prior


def _simulation_notes(
    drawn: DrawnDesign, equations: Equations, estimate: Estimate, bse: Array
) -> list[str]:
    """A warning if the two halves of the draws disagree."""
    weights, halves = drawn.posterior.weights(drawn.values), []
    for second in (False, True):
        own = np.array_split(weights, 2, axis=2)[second]
        own = drawn.weights_from(own, _half(drawn, drawn.defined, second))
        halves.append(_scores(equations, estimate.params, _half(drawn, drawn.x, second), own))
    error = (np.linalg.norm((halves[0] - halves[1]) / 2 @ estimate.cov, axis=0) / bse).max()
    if error <= _MOST_SIMULATION_ERROR:
        return []
    note = (
        f"The posterior draws add an error of about {error:.1f} of a standard error. Pass a "
        "larger draws=, or take the log of a metric whose posterior has a long tail."
    )
    warnings.warn(note, stacklevel=6)
    return [note]
