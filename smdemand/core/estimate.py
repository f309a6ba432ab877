"""The record of one fit: everything its results need, with no reference to the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from smdemand.core.parameters import Layout
from smdemand.core.sandwich import Sandwich
from smdemand.core.schema import Schema
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.numerics.differences import jacobian
from smdemand.numerics.optimize import Optimum
from smdemand.numerics.process import warn_unconverged

_NO_SLOPE = 1e-6
ADVICE = "Try a simpler model, or fix what the data cannot tell."


@dataclass(frozen=True)
class Estimate:
    """Estimates on the reported scale."""

    params: Array
    llf: float
    cov: Array
    """The inverse observed information. A parameter on its boundary has zeros."""
    influence: Array | None
    """Units by parameters: each unit's score times `cov`. Sandwich covariances come from it."""
    at_bound: Array
    """True for a parameter on its boundary, which has no standard error."""
    n_estimated: int
    """The count for AIC and tests, including any parameter lost in a limiting case."""
    converged: bool
    iterations: int
    method: str
    """How the likelihood was computed, in a few words."""
    integration_error: float
    """The estimated error of `llf`: 0 with no integral, NaN if unknown."""
    notes: list[str] = field(default_factory=list)
    least_determined: list[str] = field(default_factory=list)
    """In a fit that did not converge, the parameters that the data say least about."""
    held: dict[str, float] = field(default_factory=dict)
    """The parameters that `fit_constrained` held. They count as `at_bound`."""
    sandwich: Sandwich | None = None
    """For a model that clusters some errors by default."""

    @classmethod
    def at(
        cls,
        optimum: Optimum,
        layout: Layout,
        *,
        method: str,
        integration_error: float = 0.0,
        at_bound: Array | None = None,
        n_estimated: int | None = None,
        notes: tuple[str, ...] | list[str] = (),
        held: Mapping[str, float] | None = None,
        unidentified: Array | bool = False,
        sandwich: Array | bool = False,
        suspects: str = "",
        advice: str = ADVICE,
    ) -> Estimate:
        """Transform an optimum to the reported scale, and warn if it is not a maximum.

        The `unidentified` parameters have no errors of their own, but combinations of them may.
        `sandwich` marks those whose errors are clustered.
        `suspects` is added to the warning but not to the notes, since it names single rows.
        """
        theta, held = optimum.theta, dict(held or {})
        names = [parameter.name for parameter in layout.parameters]
        params = np.array(
            [*map(held.get, names, layout.to_params(theta), strict=True)], dtype=float
        )
        at_bound = np.isin(names, list(held)) | (False if at_bound is None else at_bound)
        slopes = jacobian(layout.to_params, theta, 1e-6 * optimum.free)
        slopes[at_bound] = 0.0
        if held:
            values = ", ".join(f"{name} = {value:g}" for name, value in held.items())
            notes = [f"Held at given values, and not estimated: {values}.", *notes]
        loose: list[str] = []
        if optimum.converged:
            # Where no free direction moves a parameter, rounding would leave a variance near 0.
            lengths = np.linalg.norm(slopes, axis=1)
            slopes[np.linalg.norm(slopes @ optimum.axes, axis=1) < _NO_SLOPE * lengths] = 0.0
            carried = optimum.cov @ slopes.T
        else:
            carried = np.full(slopes.T.shape, np.nan)
            loose = _least_determined(optimum, layout, slopes)
            failure = f"{no_maximum(optimum.iterations, loose)} {advice}"
            notes = [*notes, failure]
            warn_unconverged(f"{failure} {suspects}".rstrip(), stacklevel=4)
        cov, n_held = slopes @ carried, layout.count_held(held)
        clustered = np.asarray(slopes.any(axis=1) & sandwich & optimum.converged)
        return cls(
            params=params,
            llf=optimum.evaluation.value,
            cov=(cov + cov.T) / 2,
            influence=optimum.evaluation.derivatives()[0] @ carried,
            at_bound=at_bound | unidentified,
            n_estimated=(len(params) if n_estimated is None else n_estimated) - n_held,
            converged=optimum.converged,
            iterations=optimum.iterations,
            method=method,
            integration_error=integration_error,
            notes=list(notes),
            least_determined=loose,
            held=held,
            sandwich=Sandwich.at(optimum, slopes, clustered) if clustered.any() else None,
        )


ESTIMATE_SCHEMA = Schema(
    Estimate,
    "params llf cov influence at_bound n_estimated converged iterations method integration_error "
    "notes least_determined held",
    sandwich=Schema(Sandwich, "influence df"),
)


def no_maximum(iterations: int, least_determined: list[str]) -> str:
    """The sentences that report a fit that did not converge."""
    text = f"The fit did not reach a maximum by step {iterations}, so it has no standard errors."
    if least_determined:
        text += f" The data say least about {checks.listing(least_determined, 4)}."
    return text


def _least_determined(optimum: Optimum, layout: Layout, slopes: Array) -> list[str]:
    lengths = np.linalg.norm(slopes, axis=1) + 1e-300
    share = np.abs(slopes @ optimum.axes[:, 0]) / lengths
    return [p.name for p, part in zip(layout.parameters, share, strict=True) if part > 0.5]
