"""Resampling of whole subjects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.model import Model
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, rows_of


@dataclass(frozen=True)
class Bootstrap:
    """Bootstrap estimates. It unpacks as statsmodels' `mean, std, replicates`."""

    estimate: pd.Series
    replicates: pd.DataFrame
    """A row for each refit that converged."""
    n_failed: int
    share_at_limit: float
    """The share of refits at k = infinity or at the sharp-breakpoint limit."""

    @property
    def mean(self) -> pd.Series:
        """The mean of the replicates."""
        return self.replicates.mean()

    @property
    def std(self) -> pd.Series:
        """The bootstrap standard errors."""
        return self.replicates.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute percentile confidence intervals.

        Parameters
        ----------
        alpha : float
            The significance level, not the alpha of a demand curve: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            A row for each parameter, with the lower end in column 0 and the upper in column 1.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, re="q0 | id", k=2).fit()
        >>> boot = res.bootstrap(10, seed=1, progress=False)  # use hundreds in a real analysis
        >>> boot.conf_int(alpha=0.1).loc["q0_Intercept"].round(1).tolist()
        [1.8, 1.9]
        """
        alpha = checks.number("alpha", alpha, above=0, below=1)
        return self.replicates.quantile([alpha / 2, 1 - alpha / 2]).T.set_axis([0, 1], axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the estimates, with bootstrap standard errors and percentile intervals.

        Parameters
        ----------
        alpha : float
            The significance level, not the alpha of a demand curve: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            A row for each parameter, with its `estimate`, `std_err`, `lower` and `upper`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, re="q0 | id", k=2).fit()
        >>> boot = res.bootstrap(10, seed=1, progress=False)  # use hundreds in a real analysis
        >>> boot.summary_frame().head(2).round(1)
                         estimate  std_err  lower  upper
        q0_Intercept          1.9      0.1    1.8    2.0
        alpha_Intercept      -5.3      0.0   -5.4   -5.3
        """
        ends = self.conf_int(alpha)
        return pd.DataFrame(
            {"estimate": self.estimate, "std_err": self.std, "lower": ends[0], "upper": ends[1]}
        )

    def __iter__(self) -> Iterator[Any]:
        return iter((self.mean, self.std, self.replicates))

    def __repr__(self) -> str:
        return (
            f"Bootstrap of {len(self.replicates)} refits; {self.n_failed} more failed; "
            f"{self.share_at_limit:.0%} at a limit\n{self.summary_frame()}"
        )


def refit(
    model: Model, groups: Array, options: dict[str, Any], rng: np.random.Generator
) -> tuple[pd.Series, bool] | None:
    """A fit to resampled groups of rows, and whether it is a limiting case; or None."""
    n_groups = groups.max() + 1
    rows, copies = rows_of(groups, rng.integers(n_groups, size=n_groups))
    try:
        again = model._resampled(rows, copies).fit(**options)
    except ValueError:  # a rare level was not drawn
        return None
    return (again._comparable_params(), again.at_limit) if again.converged else None


def collect(estimate: pd.Series, refits: list[tuple[pd.Series, bool] | None]) -> Bootstrap:
    """The replicates as one result, with the parameters that every fit has."""
    done = [refit for refit in refits if refit is not None]
    if len(done) < 2:
        raise ValueError(
            f"Only {len(done)} of {len(refits)} bootstrap refits converged. Simplify the model."
        )
    shared = [name for name in estimate.index if all(name in params for params, _ in done)]
    replicates = pd.DataFrame([params for params, _ in done]).reset_index(drop=True)[shared]
    share = float(np.mean([at_limit for _, at_limit in done]))
    return Bootstrap(estimate[shared], replicates, len(refits) - len(done), share)
