"""Profile-likelihood intervals for a mixed model's parameters."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from smdemand.core.parameters import RANGES
from smdemand.integration.profile import Profile, Target
from smdemand.mixed.comparable import rescaled_by_shapes
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.likelihood_ratio import Correction
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks, parallel
from smdemand.numerics.arrays import Array
from smdemand.numerics.process import warn_unconverged


def profile_table(
    results: MixedResults,
    name: str | Sequence[str] | None,
    *,
    alpha: float,
    n_jobs: int,
    progress: bool,
) -> pd.DataFrame:
    """See `profile_interval`."""
    alpha = checks.number("alpha", alpha, above=0, below=1)
    estimates = results.params
    results.model.variables  # noqa: B018 (raises once the data are gone)
    for shape in results.model.problem.attainable_limits:
        estimates[shape] = results._shapes[shape]
    estimates = estimates.drop(list(results.estimate.held))
    names = list(estimates.index) if name is None else checks.names("name", name)
    for one in names:
        if one in results.model.spec.curve.absorbable and one not in estimates.index:
            raise ValueError(
                f"name={one!r} needs a fit that estimates {one}. Fit an equation that has one with "
                f"{one}='fit', or choose from {checks.listing(estimates.index)}."
            )
        checks.one_of("name", one, estimates.index)
    if not results.converged:
        raise ValueError("A profile interval needs a fit that converged.")
    if results.cov_type != "nonrobust":
        raise ValueError(
            f"A profile interval trusts the likelihood, and cov_type={results.cov_type!r} does "
            "not. Use conf_int or bootstrap."
        )
    job = partial(_interval, results, alpha)
    limits = parallel.run_all(job, names, n_jobs=n_jobs, progress=progress, label="profile")
    table = pd.DataFrame(limits, index=names, columns=["lower", "upper"])
    if failed := list(table.index[table.isna().any(axis=1)]):
        warn_unconverged(
            f"The search for a limit of {checks.listing(failed)} did not settle, so it is NaN. "
            "Use bootstrap, or a simpler model.",
            stacklevel=3,
        )
    table.insert(0, "estimate", estimates[names].to_numpy())
    return table


def _interval(results: MixedResults, alpha: float, name: str) -> list[float]:
    model, layout = results.model, results.model.layout
    # A shape at an attainable limit is free to leave it while another parameter moves.
    attainable, theta = model.problem.attainable_limits, layout.to_theta(results.estimate.params)
    space = model.problem.space(
        layout.at(set(layout.limits) - set(attainable)), results.estimate.held, theta
    )
    likelihood = (
        model.problem.likelihood(layout, laplace=True) if model._laplace else results._likelihood
    )
    profile = Profile(likelihood, space, theta, results.llf)
    drop = _drop(results, name, alpha)

    def limit(name: str, side: int) -> float:
        target, back = _target(layout, attainable, name)
        error = float(results.delta(lambda p: target.value(layout.to_theta(p)))[1])
        nudged = abs(float(target.value(theta + 0.1 * target.involved) - target.value(theta)))
        guess = np.sqrt(2 * drop) * error if error > 1e-6 * nudged else nudged
        return back(np.float64(profile.limit(target, side, drop, min(guess, 20 * nudged or guess))))

    with np.errstate(all="ignore"):
        # Where an effect may not vary at all, its correlations may be anything.
        if any(limit(sd, -1) == 0 for sd in _sds_of(layout, name)):
            return [-1.0, 1.0]
        limits = [limit(name, -1), limit(name, 1)]
    return limits[::-1] if name in attainable else limits


def _drop(results: MixedResults, name: str, alpha: float) -> float:
    """The loss of log-likelihood at the limits.

    With the small-sample correction it is the one that gives the t interval in a linear model.
    The curve's shape and the residual SD are learnt from the rows, not the subjects, and need none.
    """
    model = results.model
    parameter = next(each for each in model.layout.all_parameters if each.name == name)
    if name in model.exog_names and parameter.role == "coefficient":
        correction = Correction.of(results, np.array([model.exog_names.index(name)]))
    else:
        df = max(model.spec.n_units - parameter.between_df, 1)
        correction = Correction(model.spec.n_units / df, model.spec.n_units, df)
    from_rows = model.spec.blocks and parameter.parts in ((), ("sigma",))
    if not correction.is_sandwich and (from_rows or not results.use_t):
        correction = Correction()
    return correction.critical(alpha) / 2


def _target(
    layout: MixedLayout, attainable: list[str], name: str
) -> tuple[Target, Callable[[float], float]]:
    """A form of the parameter that is smooth at its bounds, and the way back from that form."""
    size, positive = layout.size, RANGES["positive"]
    rows = {shape: layout.scaling[layout.index[shape][0]] for shape in attainable}
    if name in rows:
        return Target(lambda theta: rows[name] @ theta, size, positive), layout.spec.shapes[
            name
        ].natural
    # In this layout no part is multiplied by a working shape, so each stays finite at the limit.
    plain = layout.at([*layout.limits, *attainable])
    place = [parameter.name for parameter in plain.parameters].index(name)
    parameter = plain.parameters[place]
    absorbed = [row for shape, row in rows.items() if shape not in layout.limits]
    weight = rescaled_by_shapes(layout).get(parameter, 0.0) if absorbed else 0.0
    is_log = weight > 0 and layout.spec.curve.parts[-1].is_log
    power = 2 if parameter.kind == "positive" else 1

    def value(theta: Array) -> float:
        own, factor = plain.to_params(theta)[place], absorbed[0] @ theta if weight else 1.0
        return factor * np.exp(own / weight) if is_log else (own * factor) ** power

    if is_log:
        return Target(value, size, positive), lambda value: weight * np.log(value)
    return Target(value, size, RANGES[parameter.kind]), lambda value: value ** (1 / power)


def _sds_of(layout: MixedLayout, name: str) -> list[str]:
    """The two SDs of a correlation; none for any other parameter."""
    for covariance in layout.covariances:
        names = [parameter.name for parameter in covariance.parameters()]
        for number, pair in enumerate(zip(*covariance.pairs, strict=True)):
            if names[len(covariance.effects) + number] == name:
                return [names[effect] for effect in pair]
    return []
