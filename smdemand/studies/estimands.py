"""A fit's estimates, in the form that a Monte Carlo study compares with the truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.parameters import critical_value, interval
from smdemand.mixed.comparable import comparable
from smdemand.mixed.results import MixedResults
from smdemand.mixed.specification import Specification
from smdemand.numerics.arrays import Array

COLUMNS = ["estimate", "std_err", "lower", "upper"]


@dataclass(frozen=True)
class Estimates:
    """Named rows of `COLUMNS`, with the model that gave them if it is a demand model."""

    names: list[str]
    values: Array
    spec: Specification | None = None

    @classmethod
    def of(cls, fitted: Any, *, sig_level: float) -> Estimates:
        """From a demand fit, any other statsmodels fit, or a table."""
        if isinstance(fitted, MixedResults):
            return cls(*_comparable_estimates(fitted, sig_level), fitted.model.spec)
        if hasattr(fitted, "conf_int") and isinstance(fitted.params, pd.Series):
            parts = [fitted.params, fitted.bse, fitted.conf_int(sig_level)]
            fitted = pd.concat(parts, axis=1).set_axis(COLUMNS, axis=1)
        if not (
            isinstance(fitted, pd.DataFrame) and "estimate" in fitted and fitted.index.is_unique
        ):
            raise TypeError(
                "fit must return a fitted model, or a DataFrame with a row for each parameter and "
                f"the columns {COLUMNS} (all but the first are optional), not {fitted!r:.60}."
            )
        return cls(list(fitted.index), fitted.reindex(columns=COLUMNS).to_numpy(dtype=float))


def _comparable_estimates(fit: MixedResults, sig_level: float) -> tuple[list[str], Array]:
    """The comparable parameters, with their standard errors and intervals."""
    layout, params = fit.model.layout, fit.estimate.params
    values = comparable(layout, params)
    estimate = np.array(list(values.values()))
    gradient = np.array([[p == own for own in layout.parameters] for p in values], dtype=float)
    derived: Any = ~gradient.any(axis=1)
    parts = {part for p, new in zip(values, derived, strict=True) if new for part in p.parts}
    steps = np.diag(fit._difference_steps(1e-6))
    for i, parameter in enumerate(layout.parameters):
        # Only these enter the derived forms, and this runs for every study.
        if (
            derived.any()
            and steps[i, i]
            and (parts.intersection(parameter.parts) or not parameter.parts)
        ):
            moved = np.array(list(comparable(layout, params + steps[i]).values()))
            gradient[derived, i] = (moved - estimate)[derived] / steps[i, i]
    variance = ((gradient @ fit.inference.cov) * gradient).sum(axis=1)
    with np.errstate(invalid="ignore"):
        errors = np.sqrt(np.where(variance > 0, variance, np.nan))
        margin = critical_value(sig_level, fit._degrees_of_freedom(gradient)) * errors
    # The inverse of a shape is 0 at its limit, which its interval must be able to reach.
    kinds = np.array(["real" if p.role == "inverse" else p.kind for p in values])
    return [p.name for p in values], np.column_stack(
        [estimate, errors, *interval(estimate, margin, kinds)]
    )
