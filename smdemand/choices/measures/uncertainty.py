"""Intervals for functions of a fit's parameters: by the delta method, or by simulation."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.measures.intervals import estimates, with_coverage
from smdemand.choices.measures.price_effect import INFINITE
from smdemand.core.parameters import critical_value
from smdemand.numerics import checks, parallel
from smdemand.numerics.arrays import Array

_MOST_SIMULATED = 200_000_000
_WIDE_STEP = 0.2  # In standard errors: a differencing step that spans many jumps of a quantile.


class Uncertainty:
    """The options of an interval, checked."""

    def __init__(
        self,
        fit: ChoiceFit,
        alpha: float,
        interval: str = "delta",
        nrep: int = 5000,
        seed: int | None = 0,
    ) -> None:
        self.fit, self.alpha = fit, checks.number("alpha", alpha, above=0, below=1)
        self.simulated = checks.one_of("interval", interval, ["delta", "krinsky-robb"]) != "delta"
        self.nrep = checks.count("nrep", nrep, least=100, most=parallel.MOST_REPLICATES)
        self.seed = parallel.check_seed(seed)

    def table(
        self, function: Callable[[Array], Array], kind: Array | str = "real", smooth: bool = True
    ) -> pd.DataFrame:
        """A row for each value of a function of `theta`, with the `reason` for any that is NaN."""
        fit = self.fit

        def flat(theta: Array) -> Array:
            return function(theta).ravel()

        with np.errstate(all="ignore"):
            estimate, std_err, df = fit._delta(flat, *[_WIDE_STEP] * (not smooth))
            table = estimates(estimate, std_err, df, kind, self.alpha).assign(reason="")
            if self.simulated and fit.converged:
                table["lower"], table["upper"] = self._krinsky_robb(flat, estimate, df)
            for axis in fit._unbounded_axes.T if fit._infinite.any() else ():
                moved = np.abs(flat(fit._theta + 0.1 * axis) - estimate)
                table.loc[moved > 1e-5 * (np.abs(estimate) + 1e-3), :] = *[np.nan] * 4, INFINITE
        return with_coverage(table, self.alpha)

    def _krinsky_robb(
        self, function: Callable[[Array], Array], estimate: Array, df: Array
    ) -> Array:
        """Percentiles over parameters drawn from their sampling distribution.

        The draws are of `theta`, in which every value is a valid model.
        """
        checks.count(
            "nrep times the number of rows", self.nrep * len(estimate), most=_MOST_SIMULATED
        )
        fit, alpha = self.fit, self.alpha
        variances, axes = np.linalg.eigh(fit._theta_cov)
        widening = critical_value(alpha, df.min()) / special.ndtri(1 - alpha / 2)
        root = widening * axes * np.sqrt(np.maximum(variances, 0))
        draws = np.random.default_rng(self.seed).standard_normal((self.nrep, len(root))) @ root.T
        values = []
        with parallel.progress_bar("Krinsky-Robb", self.nrep) as bar:
            for draw in draws:
                values.append(function(fit._theta + draw))
                bar.update()
        return np.quantile(values, [alpha / 2, 1 - alpha / 2], axis=0)
