"""How well an analysis recovers the truth, over many simulated studies."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.consumption.simulation.truth import stated_parameters
from smdemand.numerics import checks
from smdemand.studies import refits
from smdemand.studies.estimands import COLUMNS, Estimates
from smdemand.studies.simulation import check_study, study_of

# Printed one above the other, since side by side they overflow a terminal.
_RECOVERY = ["true", "mean", "bias", "rel_bias"]
_ERRORS = ["emp_se", "mean_se", "se_ratio", "coverage"]


@dataclass(frozen=True)
class MonteCarlo:
    """The results of `monte_carlo`."""

    table: pd.DataFrame
    """A row for each parameter. Each measure's Monte Carlo error is in its `_mcse` column."""
    replicates: pd.DataFrame
    """`estimate`, `std_err`, `lower` and `upper`, by `replicate` and `parameter`."""
    nrep: int
    failures: pd.Series
    """How many studies failed, by reason. They are in no measure."""
    share_at_limit: float
    """The share of fits at k = infinity or at the sharp-breakpoint limit."""
    notes: list[str]

    @property
    def n_failed(self) -> int:
        """The number of studies that could not be fitted."""
        return int(self.failures.sum())

    def __repr__(self) -> str:
        shown = self.table[[*_RECOVERY, *_ERRORS]].map("{:.4g}".format).rename_axis(None)
        for name in (*_RECOVERY[2:], *_ERRORS):
            errors = self.table[f"{name}_mcse"].map(" ({:.2g})".format)
            shown[name] += errors.where(self.table[name].notna(), "")
        blocks = [shown[names].replace("nan", "").to_string() for names in (_RECOVERY, _ERRORS)]
        title = (
            f"Monte Carlo study: {self.nrep:,} replicates, {self.n_failed:,} failed. "
            "Monte Carlo errors are in brackets."
        )
        return "\n".join([title, "\n\n".join(blocks), *(fill(note, 88) for note in self.notes)])


def monte_carlo(
    source: Any,
    data: Any = None,
    *,
    nrep: int = 1000,
    fit: refits.Fit = None,
    edit: refits.Edit = None,
    truth: Mapping[str, float] | None = None,
    sig_level: float = 0.05,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    **study: Any,
) -> MonteCarlo:
    """Simulate and refit many studies, and measure bias, standard errors and coverage.

    Parameters
    ----------
    source : dict, Series or a fit
        The true parameters, or a fit that converged, as for `simulate`.
    data : DataFrame, optional
        The design, as for `simulate`.
    nrep : int
        The number of studies.
    fit : dict or function, optional
        How each study is analysed. By default, with the model that simulated it. A dict changes
        arguments of `demand` or `choice`, or of `fit`. A function takes the study's table, and
        returns a fitted model or a DataFrame of `estimate`, `std_err`, `lower` and `upper` by
        parameter.
    edit : function, optional
        `edit(table, rng)` returns the study's table, changed before it is fitted.
    truth : dict, optional
        True values for parameters that the simulating model does not have.
    sig_level : float
        The significance level: 0.05 gives the coverage of 95% intervals.
    seed : int, optional
        The same seed gives the same studies, whatever `fit` and `n_jobs` are.
    n_jobs : int, optional
        The number of processes. By default, one for a short job and all cores for a long one.
    progress : bool
        Show a progress bar.
    **study
        The rest of the design and the model, as for `simulate`.

    Returns
    -------
    MonteCarlo
        Its `table` has a row for each parameter. If any fit is at a limit, the parameters that
        change their meaning there, such as k and alpha's intercept, are replaced by `inverse_k`
        and `alpha_star`.

    Examples
    --------
    A real study of bias needs the default number of replicates, or more.

    >>> import smdemand as smd
    >>> truth = {"q0_Intercept": 2.5, "alpha_Intercept": -4.6, "sigma": 0.5}
    >>> study = {"n": 30, "prices": [0, 1, 2, 4], "k": 2}
    >>> found = smd.monte_carlo(truth, nrep=20, seed=1, progress=False, **study)
    >>> found.table[["true", "mean"]].round(1)
                     true  mean
    parameter
    q0_Intercept      2.5   2.5
    alpha_Intercept  -4.6  -4.6
    sigma             0.5   0.5
    """
    check_study(monte_carlo, source, study)
    scope = capture_context(1)
    sig_level = checks.number("sig_level", sig_level, above=0, below=1)
    extra = stated_parameters("truth", {} if truth is None else truth)
    extra = {name: checks.number(f"truth[{name!r}]", value) for name, value in extra.items()}
    design = study_of(source, data, scope, **study)
    outcomes = refits.Refitter(design, fit, edit).run(
        partial(Estimates.of, sig_level=sig_level),
        nrep,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
        label="monte_carlo",
    )
    done = {number: o for number, o in enumerate(outcomes) if o.failure is None}
    fits: list[Estimates] = [outcome.value for outcome in done.values()]
    shared = set(fits[0].names).intersection(*(one.names for one in fits))
    names = [name for name in fits[0].names if name in shared]
    if unknown := [name for name in extra if name not in shared]:
        raise ValueError(
            f"truth has {unknown[0]!r}, which not every fit estimates. "
            f"{checks.suggestion(unknown[0], names)}"
        )
    values = np.concatenate([one.values[[one.names.index(n) for n in names]] for one in fits])
    index = pd.MultiIndex.from_product([list(done), names], names=["replicate", "parameter"])
    replicates = pd.DataFrame(values, index=index, columns=COLUMNS)
    true = pd.Series(design.true_values(fits[0]).to_dict() | extra, dtype=float)
    table = performance(replicates, true.reindex(names))
    notes = refits.notes(outcomes)
    if lost := list(dict.fromkeys(n for one in fits for n in one.names if n not in shared)):
        notes.append(f"Left out, as not every fit has them: {checks.listing(lost)}.")
    if len(bare := table.index[table.n_no_interval.between(1, len(fits) - 1)]):
        notes.append(
            f"Some fits have no interval for {checks.listing(bare)}, as on a boundary. "
            "They cover only if the estimate is the true value."
        )
    share = float(np.mean([outcome.at_limit for outcome in done.values()]))
    return MonteCarlo(table, replicates, nrep, refits.failures(outcomes), share, notes)


def performance(replicates: pd.DataFrame, true: pd.Series) -> pd.DataFrame:
    """Each parameter's measures, with their Monte Carlo errors.

    The errors of the SDs and of their ratio come from each replicate's influence on them, so they
    do not assume that the estimates are normal.
    """
    estimate, error, lower, upper = (replicates[name].unstack()[true.index] for name in COLUMNS)
    n, mean, emp_se, mean_se = estimate.count(), estimate.mean(), estimate.std(), error.mean()
    spread = ((estimate - mean) / emp_se) ** 2 / 2
    reported = (error / mean_se - 1).fillna(0) * n / error.count()
    covers = ((lower <= true) & (true <= upper)) | (lower.isna() & (estimate == true))
    coverage = (covers.sum() / n).where(true.notna() & (lower.count() > 0))
    size = true.abs().where(true != 0)
    measures = {
        "bias": (mean - true, estimate.sem().where(true.notna())),
        "rel_bias": ((mean - true) / true.where(true != 0), estimate.sem() / size),
        "emp_se": (emp_se, emp_se * spread.sem()),
        "mean_se": (mean_se, error.sem()),
        "se_ratio": (mean_se / emp_se, mean_se / emp_se * (reported - spread).sem()),
        "coverage": (coverage, np.sqrt(coverage * (1 - coverage) / n)),
    }
    table = {"true": true, "mean": mean}
    for name, (value, mcse) in measures.items():
        table |= {name: value, f"{name}_mcse": mcse}
    table |= {"n": n, "n_no_interval": n - lower.count()}
    return pd.DataFrame(table).rename_axis("parameter")
